// Package disruption decides which nodes to remove or replace, why each of the others stays, and what a move that is
// under way should do next. It asks the solver every question about pods, and has no client, clock or I/O.
package disruption

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// DefaultMinSaving is the MinSaving that holds unless it is set.
const DefaultMinSaving = 0.03

// Options are the settings that change a round.
type Options struct {
	// MinSaving is the least share of a node's price that removing it must save.
	MinSaving  float64
	SpotToSpot bool
	Repair     bool
}

// Memory is what earlier rounds leave to the next. Losing it costs only time. The zero value is a first round.
type Memory struct {
	// Resting says, by node name, why a move of the node was undone lately.
	Resting map[string]string
	// Forecast is that of the last round.
	Forecast Forecast
}

// Forecast is what a round foresees beyond its own moves.
type Forecast struct {
	// Going names the nodes that this round or a later one is to remove. No pod should be sent to them.
	Going sets.Set[string]
	// Avoid grades, by name, the nodes that new pods should keep off, so that they empty without evictions. A pod takes
	// a node of the lowest grade that has room, and a scale-down takes the pods on those of the highest.
	Avoid map[string]int
	// Closed names those of them that must take no new pods at all.
	Closed sets.Set[string]

	churn   churn
	layouts []targetLayout
	settled settled
}

// Move removes nodes whose pods have somewhere to go.
type Move struct {
	Reason   Reason
	Sources  []*snapshot.Node
	New      []*solver.NewNode
	Existing []solver.Gain

	result *solver.Result
}

// Saving is the price of the sources less that of their replacements.
func (m *Move) Saving() float64 { return billOf(m.Sources) - m.result.Bill() }

// Due is a node that goes whether or not its pods have anywhere to go.
type Due struct {
	Node    *snapshot.Node
	Reason  Reason
	Message string
}

// Round is all that should start now.
type Round struct {
	Moves []*Move
	Due   []Due
	// Overdue nodes would be due, or replaced for drift, but for their local volumes.
	Overdue []Due
	// Outdated nodes are to be replaced, in this round or a later one.
	Outdated map[*snapshot.Node]Outdated
	// Kept says, by name, why each of berth's other nodes stays. Those that are already leaving are not in it.
	Kept map[string]Verdict
	// Eligible counts the nodes that nothing but a budget, their pods' fit or their price could keep.
	Eligible map[Reason]int
	// AdoptedSaving is what consolidating the adopted nodes would save in an hour.
	AdoptedSaving float64
	Forecast      Forecast

	snap *snapshot.Snapshot
	// base places the pending pods, and displaced, if it is not nil, those of the nodes that are due.
	base, displaced *solver.Result
}

// pass is the making of one round.
type pass struct {
	*snapshot.Snapshot
	options Options
	memory  Memory
	round   *Round

	session   *solver.Session
	guard     *Guard
	budgets   *Budgets
	costs     *costs
	ratings   ratings
	comebacks *Comebacks
	// decided are the nodes that are leaving, or that this round removes.
	decided sets.Set[*snapshot.Node]
	// replacements are the claims that moves under way have launched.
	replacements sets.Set[string]
	// avoided names the nodes that the last round had new pods keep off.
	avoided sets.Set[string]
}

// Decide makes one round. The snapshot must have been built ForMoves.
func Decide(snap *snapshot.Snapshot, options Options, memory Memory) *Round {
	p := &pass{
		Snapshot: snap, options: options, memory: memory,
		session: solver.NewSession(snap), guard: NewGuard(snap), budgets: NewBudgets(snap),
		ratings: newRatings(), decided: sets.New[*snapshot.Node](), replacements: sets.New[string](),
		avoided: sets.KeySet(memory.Forecast.Avoid),
	}
	p.comebacks = NewComebacks(snap, 0)
	p.round = &Round{
		Kept: map[string]Verdict{}, Eligible: map[Reason]int{}, Outdated: map[*snapshot.Node]Outdated{},
		Forecast: Forecast{Going: sets.New[string](), Avoid: map[string]int{}, Closed: sets.New[string]()},
		snap:     snap, base: p.session.Base(),
	}
	p.setAside()
	loads := loadsOf(snap)
	p.round.Forecast.churn = memory.Forecast.churn.observe(snap, loads, len(p.replacements)+len(p.decided) > 0)
	p.costs = newCosts(snap, loads, options.MinSaving, p.guard.successors, p.round.Forecast.churn.demand(snap.Now))
	p.findOutdated()
	p.repair()
	p.expire()
	p.scaleDown()
	p.foresee()
	p.displace()
	p.removeEmpty()
	p.replaceOutdated()
	p.consolidate()
	p.avoidEmptiest()
	for n := range p.decided {
		delete(p.round.Kept, n.Name)
	}
	return p.round
}

// setAside leaves out the nodes that are leaving or paused, and keeps the room that moves under way count on.
func (p *pass) setAside() {
	for _, u := range MovesUnderway(p.Snapshot) {
		p.decided.Insert(u.Sources...)
		p.replacements.Insert(u.Replacements...)
		if !u.static() {
			p.settle(p.session.Try(u.question(p.Snapshot, p.memory.Forecast.Going)))
		}
	}
	for _, n := range p.Nodes {
		switch {
		case !managed(n):
		case n.Leaving || n.Object != nil && eviction.HasTaint(n.Object, v1.TaintDisrupted):
			p.decided.Insert(n)
		case p.guard.has(n, pause):
			p.keep(n, p.guard.check(n, pause))
		}
	}
}

// settle commits the last Try if all its pods were placed, and undoes it otherwise.
func (p *pass) settle(result *solver.Result) bool {
	if len(result.Unplaced) > 0 {
		p.session.Undo()
		return false
	}
	p.session.Commit()
	return true
}

// open returns berth's nodes for which this round has neither a move nor a verdict yet.
func (p *pass) open() []*snapshot.Node {
	return slices.DeleteFunc(slices.Clone(p.Nodes), func(n *snapshot.Node) bool {
		_, kept := p.round.Kept[n.Name]
		return kept || !managed(n) || p.decided.Has(n)
	})
}

func (p *pass) keep(n *snapshot.Node, verdict Verdict) { p.round.Kept[n.Name] = verdict }

func (p *pass) take(n *snapshot.Node) {
	p.decided.Insert(n)
	p.round.Forecast.Going.Insert(n.Name)
	p.budgets.spend(n)
}

func (p *pass) addMove(reason Reason, sources []*snapshot.Node, result *solver.Result) {
	for _, n := range sources {
		p.take(n)
	}
	p.round.Moves = append(p.round.Moves, &Move{reason, sources, result.New, result.Existing, result})
}

func (p *pass) addDue(n *snapshot.Node, reason Reason, format string, args ...any) {
	p.take(n)
	p.round.Due = append(p.round.Due, Due{n, reason, fmt.Sprintf(format, args...)})
}

// targets returns the nodes that may take moved pods: running, ready and not about to go. A node within its
// consolidateAfter takes none for price, unless it is berth that has been sending it pods.
func (p *pass) targets(reason Reason) []*snapshot.Node {
	return slices.DeleteFunc(slices.Clone(p.Nodes), func(n *snapshot.Node) bool {
		if !serving(n) || p.decided.Has(n) || p.round.Forecast.Going.Has(n.Name) || p.ImpairedZones[n.Zone] != "" {
			return true
		}
		return reason != Drifted && n.Pool != nil && QuietIn(n, p.Now) > 0 && p.costs.load(n).moved == 0
	})
}

func managed(n *snapshot.Node) bool { return n.Pool != nil || n.NodeClaim != nil }

func serving(n *snapshot.Node) bool {
	return n.Object != nil && n.Initialized && !n.Leaving && eviction.NodeReady(n.Object) &&
		!eviction.HasTaint(n.Object, v1.TaintDisrupted)
}

// billOf is what nodes cost by the hour, surplus CPU credits included.
func billOf(nodes []*snapshot.Node) float64 { return lo.SumBy(nodes, (*snapshot.Node).Bill) }

func priceOf(nodes []*snapshot.Node) float64 {
	var sum float64
	for _, n := range nodes {
		sum += n.Price
	}
	return sum
}
