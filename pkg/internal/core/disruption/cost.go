package disruption

import (
	"math"
	"time"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const (
	// evictionHours is the price of evicting an ordinary pod or moving a volume, as so long of what the pool pays for
	// an average pod.
	evictionHours = 1.0
	// Where pods churn, that price rises once easyShare of them have been moved within the hour, or easyShareInAFall
	// if demand falls far or fast, up to mostWeariness times. Fewer than fewPods count as that many.
	easyShare, easyShareInAFall = 0.05, 0.15
	mostWeariness               = 4
	fewPods                     = 100
	// overlapHours is about how long a move pays for both a node and the room that its pods go to.
	overlapHours = 0.025
	// hourWaste is the share of a pool's price that, once it is waste, is expected to stay so for an hour.
	hourWaste = 0.12
	// longestLife is the most that a saving is expected to last, in hours. It also holds where there is no clock.
	longestLife = 72.0
	// Where pods churn, a saving is expected to last churningLife, plus these shares of what the pods' age and the
	// pool's waste would promise at rest. That is up to trendLife times as long while demand falls, or as short while
	// it rises.
	churningLife  = 0.7
	churningAge   = 0.15
	churningWaste = 0.35
	trendLife     = 2.0
	// restingLife is the life from which pods count as being at rest.
	restingLife = 4.0
	// movedShare is how much of an average pod's price a move must save for each resting pod that it moves again.
	movedShare = 0.35
	// What a node strands is put at the price of so many average pods, and at most at these shares of the price of an
	// average node and of the pool.
	strandedPods, strandedOfNode, strandedOfPool = 6, 0.3, 0.02
	// outageSaving is what a move must save by the hour, about $15 a month, for each workload that it takes down.
	outageSaving = 0.02
	// balance is the least share of a Balanced pool's price that a move must save, for each share of its pods moved.
	balance = 0.5
	// unknownWorth lets a node whose price is not known be deleted, though not replaced.
	unknownWorth = 1e-4
	// noise is a difference in hourly price that is only rounding.
	noise = 1e-9
)

// costs weighs savings against disruption, and remembers its sums.
type costs struct {
	minSaving  float64
	now        time.Time
	successors *Successors
	hurdles    map[*snapshot.Node]float64
	loads      loads
	// rates is a pool's price for each unit of disruption.
	rates map[*snapshot.Pool]float64
	// waste is the share of a pool's price that planning its candidates again would save.
	waste map[*snapshot.Pool]float64
	demand
	// weariness is how many times its usual price an eviction has, for there having been many lately.
	weariness float64
}

func newCosts(snap *snapshot.Snapshot, loads loads, minSaving float64, successors *Successors, d demand) *costs {
	c := &costs{
		minSaving: minSaving, now: snap.Now, successors: successors, demand: d, weariness: 1,
		hurdles: map[*snapshot.Node]float64{}, loads: loads,
		rates: map[*snapshot.Pool]float64{}, waste: map[*snapshot.Pool]float64{},
	}
	if d.churns {
		easy := lo.Ternary(d.shrunk || d.trend <= -1, easyShareInAFall, easyShare)
		moved := lo.SumBy(snap.Nodes, func(n *snapshot.Node) int { return loads[n].moved })
		c.weariness = lo.Clamp(float64(moved)/(easy*float64(max(fewPods, snap.WorkloadPods))), 1, mostWeariness)
	}
	return c
}

func (c *costs) load(n *snapshot.Node) load { return c.loads[n] }

// empty reports whether a node has no pod whose eviction would cost anything.
func (c *costs) empty(n *snapshot.Node) bool { return c.load(n).cost == 0 }

// hurdle is the hourly saving below which a node is not worth disturbing: what the move costs once, spread over the
// time that the saving is likely to last.
func (c *costs) hurdle(n *snapshot.Node) float64 {
	if hurdle, known := c.hurdles[n]; known {
		return hurdle
	}
	l, rate := c.load(n), c.rate(n.Pool)
	once := overlapHours*n.Bill() + evictionHours*c.weariness*rate*(l.cost+float64(l.attachments))
	hurdle := c.minSaving*n.Bill() + once/c.life(n)
	if !c.churns {
		hurdle += movedShare * rate * float64(l.moved)
	}
	hurdle += outageSaving * float64(lo.CountBy(n.Pods(), func(pod *snapshot.Pod) bool {
		return pod.Movable() && c.successors.CausesOutage(pod.Object)
	}))
	if n.Pool.Object.Spec.Disruption.ConsolidationPolicy == v1.ConsolidationPolicyBalanced {
		hurdle = max(hurdle, balance*rate*(1+l.cost))
	}
	c.hurdles[n] = hurdle
	return hurdle
}

// life is how many hours the saving from a node's removal is likely to last. Pods that have stayed for long are likely
// to stay as long again. And demand soon comes back for a little spare room, but seldom for much: as in a
// random walk, the time grows with the square of the amount.
func (c *costs) life(n *snapshot.Node) float64 {
	if c.now.IsZero() || n.NodeClaim == nil {
		return longestLife
	}
	var stayed float64
	for _, pod := range n.Pods() {
		if pod.Movable() {
			since := lo.Latest(pod.Object.CreationTimestamp.Time, n.NodeClaim.CreationTimestamp.Time)
			stayed += c.now.Sub(since).Hours() / float64(c.load(n).pods)
		}
	}
	room := c.waste[n.Pool] / hourWaste
	life := stayed + room*room
	switch {
	case c.load(n).pods == 0, !c.churns && !c.asPlanned(n): // a node without pods has room for a buffer
		life += restingLife
	case c.churns:
		life = churningLife + churningAge*stayed + churningWaste*room*room
		life *= math.Pow(trendLife, -lo.Clamp(c.trend, -1, 1))
	}
	return min(max(life, noise), longestLife)
}

// asPlanned reports whether a node has lately been launched for pending pods, and has about as many still. A second
// plan for them would differ from the first by little more than chance.
func (c *costs) asPlanned(n *snapshot.Node) bool {
	intent, planned := marks.IntentOf(n.NodeClaim.Annotations)
	return planned && c.now.Sub(n.NodeClaim.CreationTimestamp.Time) < churnWindow && c.load(n).moved == 0 &&
		10*c.load(n).pods >= 8*lo.Sum(lo.Values(intent.Pods))
}

func (c *costs) rate(pool *snapshot.Pool) float64 {
	rate, known := c.rates[pool]
	if !known {
		var price, cost float64
		for _, n := range pool.Nodes {
			if !n.Leaving {
				price, cost = price+n.Price, cost+1+c.load(n).cost
			}
		}
		rate = price / cost
		c.rates[pool] = rate
	}
	return rate
}

// nodeCost is what a replacement for these nodes costs by the hour beyond its price. As pods come and go, every node is
// left with room that none of them fits, so a few large nodes stay cheaper than many small ones. It fades as the pods
// come to rest.
func (c *costs) nodeCost(sources []*snapshot.Node) float64 {
	pool := sources[0].Pool
	price := priceOf(pool.Nodes)
	stranded := min(strandedPods*c.rate(pool), strandedOfNode*price/float64(len(pool.Nodes)), strandedOfPool*price)
	return stranded * min(1, restingLife/lo.MeanBy(sources, c.life))
}

// worth is the most that replacements for these nodes may cost.
func (c *costs) worth(nodes ...*snapshot.Node) float64 {
	var sum float64
	for _, n := range nodes {
		if n.Price == 0 {
			sum += unknownWorth
		} else {
			sum += n.Bill() - c.hurdle(n)
		}
	}
	return sum
}
