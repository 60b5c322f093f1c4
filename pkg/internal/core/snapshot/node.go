package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// settleTime is how long after its creation a node may still gain drivers, their labels and local storage.
const settleTime = 10 * time.Minute

// Node is a Node, a NodeClaim in flight, or both.
type Node struct {
	// Name is the Node's, or the claim's while there is no Node.
	Name string
	// Object, Claim and Pool may each be nil. A node without a pool is never removed for its price.
	Object *corev1.Node
	Claim  *v1.NodeClaim
	Pool   *Pool

	Labels                           map[string]string
	InstanceType, Zone, CapacityType string
	// Price is zero if it is unknown.
	Price float64
	// Initialized is false while one of berth's nodes is starting.
	Initialized bool
	// Leaving means that the node is on its way out: it takes no pods, and its movable pods are pending.
	Leaving bool
	// Open is false if the node takes no pods at all.
	Open bool

	// Pods are bound here and not finished.
	Pods []*Pod
	// LocalVolumes are bound volumes whose data would be lost with the node.
	LocalVolumes []string
	// BindingClaims are live pods' unbound claims that have selected the node.
	BindingClaims []string
	// Attaching are volumes on their way to the node.
	Attaching []string

	// Sizes has one entry, or one for each instance type that an unlaunched claim may turn out to be.
	Sizes []*Size
	// Attached are the volumes that the node's pods use.
	Attached sets.Set[volume.Attachment]
	Location topology.Location
	// Vague means that the node's domains are not all known yet.
	Vague bool
	// Member counts the node's pods, and the DaemonSet pods that it is about to get.
	Member []*topology.Counter
	// Planned counts, by key, the pods that the node was launched for and still waits for.
	Planned map[string]int
	// Named holds the NameHash of single pods that a plan under way has put here, whether or not it launched the node.
	Named []uint32
	// Supplies is the local storage that the node is expected to publish, by class.
	Supplies map[string]volume.Supply
	// Charges is what the node takes from each of its pool's limits.
	Charges []int64
	// Reservation is the reserved offering that an unlaunched claim is about to use, or nil.
	Reservation *offerings.Offer

	labels  requirements.Labels
	taints  []corev1.Taint
	settled bool
	index   *offerings.Index
	class   string
	// drivers is nil while there is no CSINode.
	drivers    []storagev1.CSINodeDriver
	hasCSINode bool
	// installed are the drivers that any node has.
	installed sets.Set[string]
	// total and used leave out the DaemonSet pods that are yet to come.
	total, used resources.Vector
	usage       *volume.Usage
	// nominated are the pods for which the scheduler is making room here.
	nominated []*Pod
	// menu and options are set for an unlaunched claim: the offerings that it may get.
	menu    *Menu
	options bitset.Set
}

// Admits reports whether the node's labels and taints let in the pods of that Where.
func (n *Node) Admits(w *Where) bool {
	return requirements.Untolerated(n.taints, w.Tolerations, w.AvoidsSoftTaints) == nil && n.Matches(w.Selectors...) && n.Matches(w.Volumes...) &&
		!slices.ContainsFunc(w.Drivers, n.lacksDriver)
}

// lacksDriver is true of a node that has long been without a driver that others have.
func (n *Node) lacksDriver(name string) bool {
	return n.settled && n.hasCSINode && n.installed.Has(name) &&
		!slices.ContainsFunc(n.drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name })
}

// Matches reports whether the node meets all the selectors, whichever offering it turns out to be.
func (n *Node) Matches(selectors ...requirements.Selector) bool {
	if n.menu != nil {
		return n.options.Within(n.menu.Match(n.options, selectors...))
	}
	return requirements.MatchAll(selectors, n.labels)
}

// Taints are those that keep pods away once the node has started, berth's own aside.
func (n *Node) Taints() []corev1.Taint { return n.taints }

func (n *Node) selectedBy(selectors []requirements.Selector, tolerations []corev1.Toleration) bool {
	return requirements.Untolerated(n.taints, tolerations, false) == nil && n.Matches(selectors...)
}

// addNodes pairs claims with Nodes, and reads all that does not depend on pods.
func (s *Snapshot) addNodes() {
	s.nodes = make(map[string]*Node, len(s.Input.Nodes)+len(s.NodeClaims))
	byProviderID := make(map[string]*Node, len(s.Input.Nodes))
	for _, object := range s.Input.Nodes {
		n := &Node{Name: object.Name, Object: object}
		s.nodes[n.Name], byProviderID[object.Spec.ProviderID], s.Nodes = n, n, append(s.Nodes, n)
	}
	delete(byProviderID, "")
	for _, claim := range s.NodeClaims {
		if !awsv1.Manages(claim.Spec.NodeClassRef) {
			continue
		}
		n := byProviderID[claim.Status.ProviderID]
		if named := s.nodes[claim.Status.NodeName]; n == nil && named != nil && named.Object != nil && named.Object.Spec.ProviderID == "" {
			n = named
		}
		if n == nil || n.Claim != nil {
			n = &Node{Name: claim.Name}
			s.Nodes = append(s.Nodes, n)
		}
		n.Claim = claim
		if s.nodes[claim.Name] == nil {
			s.nodes[claim.Name] = n
		}
	}
	slices.SortFunc(s.Nodes, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	for _, csiNode := range s.CSINodes {
		if n := s.nodes[csiNode.Name]; n != nil {
			n.drivers, n.hasCSINode = csiNode.Spec.Drivers, true
		}
	}
	for _, n := range s.Nodes {
		s.readLabels(n)
		s.readState(n)
	}
}

func (s *Snapshot) readLabels(n *Node) {
	if n.Object != nil {
		n.Labels = n.Object.Labels
	}
	if n.Claim != nil {
		n.class = n.Claim.Spec.NodeClassRef.Name
		if n.Labels[v1.LabelInitialized] != "true" {
			n.Labels = overlay(n.Labels, n.Claim.Labels)
		}
	}
	if n.Pool = s.pools[n.Labels[v1.LabelNodePool]]; n.Pool != nil {
		n.Pool.Nodes = append(n.Pool.Nodes, n)
		n.class = cmp.Or(n.class, n.Pool.Object.Spec.Template.Spec.NodeClassRef.Name)
	}
	n.Initialized = n.Pool == nil && n.Claim == nil || n.Object != nil && n.Labels[v1.LabelInitialized] == "true"
	n.settled = n.Initialized && (s.Now.IsZero() || s.Now.Sub(n.Object.CreationTimestamp.Time) > settleTime)
	n.labels = requirements.Labels{Values: n.Labels, Name: n.Name, Aliases: s.Aliases}
	n.InstanceType, n.Zone = n.label(corev1.LabelInstanceTypeStable, corev1.LabelInstanceType), n.label(corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
	n.CapacityType = n.Labels[v1.LabelCapacityType]
	if n.Pool != nil && n.class == n.Pool.Object.Spec.Template.Spec.NodeClassRef.Name {
		n.index = n.Pool.Offerings
	} else if class := s.class(n.class); class != nil {
		n.index = class.Offerings
	}
	offer := n.offering()
	if offer >= 0 {
		n.Price = n.index.Offers[offer].Price
	}
	switch {
	case !n.Initialized:
		n.labels.Values = overlay(map[string]string{corev1.LabelHostname: unknownName, v1.LabelRegistered: "true", v1.LabelInitialized: "true"}, n.Labels)
		if offer >= 0 {
			n.labels.Values = overlay(n.index.Labels(offer), n.labels.Values)
		}
	case n.settled && s.Live:
		n.labels.Aliases = nil // it has had its time to gain them, and the scheduler knows no aliases
	}
}

func (n *Node) label(key, legacyKey string) string { return cmp.Or(n.Labels[key], n.Labels[legacyKey]) }

func overlay(under, over map[string]string) map[string]string {
	merged := make(map[string]string, len(under)+len(over))
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}

func (n *Node) instanceType() *offerings.Type {
	if n.index == nil {
		return nil
	}
	return n.index.Type(n.InstanceType)
}

// offering finds the node in its catalog, or returns -1.
func (n *Node) offering() int {
	if t := n.instanceType(); t != nil {
		for _, id := range t.Offers {
			if offer := n.index.Offers[id]; offer.Zone == n.Zone && offer.CapacityType == cmp.Or(n.CapacityType, v1.CapacityTypeOnDemand) {
				return id
			}
		}
	}
	return -1
}

func (s *Snapshot) readState(n *Node) {
	var startup []corev1.Taint
	if n.Pool != nil {
		startup = n.Pool.Object.Spec.Template.Spec.StartupTaints
	}
	if n.Claim != nil {
		startup, n.Leaving = n.Claim.Spec.StartupTaints, n.Claim.DeletionTimestamp != nil
		if n.Object == nil || n.Object.Labels[v1.LabelRegistered] != "true" {
			n.taints = slices.Clone(n.Claim.Spec.Taints)
		}
	}
	if n.Object == nil {
		// A claim that had a Node and lost it is not on its way.
		n.Open = !n.Leaving && !meta.IsStatusConditionTrue(n.Claim.Status.Conditions, v1.ConditionInitialized)
		return
	}
	_, cordonedByBerth := n.Object.Annotations[marks.Cordoned]
	for _, taint := range n.Object.Spec.Taints {
		starting := !n.Initialized && (isTransient(taint) || slices.ContainsFunc(startup, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }))
		// The cordon's taint follows spec.unschedulable with a lag, so the field alone decides.
		if !starting && taint.Key != marks.HoldTaint && taint.Key != marks.AvoidTaint && taint.Key != corev1.TaintNodeUnschedulable {
			n.taints = append(n.taints, taint)
		}
	}
	if n.Object.Spec.Unschedulable && !cordonedByBerth {
		n.taints = append(n.taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	_, moving := n.Object.Annotations[marks.Move]
	n.Leaving = n.Leaving || n.Object.DeletionTimestamp != nil || n.hasTaint(v1.TaintDisrupted) && (!moving || n.Pool != nil && n.Pool.Static)
	n.Open = !n.Leaving && !n.hasTaint(v1.TaintDisrupted) && !s.isOrphan(n) && n.Labels["eks.amazonaws.com/compute-type"] != "fargate" &&
		(!n.Initialized || !isNotReady(n.Object)) && !n.timedOut()
}

// timedOut is true of a node that is no longer expected to finish starting.
func (n *Node) timedOut() bool {
	return !n.Initialized && n.Claim != nil && meta.IsStatusConditionFalse(n.Claim.Status.Conditions, v1.ConditionInitialized)
}

// isOrphan is true of a Node that has arrived before its claim learnt its instance: that claim stands for it.
func (s *Snapshot) isOrphan(n *Node) bool { return s.Live && n.Claim == nil && !n.Initialized }

func (n *Node) hasTaint(key string) bool {
	return n.Object != nil && slices.ContainsFunc(n.Object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func isTransient(taint corev1.Taint) bool {
	switch taint.Key {
	case corev1.TaintNodeNotReady, v1.TaintUnregistered, "node.cloudprovider.kubernetes.io/uninitialized":
		return true
	case corev1.TaintNodeUnreachable:
		return taint.Effect == corev1.TaintEffectNoSchedule
	}
	return strings.HasPrefix(taint.Key, "readiness.k8s.io/")
}

func isNotReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}
