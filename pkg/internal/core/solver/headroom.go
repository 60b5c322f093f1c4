package solver

import (
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// Pods that come a few at a time would each get a small node. Such nodes are dear for their room, and it takes
// evictions to merge them. So while a pool keeps growing, its new nodes have room for the next pods too.
const (
	// A pool keeps growing if growthWaves plans have bought it nodes within growthWindow, and those have filled up.
	growthWaves  = 3
	growthWindow = 10 * time.Minute
	filledUp     = 0.7
	// mostHeadroom is in average pods, for each unit of the square root of their number.
	mostHeadroom = 0.35
	// headroomWorth is what that room is worth, as a multiple of what the pool pays for as many pods.
	headroomWorth = 1.05
)

// growth is what a growing pool is expected to get next.
type growth struct {
	pods float64
	// each is an average pod's requests, and price what the pool pays for one.
	each  map[int]float64
	price float64
}

// addHeadroom enlarges the smallest new node in each zone of a growing pool, where the room is worth its price.
func (r *run) addHeadroom() {
	if len(r.fresh) == 0 || r.limited || r.snap.Now.IsZero() {
		return
	}
	// Pools share the caps and commitments, so their order must be the same in every solve.
	for _, nodes := range lo.PartitionBy(r.fresh, func(n *nodeInfo) *snapshot.Pool { return n.template.Pool }) {
		pool := nodes[0].template.Pool
		if !keepsGrowing(pool, r.snap.Now) {
			continue
		}
		next := growthOf(pool)
		zoneOf := func(n *nodeInfo) string { return n.template.Offers[n.offer].Zone }
		for _, inZone := range lo.PartitionBy(nodes, zoneOf) {
			r.enlarge(lo.MinBy(inZone, func(a, b *nodeInfo) bool { return a.price() < b.price() }), next)
		}
	}
}

func keepsGrowing(pool *snapshot.Pool, now time.Time) bool {
	waves := sets.New[string]()
	for _, n := range pool.Nodes {
		if n.NodeClaim == nil || n.Leaving || now.Sub(n.NodeClaim.CreationTimestamp.Time) > growthWindow ||
			n.Fullness() < filledUp {
			continue
		}
		if intent, _ := marks.IntentOf(n.NodeClaim.Annotations); len(intent.Pods) > 0 {
			waves.Insert(intent.Wave)
		}
	}
	return len(waves) >= growthWaves
}

func growthOf(pool *snapshot.Pool) growth {
	var used resources.Vector
	var price float64
	for _, n := range pool.Nodes {
		if n.Initialized && !n.Leaving {
			used.Add(n.Sizes[0].Base, 1)
			price += n.Price
		}
	}
	pods := float64(max(1, used.At(resources.Pods)))
	g := growth{pods: mostHeadroom * math.Sqrt(pods), each: map[int]float64{}, price: price / pods}
	for _, dim := range []int{resources.CPU, resources.Memory, resources.Pods} {
		g.each[dim] = float64(max(1, used.At(dim))) / pods
	}
	return g
}

// enlarge leaves alone a node whose type is chosen at its launch, and one whose pods keep others off.
func (r *run) enlarge(n *nodeInfo, next growth) {
	o, ok := r.orderFor(n)
	planned := n.template.Offers[n.offer]
	if !ok || planned.CapacityType != v1.CapacityTypeOnDemand || n.exotic() ||
		slices.ContainsFunc(n.pods, func(p *podInfo) bool { return len(p.shape.Rules.Avoid) > 0 }) {
		return
	}
	worth := func(offer int) float64 {
		pods, room := next.pods, n.template.Size(offer).Room
		for dim, each := range next.each {
			pods = min(pods, float64(room[dim]-n.Used.At(dim))/each)
		}
		return headroomWorth * pods * next.price
	}
	best, least := n.purchase, r.marginalPrice(n)-worth(n.offer)
	for offer := range o.from.And(n.template.TopologyClass(n.offer).Offers).Without(n.template.Exotic).All() {
		other := n.template.Offers[offer]
		if other.Price > planned.Price+headroomWorth*next.pods*next.price {
			break
		}
		if other.CapacityType != planned.CapacityType || !n.template.Size(offer).Holds(n.Used) {
			continue
		}
		if p, ok := r.purchaseOf(o, offer); ok && !p.relaxed && comparePrices(p.price()-worth(offer), least) < 0 {
			best, least = p, p.price()-worth(offer)
		}
	}
	n.enlarged = best.offer != n.offer
	r.equip(n, best)
}
