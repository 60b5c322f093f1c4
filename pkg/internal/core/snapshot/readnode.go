package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
)

// settleTime is how long after its creation a node may still gain drivers, their labels and local storage.
const settleTime = 10 * time.Minute

var nodeGroupCapacityTypes = map[string]string{"ON_DEMAND": v1.CapacityTypeOnDemand, "SPOT": v1.CapacityTypeSpot}

// CapacityTypeOf also reads the label of EKS's managed node groups. It is empty if no label says.
func CapacityTypeOf(labels map[string]string) string {
	return cmp.Or(labels[v1.LabelCapacityType], nodeGroupCapacityTypes[labels["eks.amazonaws.com/capacityType"]])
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
		if named := s.nodes[claim.Status.NodeName]; n == nil && named != nil && named.Object != nil &&
			named.Object.Spec.ProviderID == "" {
			n = named
		}
		if n == nil || n.NodeClaim != nil {
			n = &Node{Name: claim.Name}
			s.Nodes = append(s.Nodes, n)
		}
		n.NodeClaim = claim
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
	if n.NodeClaim != nil {
		n.class = n.NodeClaim.Spec.NodeClassRef.Name
		if n.Labels[v1.LabelInitialized] != "true" {
			n.Labels = overlay(n.Labels, n.NodeClaim.Labels)
		}
	}
	if n.Pool = s.pools[n.Labels[v1.LabelNodePool]]; n.Pool != nil {
		n.Pool.Nodes = append(n.Pool.Nodes, n)
		n.class = cmp.Or(n.class, n.Pool.Object.Spec.Template.Spec.NodeClassRef.Name)
	}
	n.Initialized = n.Pool == nil && n.NodeClaim == nil || n.Object != nil && n.Labels[v1.LabelInitialized] == "true"
	n.settled = n.Initialized && (s.Now.IsZero() || s.Now.Sub(n.Object.CreationTimestamp.Time) > settleTime)
	n.labels = requirements.Labels{Values: n.Labels, Name: n.Name, Aliases: s.Aliases}
	n.InstanceType, n.Zone = n.label(corev1.LabelInstanceTypeStable, corev1.LabelInstanceType),
		n.label(corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
	n.CapacityType = CapacityTypeOf(n.Labels)
	n.index = s.offeringsOf(n.class, n.Labels)
	offer := n.offering(n.index)
	if offer >= 0 {
		n.Price = n.index.Offers[offer].Price
	}
	for _, pool := range s.Pools { // any class prices a node that is not berth's
		if n.class == "" && n.Price == 0 && n.offering(pool.Offerings) >= 0 {
			n.Price = pool.Offerings.Offers[n.offering(pool.Offerings)].Price
		}
	}
	if class := s.class(n.class); class != nil && n.class != "" {
		n.Fittings = class.Fittings
	}
	switch {
	case !n.Initialized:
		n.labels.Values = overlay(map[string]string{
			corev1.LabelHostname: unknownName, v1.LabelRegistered: "true", v1.LabelInitialized: "true",
		}, n.Labels)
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

// offering finds the node in a catalog, or returns -1.
func (n *Node) offering(index *offerings.Index) int {
	if index == nil {
		return -1
	}
	if t := index.Type(n.InstanceType); t != nil {
		for _, id := range t.Offers {
			if offer := index.Offers[id]; offer.Zone == n.Zone &&
				offer.CapacityType == cmp.Or(n.CapacityType, v1.CapacityTypeOnDemand) {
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
	if n.NodeClaim != nil {
		startup, n.Leaving = n.NodeClaim.Spec.StartupTaints, marks.Deleted(n.NodeClaim)
		if n.Object == nil || n.Object.Labels[v1.LabelRegistered] != "true" {
			n.taints = slices.Clone(n.NodeClaim.Spec.Taints)
		}
	}
	if n.Object == nil {
		// A claim that had a Node and lost it is not on its way.
		n.Open = !n.Leaving && !meta.IsStatusConditionTrue(n.NodeClaim.Status.Conditions, v1.ConditionInitialized)
		return
	}
	_, cordonedByBerth := n.Object.Annotations[marks.Cordoned]
	for _, taint := range n.Object.Spec.Taints {
		starting := !n.Initialized &&
			(isTransient(taint) || slices.ContainsFunc(startup, func(t corev1.Taint) bool {
				return t.MatchTaint(&taint)
			}))
		// The cordon's taint follows spec.unschedulable with a lag, so the field alone decides.
		passing := []string{marks.HoldTaint, marks.AttachLimit, corev1.TaintNodeUnschedulable}
		if !starting && !slices.Contains(passing, taint.Key) && !slices.Contains(marks.AvoidTaints[:], taint.Key) {
			n.taints = append(n.taints, taint)
		}
	}
	if n.Object.Spec.Unschedulable && !cordonedByBerth {
		n.taints = append(n.taints,
			corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	_, moving := n.Object.Annotations[marks.Move]
	n.Leaving = n.Leaving || n.Object.DeletionTimestamp != nil ||
		n.hasTaint(v1.TaintDisrupted) && (!moving || n.Pool != nil && n.Pool.Static)
	n.Open = !n.Leaving && !n.hasTaint(v1.TaintDisrupted) && !s.isOrphan(n) &&
		n.Labels["eks.amazonaws.com/compute-type"] != "fargate" &&
		(!n.Initialized || !isNotReady(n.Object)) && !n.timedOut()
}

// timedOut is true of a node that is no longer expected to finish starting.
func (n *Node) timedOut() bool {
	return !n.Initialized && n.NodeClaim != nil &&
		meta.IsStatusConditionFalse(n.NodeClaim.Status.Conditions, v1.ConditionInitialized)
}

// isOrphan is true of a Node that has arrived before its claim learnt its instance: that claim stands for it.
func (s *Snapshot) isOrphan(n *Node) bool { return s.Live && n.NodeClaim == nil && !n.Initialized }

func (n *Node) hasTaint(key string) bool {
	return n.Object != nil &&
		slices.ContainsFunc(n.Object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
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
