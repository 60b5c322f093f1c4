package disruption

import (
	"math"
	"slices"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// spotVariety is how many cheaper offerings one spot node's replacement must have. With fewer, consolidation would
// chase the cheapest pool, which is the one most often interrupted. A pool that has no more than that to choose from is
// not held to it.
const spotVariety = 15

const (
	// mostEffort bounds the questions of one round that may buy nodes, in pods placed. Each also counts as perQuestion
	// pods. Once it is spent, a node is only asked whether its pods fit on the nodes that exist, which costs far less.
	mostEffort, perQuestion = 10_000, 250
	// alwaysPriced is how many of the least efficient nodes are priced in every round. The others take turns.
	alwaysPriced = 16
)

// examine asks the solver about the candidates that no target layout involves: the least efficient together, and then
// each alone. That finds the moves that the packer cannot express, and says why each other node stays.
func (p *pass) examine(nodes, targets []*snapshot.Node) {
	slices.SortStableFunc(nodes, p.worstFirst)
	targets = targets[:min(len(targets), largestGroup)]
	p.mergeWorst(nodes, targets)
	if others := len(nodes) - alwaysPriced; others > 0 && !p.Now.IsZero() {
		turn := alwaysPriced + int(p.Now.Unix()/int64(refresh.Seconds()))*alwaysPriced%others
		nodes = slices.Concat(nodes[:alwaysPriced], nodes[turn:], nodes[alwaysPriced:turn])
	}
	effort := mostEffort
	for _, n := range nodes {
		sources := []*snapshot.Node{n}
		switch {
		case p.decided.Has(n):
		case p.session.Gained(n):
			p.keep(n, takesPods)
		case !p.budgets.cover(Underutilized, n):
			p.keep(n, p.budgets.refusal(n, Underutilized))
		default:
			verdict := p.attempt(solver.Move{Remove: sources, Targets: targets, Launch: effort > 0})
			if verdict.keeps() && effort <= 0 {
				verdict = notPriced
			} else if verdict.keeps() && verdict.Reason != KeptSmallSaving && p.options.capacityTypes(sources) != nil {
				verdict = spotToSpot
			}
			p.keep(n, verdict)
			effort -= perQuestion + p.costs.load(n).pods
		}
	}
}

// mergeWorst tries to replace the first nodes together: as many as one move may join, and then half as many.
func (p *pass) mergeWorst(nodes, targets []*snapshot.Node) {
	var worst []*snapshot.Node
	for _, n := range nodes {
		if len(worst) < joinedNodes && !p.session.Gained(n) && p.budgets.cover(Underutilized, append(worst, n)...) {
			worst = append(worst, n)
		}
	}
	for moves := len(p.round.Moves); len(worst) > 1 && len(p.round.Moves) == moves; worst = worst[:len(worst)/2] {
		all := solver.Move{Remove: worst, Targets: lo.Without(targets, worst...), Launch: true}
		for _, move := range p.smallestMoves(all) {
			if len(move.Remove) > 1 {
				p.attempt(move)
			}
		}
	}
}

var (
	takesPods = because(KeptPodsPlanned, "it takes pods from the nodes that go")
	notPriced = because(KeptNotPriced,
		"its pods do not fit on other nodes, and this round priced replacements only for nodes that look worse")
	spotToSpot = because(KeptSpotToSpot,
		"its pods do not fit on other nodes, and replacing spot by spot needs the feature gate SpotToSpotConsolidation")
)

func (p *pass) podsOn(nodes []*snapshot.Node) int {
	return lo.SumBy(nodes, func(n *snapshot.Node) int { return p.costs.load(n).pods })
}

// capacityTypes forbids replacing nothing but spot nodes with spot, unless the feature gate allows it.
func (o Options) capacityTypes(sources []*snapshot.Node) []string {
	if o.SpotToSpot || !allSpot(sources) {
		return nil
	}
	return []string{v1.CapacityTypeReserved, v1.CapacityTypeOnDemand}
}

func allSpot(nodes []*snapshot.Node) bool {
	return !slices.ContainsFunc(nodes, func(n *snapshot.Node) bool { return n.CapacityType != v1.CapacityTypeSpot })
}

// goLater marks a node as one that is to go, and says why it does not in this round.
func (p *pass) goLater(n *snapshot.Node) {
	p.round.Forecast.Going.Insert(n.Name)
	p.keep(n, because(KeptLater, "it is to go in a later round"))
	if !p.budgets.cover(Underutilized, n) {
		p.keep(n, p.budgets.refusal(n, Underutilized))
	}
}

func tooDear(price, cost, hurdle float64) Verdict {
	if cost >= price-noise {
		return because(KeptNoSaving, "other nodes for its pods would cost $%.4f an hour, against $%.4f", cost, price)
	}
	return because(KeptSmallSaving, "it would save $%.4f an hour, and moving its pods takes $%.4f", price-cost, hurdle)
}

// smallestMoves splits a move wherever no new node joins two of its sources.
func (p *pass) smallestMoves(move solver.Move) []solver.Move {
	if len(move.Remove) == 1 {
		return []solver.Move{move}
	}
	move.CapacityTypes, move.NodeCost = p.options.capacityTypes(move.Remove), p.costs.nodeCost(move.Remove)
	groups := independent(move.Remove, p.session.Try(move).New)
	p.session.Undo()
	return lo.Map(groups, func(sources []*snapshot.Node, _ int) solver.Move {
		move.Remove = sources
		return move
	})
}

// independent groups the sources so that no two groups share a new node.
func independent(sources []*snapshot.Node, bought []*solver.NewNode) [][]*snapshot.Node {
	group := map[*snapshot.Node]int{}
	for i, n := range sources {
		group[n] = i
	}
	for _, node := range bought {
		for _, pod := range node.Pods {
			if from, to := group[pod.Node], group[node.Pods[0].Node]; from != to {
				for _, n := range sources {
					if group[n] == from {
						group[n] = to
					}
				}
			}
		}
	}
	return lo.PartitionBy(sources, func(n *snapshot.Node) int { return group[n] })
}

// attempt makes a move if it saves enough at the worst price that its launches allow, and otherwise says why not.
func (p *pass) attempt(move solver.Move) Verdict {
	sources, worth := move.Remove, p.costs.worth(move.Remove...)
	// A node that takes pods cannot go for an hour, so those that should go next take them last.
	move.Shunned = p.avoided
	move.NodeCost = p.costs.nodeCost(sources)
	move.CapacityTypes, move.MaxPrice = p.options.capacityTypes(sources), worth
	result := p.session.Try(move)
	worst, stranded := worstBill(result), move.NodeCost*float64(len(result.New))
	narrow := slices.ContainsFunc(result.New, func(n *solver.NewNode) bool {
		return n.CapacityType == v1.CapacityTypeSpot && p.spotBelow(n, worth) < spotVariety &&
			p.spotBelow(n, math.Inf(1)) > spotVariety
	})
	var verdict Verdict
	switch {
	case len(result.Unplaced) > 0:
		verdict = doNotFit(result)
	case result.Covered < -noise && worst >= worth && worst+result.Covered < worth:
		verdict = because(KeptCommitted, "removing it would leave $%.4f an hour of a commitment unused",
			-result.Covered)
	case worst >= worth || result.Bill()+stranded >= worth:
		verdict = tooDear(billOf(sources), worst, billOf(sources)-worth+stranded)
	case narrow && len(sources) == 1 && allSpot(sources):
		verdict = because(KeptSpotToSpot, "fewer than %d cheaper spot offerings hold its pods", spotVariety)
	default:
		p.session.Commit()
		p.addMove(Underutilized, sources, result)
		return Verdict{}
	}
	p.session.Undo()
	return verdict
}

// worstBill is what a result adds to the hourly bill at the dearest offerings that its launches allow.
func worstBill(result *solver.Result) float64 {
	return result.Extras - result.Covered + lo.SumBy(result.New,
		func(n *solver.NewNode) float64 { return n.WorstPrice })
}

// spotBelow counts the spot offerings under a price that hold a new node's pods.
func (p *pass) spotBelow(n *solver.NewNode, price float64) (count int) {
	offers := n.Template.Allowed
	for _, pod := range n.Pods {
		offers = offers.And(p.session.Offerings(pod.Shape.Hard).ByTemplate[n.Template.ID])
	}
	for id := range offers.All() {
		if offer := n.Template.Offers[id]; offer.CapacityType == v1.CapacityTypeSpot && offer.Price < price &&
			n.Template.Size(id).Holds(n.Need) {
			count++
		}
	}
	return count
}
