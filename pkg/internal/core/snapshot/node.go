package snapshot

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/device"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// Node is a Node, a NodeClaim in flight, or both.
type Node struct {
	// Name is the Node's, or the claim's while there is no Node.
	Name string
	// Object, NodeClaim and Pool may each be nil. A node without a pool is never removed for its price.
	Object    *corev1.Node
	NodeClaim *v1.NodeClaim
	Pool      *Pool

	Labels                           map[string]string
	InstanceType, Zone, CapacityType string
	// Price is the instance's, or zero if it is unknown. Fittings is that of its disks and public address.
	Price, Fittings float64
	// Initialized is false while one of berth's nodes is starting.
	Initialized bool
	// Leaving means that the node is on its way out: it takes no pods, and its movable pods are pending.
	Leaving bool
	// Open is false if the node takes no pods at all.
	Open bool

	// LocalVolumes are bound volumes whose data would be lost with the node.
	LocalVolumes []string
	// BindingPVCs are live pods' unbound claims that have selected the node.
	BindingPVCs []string
	// Attaching are volumes on their way to the node.
	Attaching []string

	// Sizes has one entry, or one for each instance type that an unlaunched claim may turn out to be.
	Sizes []*Size
	// Attached are the volumes that the node's pods use.
	Attached sets.Set[volume.Attachment]
	Location topology.Location
	// Vague means that the node's domains are not all known yet.
	Vague bool
	// Member counts the node's pods, and the DaemonSet pods that it is about to get. It may leave out counters
	// that the rules of no Shape name.
	Member []*topology.Counter
	// Planned counts, by key, the pods that the node was launched for and still waits for.
	Planned map[string]int
	// Named holds the NameHash of single pods that a plan under way has put here, whether or not it launched the node.
	Named []uint32
	// Supplies is the local storage that the node is expected to publish, by class.
	Supplies map[string]volume.Supply
	// Devices are the node's, or like Sizes those of each type that it may turn out to be. They are set only if some
	// pod that may be placed has a resource claim.
	Devices []*device.Inventory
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
	slices     []*resourceapi.ResourceSlice
	// installed are the drivers that any node has.
	installed sets.Set[string]
	// total and used leave out the DaemonSet pods that are yet to come.
	total, used resources.Vector
	usage       *volume.Usage
	// pods are made from residents, with the requests of their pod classes.
	residents []resident
	requests  map[*podClass]resources.Vector
	pods      []*Pod
	makePods  sync.Once
	// nominated are the pods for which the scheduler is making room here.
	nominated []*Pod
	// template and options are set for an unlaunched claim: the offerings that it may get.
	template *NodeTemplate
	options  bitset.Set
}

// HasWorkload reports whether the node has any pod but those of DaemonSets.
func (n *Node) HasWorkload() bool {
	return slices.ContainsFunc(n.residents, func(r resident) bool { return !r.class.daemon })
}

// LacksDriver is true of a node that has long been without a driver that others have.
func (n *Node) LacksDriver(name string) bool {
	return n.settled && n.hasCSINode && n.installed.Has(name) &&
		!slices.ContainsFunc(n.drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name })
}

// Matches reports whether the node meets all the selectors, whichever offering it turns out to be.
func (n *Node) Matches(selectors ...requirements.Selector) bool {
	if n.template != nil {
		return n.options.Within(n.template.Match(n.options, selectors...))
	}
	return requirements.MatchAll(selectors, n.labels)
}

// Taints are those that keep pods away once the node has started, berth's own aside.
func (n *Node) Taints() []corev1.Taint { return n.taints }

func (n *Node) selectedBy(selectors []requirements.Selector, tolerations []corev1.Toleration) bool {
	return requirements.Untolerated(n.taints, tolerations, false) == nil && n.Matches(selectors...)
}

// Fullness is the larger of the shares of the node's CPU and memory that are taken.
func (n *Node) Fullness() float64 {
	share := func(dim int) float64 {
		return float64(n.Sizes[0].Base.At(dim)) / float64(max(1, n.Sizes[0].Total.At(dim)))
	}
	return max(share(resources.CPU), share(resources.Memory))
}
