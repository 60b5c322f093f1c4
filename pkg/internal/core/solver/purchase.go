package solver

import (
	"cmp"
	"iter"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/fit"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const (
	// spotVariety is how many instance types a spot node is sized for: the cheapest alone is the most interrupted.
	spotVariety = 10
	// SpotCeiling is how much dearer than the planned offering the others of a spot launch may be.
	SpotCeiling = 1.4
	// priceTolerance is the difference between two prices that is only rounding.
	priceTolerance = 1e-9
)

// purchase is what to launch for a new node.
type purchase struct {
	template *snapshot.NodeTemplate
	// offer is the planned offering. core starts with it, and adds those that minValues and spot variety call for.
	offer   int
	core    []int
	charges []packer.Charge
	// relaxed is true if the core falls short of the pool's minValues.
	relaxed bool
	// extras are those of the planned offering for the pods that it was ordered for, and covered is how much of its
	// price the commitments could pay then.
	extras, covered float64
}

// price is what the node adds to the hourly bill.
func (p purchase) price() float64 { return p.template.Offers[p.offer].Price + p.extras - p.covered }

// price is that of a new node with the pods that it has, extras included and commitments aside.
func (n *nodeInfo) price() float64 { return n.template.Offers[n.offer].Price + n.extrasWith(0) }

// extrasWith is a new node's extras, or the credits of one that exists, if it takes so much more CPU.
func (n *nodeInfo) extrasWith(milliCPU int64) float64 {
	if n.Existing != nil {
		return n.Existing.Credits(n.Used.At(resources.CPU) + milliCPU)
	}
	return n.template.Extras(n.offer, n.Used.At(resources.CPU)+milliCPU)
}

// fallbackPrice is the price of another offering, plus what its extras would cost beyond the planned one's.
func fallbackPrice(template *snapshot.NodeTemplate, planned, other int, milliCPU int64) float64 {
	return template.Offers[other].Price + max(0, template.Extras(other, milliCPU)-template.Extras(planned, milliCPU))
}

func (p purchase) exotic() bool { return p.template.Exotic.Has(p.offer) }

// compareStanding orders purchases by what outranks price: the pool's weight, then plain types before exotic ones.
func compareStanding(a, b purchase) int {
	return cmp.Or(cmp.Compare(b.template.Pool.Weight, a.template.Pool.Weight), compareBools(a.exotic(), b.exotic()))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func comparePrices(a, b float64) int {
	if math.Abs(a-b) <= priceTolerance {
		return 0
	}
	return cmp.Compare(a, b)
}

// order is a request for a purchase.
type order struct {
	template *snapshot.NodeTemplate
	// from holds the offerings that may be planned, and wide those that the launch may fall back on.
	from, wide bitset.Set
	need       resources.Vector
	// refund is what the node that is being resized has paid.
	refund []packer.Charge
}

// ceiling is the highest fallbackPrice that a launch of offer may allow. For spot that is near the planned price, and
// no more than the pods would cost on demand, whether or not the pool sells on demand.
func (o order) ceiling(offer int) float64 {
	planned := o.template.Offers[offer]
	if planned.CapacityType != v1.CapacityTypeSpot {
		return math.Inf(1)
	}
	most := planned.Price * SpotCeiling
	for other := range o.template.Values(v1.LabelCapacityType)[v1.CapacityTypeOnDemand].All() {
		onDemand := o.template.Offers[other]
		if onDemand.Price >= most {
			break
		}
		twins := onDemand.Type.Offers
		at := slices.IndexFunc(twins, o.wide.Has)
		if at >= 0 && onDemand.Price > 0 && o.template.Size(twins[at]).Holds(o.need) {
			most = min(most, fallbackPrice(o.template, offer, other, o.need.At(resources.CPU)))
		}
	}
	return max(most, planned.Price)
}

// buy finds the cheapest purchase that meets an order, turning to exotic types only if no plain one does.
func (r *run) buy(o order) (best purchase, found bool) {
	limited, idle := false, r.ledger.idle(o.refund)
	for _, from := range [...]bitset.Set{o.from.Without(o.template.Exotic), o.from.And(o.template.Exotic)} {
		for offer := range from.All() {
			price := o.template.Offers[offer].Price
			if found && price-coverWorth*min(price, idle)+o.template.Fittings >= best.price() {
				break
			}
			if !o.template.Size(offer).Holds(o.need) ||
				found && idle > 0 && price-r.ledger.cover(o.template, offer, o.refund) >= best.price() {
				continue
			}
			if r.ledger.short(r.ledger.chargesFor(o.template, offer), o.refund) >= 0 {
				limited = limited || o.template.Offers[offer].Remaining == nil
				continue
			}
			p, ok := r.purchaseOf(o, offer)
			if ok && (!found || p.price() < best.price()) {
				best, found = p, true
			}
			if !ok && o.template.Offers[offer].CapacityType == v1.CapacityTypeOnDemand &&
				len(o.template.Pool.Limits) == 0 {
				break // a dearer type has no more variety beside it
			}
		}
		if found {
			break
		}
	}
	r.limited = r.limited || limited && !found
	return best, found
}

// purchaseOf completes the purchase of an offering that holds the order's need.
func (r *run) purchaseOf(o order, offer int) (purchase, bool) {
	milliCPU := o.need.At(resources.CPU)
	p := purchase{template: o.template, offer: offer, core: []int{offer}, extras: o.template.Extras(offer, milliCPU)}
	p.covered = r.ledger.cover(o.template, offer, o.refund)
	if wantsVariety(o.template, offer) {
		ceiling := o.ceiling(offer) + priceTolerance
		p.core, p.charges, p.relaxed = r.variety(o.template, offer, func(yield func(int, bool) bool) {
			for other := range o.wide.All() {
				if o.template.Offers[other].Price > ceiling {
					return
				}
				if differOnlyInType(o.template, offer, other) && o.template.Size(other).Holds(o.need) &&
					fallbackPrice(o.template, offer, other, milliCPU) <= ceiling &&
					r.ledger.short(r.ledger.chargesForPair(o.template, offer, other), o.refund) < 0 &&
					!yield(other, true) {
					return
				}
			}
		})
	} else {
		p.charges = r.ledger.chargesFor(o.template, offer)
	}
	return p, r.ledger.short(p.charges, o.refund) < 0 && (!p.relaxed || r.snap.Settings.RelaxMinValues)
}

// differOnlyInType reports whether two offerings differ only in their type. A launch is sure to allow no other zone.
func differOnlyInType(template *snapshot.NodeTemplate, a, b int) bool {
	one, other := template.Offers[a], template.Offers[b]
	return a != b && one.Zone == other.Zone && one.CapacityType == other.CapacityType
}

func wantsVariety(template *snapshot.NodeTemplate, offer int) bool {
	o := template.Offers[offer]
	return o.Remaining == nil && (len(template.Pool.MinValues) > 0 || o.CapacityType == v1.CapacityTypeSpot)
}

// variety picks, from the candidates in their order, the offerings that a launch of offer must allow beside it.
// A candidate that comes with false is taken only for minValues. The charges leave out the price of mere variety, which
// widen pays for if the cap allows. relaxed reports whether the offerings fall short of minValues.
func (r *run) variety(
	template *snapshot.NodeTemplate, offer int, candidates iter.Seq2[int, bool],
) (core []int, charges []packer.Charge, relaxed bool) {
	planned := template.Offers[offer]
	seen, lacking := make([]map[string]bool, len(template.Pool.MinValues)), 0
	addValues := func(other int) (added bool) {
		for i, demand := range template.Pool.MinValues {
			if value, ok := template.Offers[other].Type.Labels[demand.Key]; ok && !seen[i][value] &&
				len(seen[i]) < *demand.MinValues {
				seen[i][value], lacking, added = true, lacking-1, true
			}
		}
		return added
	}
	for i, demand := range template.Pool.MinValues {
		seen[i], lacking = map[string]bool{}, lacking+*demand.MinValues
	}
	addValues(offer)
	wanted, ownCharges := 1, r.ledger.chargesFor(template, offer)
	if planned.CapacityType == v1.CapacityTypeSpot {
		wanted = spotVariety
	}
	core, required, limits := []int{offer}, []int{offer}, len(template.Pool.Limits)
	for other, welcome := range candidates {
		if addValues(other) {
			core, required = append(core, other), append(required, other)
		} else if welcome && len(core) < wanted && template.Exotic.Has(other) == template.Exotic.Has(offer) &&
			slices.Equal(r.ledger.chargesForPair(template, offer, other)[:limits], ownCharges[:limits]) {
			core = append(core, other) // variety alone spends no more of a limit
		}
		if lacking == 0 && len(core) >= wanted {
			break
		}
	}
	return core, r.ledger.chargesFor(template, required...), lacking > 0
}

// allowed returns the offerings that suit n's pods and more. If pinned, the caller must keep to one topology class.
func (r *run) allowed(n *nodeInfo, more ...*podInfo) (offers bitset.Set, pinned bool) {
	offers, pinned = r.purchasable(n.template), r.pinAll
	var offeringSets []*snapshot.OfferingSet
	var last *snapshot.Shape
	for _, pods := range [...][]*podInfo{n.pods, more} {
		for _, p := range pods {
			for _, unbound := range p.pod.Volumes.Unbound {
				offers, pinned = n.template.Match(offers, n.template.Pool.Supplies[unbound.Class].Nodes...), true
			}
			for _, b := range p.allocation.Bindings {
				offers = n.template.Match(offers, b.Reach...)
			}
			if p.shape == last {
				continue
			}
			last = p.shape
			if allowed := r.Offerings(last); !slices.Contains(offeringSets, allowed) {
				offeringSets, offers = append(offeringSets, allowed), offers.And(allowed.ByTemplate[n.template.ID])
			}
			pinned = pinned || fit.DependsOnDomain(&last.Rules)
		}
	}
	return offers, pinned
}

// purchasable returns the offerings of a template that this run may buy.
func (r *run) purchasable(template *snapshot.NodeTemplate) bitset.Set {
	offers := template.Allowed.And(template.Available)
	if r.move != nil && r.move.CapacityTypes != nil {
		offers = offers.And(template.Index.Match(requirements.In(v1.LabelCapacityType, r.move.CapacityTypes...)))
	}
	for _, zone := range r.attempt.avoidZones {
		offers = offers.Without(template.Values(corev1.LabelTopologyZone)[zone])
	}
	return offers
}

// open adds a new node.
func (r *run) open(p purchase) *nodeInfo {
	n := &nodeInfo{Node: &fit.Node{}}
	r.equip(n, p)
	r.fresh, r.targets = append(r.fresh, n), append(r.targets, n)
	r.onRollBack(func() { r.fresh, r.targets = r.fresh[:len(r.fresh)-1], r.targets[:len(r.targets)-1] })
	return n
}

// reconsiderCredits gives a new node another type in its topology class, if that costs less once credits are counted
// exactly. The packer counts them in steps, and pods may have come since. A spot node keeps its variety unless they
// have.
func (r *run) reconsiderCredits(n *nodeInfo, o order) {
	if !o.from.Meets(n.template.Burstable) ||
		n.template.Offers[n.offer].CapacityType == v1.CapacityTypeSpot && n.extrasWith(0) <= n.extras {
		return
	}
	o.from, o.refund = o.from.And(n.template.TopologyClass(n.offer).Offers), n.charges
	if p, ok := r.buy(o); ok && comparePrices(p.price(), r.marginalPrice(n)) < 0 &&
		compareStanding(p, n.purchase) <= 0 {
		r.equip(n, p)
	}
}

// emptiestTwin returns, among the offers that differ from one only in their zone, that of the pool's emptiest zone.
func (c *cluster) emptiestTwin(template *snapshot.NodeTemplate, offer int, offers bitset.Set) int {
	best, planned := offer, template.Offers[offer]
	crowd := func(offer int) int { return c.nodesInZone[poolZone{template.Pool, template.Offers[offer].Zone}] }
	for _, twin := range planned.Type.Offers {
		o := template.Offers[twin]
		if offers.Has(twin) && o.Price == planned.Price && o.CapacityType == planned.CapacityType &&
			o.Remaining == nil && o.Penalty <= planned.Penalty &&
			template.Allowance(twin) == template.Allowance(offer) &&
			template.Size(twin) == template.Size(offer) && crowd(twin) < crowd(best) {
			best = twin
		}
	}
	return best
}

// fillStaticPools buys the nodes that static pools lack, before any pod is placed, so that pods can use them.
func (r *run) fillStaticPools() {
	for _, pool := range r.snap.Pools {
		if !pool.Static || len(pool.Templates) == 0 {
			continue
		}
		lacking, template := *pool.Object.Spec.Replicas, pool.Templates[0]
		for _, node := range pool.Nodes {
			if !node.Leaving && (node.NodeClaim != nil || !r.snap.Live) {
				lacking--
			}
		}
		offers := r.purchasable(template)
		o := order{template: template, from: offers, wide: offers}
		for range min(lacking, mostStaticLaunches) {
			p, ok := r.buy(o)
			if !ok {
				break
			}
			if twin, ok := r.purchaseOf(o, r.emptiestTwin(template, p.offer, offers)); ok {
				p = twin
			}
			r.open(p)
		}
	}
}

// mostStaticLaunches bounds what one plan buys for one static pool.
const mostStaticLaunches = 5000
