package disruption

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/revision"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

const (
	// A search that found nothing holds for refresh, unless another newWaste of the bill has become waste.
	refresh  = time.Minute
	newWaste = 0.01
	// movingAgainWaste is the share of its price that a pool must waste before a pod is moved twice in an hour.
	movingAgainWaste = 0.15
	// roundPatience is how long the next round waits for the moves of the last.
	roundPatience = 5 * time.Minute
)

// settled is the result of a search that found nothing to do, and what it was made from.
type settled struct {
	at            time.Time
	key           uint64
	waste         float64
	kept          map[string]Verdict
	adoptedSaving float64
}

// consolidate finds the cheapest set of nodes to keep, and makes those moves towards it that the budgets allow.
func (p *pass) consolidate() {
	candidates, adopted := p.candidates()
	last := p.memory.Forecast.settled
	if p.lastRoundGoesOn() {
		p.round.Forecast.layouts = p.memory.Forecast.layouts
		for _, n := range candidates {
			p.postpone(n, because(KeptLater, "the last round of consolidation has not finished"))
		}
		p.keepAdopted(adopted, last.adoptedSaving)
		return
	}
	targets := p.targets(Underutilized)
	targets = slices.DeleteFunc(targets, p.goesAfterItsJobs)
	slices.SortStableFunc(targets, func(a, b *snapshot.Node) int { return cmp.Compare(a.Fullness(), b.Fullness()) })
	next := settled{at: p.Now, key: p.settingsKey(), waste: p.wasteOf(targets), kept: map[string]Verdict{}}
	examined := slices.Concat(candidates, adopted)
	recent := next.key == last.key && p.Now.Sub(last.at) < refresh
	if recent && next.waste < last.waste+newWaste*billOf(targets) &&
		lo.EveryBy(examined, func(n *snapshot.Node) bool { return lo.HasKey(last.kept, n.Name) }) {
		for _, n := range examined {
			p.keep(n, last.kept[n.Name])
		}
		p.round.AdoptedSaving, p.round.Forecast.settled = last.adoptedSaving, last
		return
	}
	moves := len(p.round.Moves)
	p.keepAdopted(adopted, p.mostSaving(adopted, targets))
	candidates = p.weigh(candidates, targets)
	buffers, candidates := lo.FilterReject(candidates, func(n *snapshot.Node, _ int) bool { return p.costs.empty(n) })
	candidates, targets = p.rearrange(candidates, targets)
	p.examine(append(candidates, buffers...), targets)
	for _, n := range buffers {
		p.keep(n, because(KeptBuffer, "it has room for %s", snapshot.Workloads(p.session.Chunks(n), 3)))
	}
	if len(p.round.Moves) == moves && len(p.round.Forecast.layouts) == 0 {
		if recent { // so that a node which a short job keeps now and then asks for no search when it ends
			maps.Copy(next.kept, last.kept)
		}
		for _, n := range examined {
			next.kept[n.Name] = p.round.Kept[n.Name]
		}
		next.adoptedSaving = p.round.AdoptedSaving
		p.round.Forecast.settled = next
	}
}

// weigh measures what each pool wastes, on which the hurdles depend. It returns the candidates that a move could pay
// for, and gives the others their verdicts.
func (p *pass) weigh(candidates, targets []*snapshot.Node) (worthwhile []*snapshot.Node) {
	for _, nodes := range lo.PartitionBy(candidates, func(n *snapshot.Node) *snapshot.Pool { return n.Pool }) {
		pool := nodes[0].Pool
		bill := billOf(lo.Filter(pool.Nodes, func(n *snapshot.Node, _ int) bool { return serving(n) }))
		waste := p.wasteOf(nodes) / max(noise, bill)
		if !p.costs.churns { // a plan is worth its time only where it is seldom made
			waste = p.mostSaving(nodes, targets) / max(noise, bill)
		}
		p.costs.waste[pool] = waste
		// A target layout is followed to its end on the terms on which it was set, although each move leaves less
		// waste.
		for _, c := range p.memory.Forecast.layouts {
			if slices.ContainsFunc(nodes, func(n *snapshot.Node) bool { return c.nodes.Has(n.Name) }) {
				p.costs.waste[pool] = max(p.costs.waste[pool], c.waste)
			}
		}
		// Where pods churn, waste comes and goes, so only a fall in demand shows that the last move is out of date.
		movesAgain := lo.Ternary(p.costs.churns, p.costs.shrunk, waste >= movingAgainWaste)
		for _, n := range nodes {
			switch {
			case !movesAgain && p.costs.load(n).moved > 0:
				p.keep(n, because(KeptSmallSaving, "some of its pods were moved within the hour"))
			case p.costs.worth(n) <= 0:
				p.keep(n, because(KeptSmallSaving, "it costs $%.4f an hour, and no saving is expected to last long "+
					"enough to pay for moving its pods", n.Bill()))
			default:
				worthwhile = append(worthwhile, n)
			}
		}
	}
	return worthwhile
}

// mostSaving is what it would save in an hour to plan all the pods of some nodes again. If some of them would have no
// place, it is an estimate.
func (p *pass) mostSaving(nodes, targets []*snapshot.Node) float64 {
	if len(nodes) == 0 {
		return 0
	}
	defer p.session.Undo()
	again := p.session.Try(solver.Move{Remove: nodes, Targets: targets, Launch: true, Quick: true})
	if len(again.Unplaced) > 0 {
		return p.wasteOf(nodes)
	}
	return max(0, billOf(nodes)-again.Bill())
}

// candidates returns the nodes that may be removed for price, and those that might if they were not adopted.
// It gives all the others their verdicts.
func (p *pass) candidates() (candidates, adopted []*snapshot.Node) {
	for _, n := range p.open() {
		verdict := p.policy(n)
		if !verdict.keeps() {
			verdict = p.obstacle(n, Underutilized)
		}
		if p.isOutdated(n) && verdict.keeps() {
			verdict = p.budgets.refusal(n, Drifted)
		}
		switch {
		case verdict.keeps():
			p.keep(n, verdict)
		case p.empty(n):
			p.keep(n, p.budgets.refusal(n, Empty))
		case n.NodeClaim != nil && revision.Adopted(n.NodeClaim) && !poolSays(n, marks.ConsolidateAdopted):
			adopted = append(adopted, n)
		case p.budgets.cover(Underutilized, n):
			p.round.Eligible[Underutilized]++
			candidates = append(candidates, n)
		default:
			p.round.Eligible[Underutilized]++
			p.postpone(n, p.budgets.refusal(n, Underutilized))
		}
	}
	return candidates, adopted
}

// postpone keeps a candidate without a search, and with it what the last search foresaw for it.
func (p *pass) postpone(n *snapshot.Node, verdict Verdict) {
	p.keep(n, verdict)
	if p.memory.Forecast.Going.Has(n.Name) && p.budgets.permits(n, Underutilized) {
		p.round.Forecast.Going.Insert(n.Name)
	}
}

// lastRoundGoesOn reports whether nodes lately chosen for price still use up the budgets. A round with the whole of
// them packs better, but one slow node must not hold up the rest for long.
func (p *pass) lastRoundGoesOn() bool {
	return !p.Now.IsZero() && slices.ContainsFunc(p.Nodes, func(n *snapshot.Node) bool {
		if n.NodeClaim == nil || !counted(n) {
			return false
		}
		record, moving := marks.RemovalOf(n.NodeClaim.Annotations)
		return moving && Reason(record.Reason) == Underutilized && p.Now.Sub(record.Started) < roundPatience
	})
}

func (p *pass) keepAdopted(adopted []*snapshot.Node, saving float64) {
	p.round.AdoptedSaving, p.round.Forecast.settled.adoptedSaving = saving, saving
	for _, n := range adopted {
		p.keep(n, because(KeptAdopted,
			"Karpenter launched it; with the annotation %s=true on their pools, such nodes would cost about $%.0f a "+
				"month less",
			marks.ConsolidateAdopted, p.round.AdoptedSaving*catalog.HoursPerMonth))
	}
}

// settingsKey changes with whatever calls for a new search at once, other than waste.
func (p *pass) settingsKey() uint64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, p.options)
	for _, pool := range p.Pools {
		fmt.Fprint(hash, pool.Name, pool.Object.Generation, pool.Problem)
	}
	return hash.Sum64()
}
