package disruption

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

const (
	// largestGroup is the most candidates that are rearranged together, and mostGroups how many of those a round
	// takes on.
	largestGroup, mostGroups = 128, 4
	// mostOutside is how many of the nodes that stay anyway are offered to a group's pods, the emptiest first.
	mostOutside = 64
	// One replacement joins at most so many nodes, or as many as have about so many pods.
	joinedNodes, joinedPods = 8, 100
	// The work of rearranging, in the packer's counted steps: for each pod, of which it counts at least leastPods, and
	// in a whole round.
	workPerPod, leastPods, mostWork = 5_000, 40, 15_000_000
)

// targetLayout is where the pods of some nodes are to end up, after as many rounds as the budgets make it take.
type targetLayout struct {
	nodes  sets.Set[string]
	layout solver.Layout
	// waste is that of its pool when it was set.
	waste float64
}

// rearrange sets a target layout for the groups that need it most, and makes those of its moves that the budgets allow.
// It returns the candidates and the targets that no target layout involves.
func (p *pass) rearrange(candidates, targets []*snapshot.Node) (otherCandidates, otherTargets []*snapshot.Node) {
	groups, work := p.groups(candidates), mostWork
	isCandidate, involved := sets.New(candidates...), sets.New[*snapshot.Node]()
	for i, d := range groups {
		layout := d.last.layout
		if i < mostGroups && p.budgets.coverAny(Underutilized, d.nodes) {
			share := min(work/min(2, len(groups)-i), workPerPod*max(p.podsOn(d.nodes), leastPods))
			own := d.targets(targets, func(n *snapshot.Node) bool { return !isCandidate.Has(n) && !involved.Has(n) })
			worth := func(n *snapshot.Node) float64 { return max(noise, p.costs.worth(n)-p.session.Covered(n)) }
			layout, work = p.session.Rearrange(solver.Rearrangement{
				Candidates: d.nodes, Targets: own,
				Worth:         worth,
				CapacityTypes: p.options.capacityTypes(d.nodes), Moves: p.moveSizes(d.nodes), Start: layout,
				Work:     share,
				NodeCost: p.costs.nodeCost(d.nodes),
			}), work-share
			if !p.follow(layout, d.nodes, own) {
				continue
			}
		}
		involved.Insert(p.hold(d, layout)...)
	}
	return slices.DeleteFunc(slices.Clone(candidates), involved.Has),
		slices.DeleteFunc(slices.Clone(targets), involved.Has)
}

// moveSizes says how many nodes each replacement may join: what the budgets will allow, but never very many.
func (p *pass) moveSizes(nodes []*snapshot.Node) []int {
	most := max(joinedNodes, joinedPods*len(nodes)/p.podsOn(nodes))
	return lo.Map(p.budgets.ahead(Underutilized, nodes), func(allowed, _ int) int { return min(allowed, most) })
}

// follow makes the moves of a layout that the budgets allow, those that save most first. It reports false if the
// layout is of no use: it has no move, or the solver refuses all that it tries.
func (p *pass) follow(layout solver.Layout, nodes, targets []*snapshot.Node) bool {
	going, places := p.departures(layout, nodes)
	targets = lo.Without(targets, going...)
	moves := lo.PartitionBy(going, func(n *snapshot.Node) int {
		for _, pod := range n.Pods() {
			if to, moves := layout.Of(pod); moves && to.Node == "" {
				return to.Move
			}
		}
		return -1 - slices.Index(going, n)
	})
	// A node saves its price, less about what its pods will cost on new nodes.
	saving := func(n *snapshot.Node) float64 {
		housed := lo.CountBy(n.Pods(), func(pod *snapshot.Pod) bool { return places[pod] != nil })
		return n.Bill() * (1 - p.efficiency(n)*(1-float64(housed)/float64(p.costs.load(n).pods)))
	}
	slices.SortStableFunc(moves, func(a, b []*snapshot.Node) int {
		return cmp.Compare(lo.SumBy(b, saving), lo.SumBy(a, saving))
	})
	before, tried := len(p.round.Moves), false
	for _, sources := range moves {
		if !p.budgets.cover(Underutilized, sources...) {
			continue
		}
		tried = true
		// Where pods churn, the layout's tight fit is worth less than keeping pods off the avoided nodes.
		if p.costs.churns && !p.attempt(solver.Move{Remove: sources, Targets: targets}).keeps() {
			continue
		}
		// Without targets, the pods that are meant for new nodes leave the room of later moves alone.
		for _, move := range p.smallestMoves(solver.Move{Remove: sources, Prefer: places, Launch: true}) {
			if p.attempt(move).keeps() {
				move.Targets = targets
				p.attempt(move)
			}
		}
	}
	return len(p.round.Moves) > before || len(going) > 0 && !tried
}

// departures returns the nodes that a layout gives up, and the existing nodes to which it sends their pods.
func (p *pass) departures(
	layout solver.Layout, nodes []*snapshot.Node,
) (going []*snapshot.Node, places map[*snapshot.Pod]*snapshot.Node) {
	places = map[*snapshot.Pod]*snapshot.Node{}
	for _, n := range nodes {
		goes := false
		for _, pod := range n.Pods() {
			to, moves := layout.Of(pod)
			if goes = goes || moves; moves && p.Node(to.Node) != nil {
				places[pod] = p.Node(to.Node)
			}
		}
		if goes {
			going = append(going, n)
		}
	}
	return going, places
}

// hold keeps the nodes that a layout involves for it, and leaves what remains of it to the next round.
func (p *pass) hold(d candidateGroup, layout solver.Layout) (involved []*snapshot.Node) {
	going, places := p.departures(layout, d.nodes)
	if len(going) == 0 {
		return nil
	}
	c := targetLayout{sets.New[string](), layout, p.costs.waste[going[0].Pool]}
	for _, n := range going {
		p.goLater(n)
	}
	for _, n := range lo.Uniq(lo.Values(places)) {
		if involved = append(involved, n); slices.Contains(d.nodes, n) {
			p.keep(n, takesPods)
		}
	}
	for _, n := range slices.Concat(d.nodes, involved) {
		c.nodes.Insert(n.Name)
	}
	p.round.Forecast.layouts = append(p.round.Forecast.layouts, c)
	return append(involved, going...)
}
