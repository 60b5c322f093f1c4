package solver

import (
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// Rearrangement asks which of some nodes to give up, and where their pods should then go.
type Rearrangement struct {
	// Candidates may be given up, which saves their Worth.
	Candidates []*snapshot.Node
	Worth      func(*snapshot.Node) float64
	// Targets may take pods for as long as they stay.
	Targets       []*snapshot.Node
	CapacityTypes []string
	// Moves has, for each move that may buy nodes, the most nodes that it may give up. The largest come first.
	Moves []int
	// Start is an earlier answer to go on from, and Work bounds the search.
	Start Layout
	Work  int
}

// Layout says, by name, where each pod that moves is to go.
type Layout map[string]Destination

// Destination is a node that exists or, without a name, one of the new nodes of a move.
type Destination struct {
	Node      string
	Move, New int
}

// Rearrange changes nothing, and its answer is only a proposal: Try must check each move. It ignores pool limits, keeps
// pods in the zones that spread or affinity tie them to, and leaves alone the nodes whose pods the packer cannot express.
func (s *Session) Rearrange(q Rearrangement) Layout {
	r := s.newRun(nil, nil, s.snap.Settings.Preferences != snapshot.WhenFree)
	r.move = &Move{Launch: true, CapacityTypes: q.CapacityTypes}
	lots := r.tiedLots(q.Candidates)
	if len(lots) == 0 {
		return nil
	}
	nodes := slices.Clone(q.Candidates)
	for _, n := range q.Targets {
		if !slices.Contains(q.Candidates, n) {
			nodes = append(nodes, n)
		}
	}
	m := r.marketBeside(lots, nodes)
	if len(m.lots) < len(lots) {
		return nil
	}
	fleet := r.fleetOf(m, lots, nodes, &q)
	places, layout := packer.Rearrange(&m.problem, fleet), Layout{}
	for _, l := range m.lots {
		for _, u := range l.units {
			if place := places[0]; place.Bought {
				layout[u.pod.Name] = Destination{Move: place.Move, New: place.Node}
			} else if nodes[place.Node] != u.pod.Node {
				layout[u.pod.Name] = Destination{Node: nodes[place.Node].Name}
			}
			places = places[1:]
		}
	}
	return layout
}

// tiedLot is pods of one shape that may move within one cell.
type tiedLot struct {
	lot
	cell *cell
	// wide are the counters in whose domains a node must agree with the cell.
	wide []*topology.Counter
}

// tiedLots groups the pods of those nodes whose pods can all be tied to a cell.
func (r *run) tiedLots(nodes []*snapshot.Node) []*tiedLot {
	defer r.rollBack(r.mark())
	type key struct {
		shape *snapshot.Shape
		cell  *cell
	}
	var lots []*tiedLot
	byKey := map[key]*tiedLot{}
	for _, n := range nodes {
		mark := r.mark()
		units, cells := r.tie(n)
		if units == nil {
			r.rollBack(mark)
		}
		for i, u := range units {
			l := byKey[key{u.shape, cells[i]}]
			if l == nil {
				p := r.packingOf(u.shape)
				l = &tiedLot{lot{need: u.shape.Bulk, local: &p.local, mask: cells[i].mask}, cells[i], p.wide.Counters()}
				byKey[key{u.shape, cells[i]}], lots = l, append(lots, l)
			}
			l.units = append(l.units, u)
		}
	}
	return lots
}

// tie finds a cell for each movable pod of a node: its own, unless the rules would not let it back in. It returns
// nothing if some pod has none.
func (r *run) tie(n *snapshot.Node) (units []*unit, cells []*cell) {
	for _, pod := range n.Pods {
		if !pod.Movable() {
			continue
		}
		if pod.Shape == nil || len(pod.Shape.Shared) > 0 || len(pod.Volumes.Choices) > 0 {
			return nil, nil
		}
		u := &unit{pod: pod}
		r.restorePreferences([]*unit{u})
		c := r.cellFor(u.shape, n.Location)
		for c == nil && u.shape.Relaxed != nil {
			u.shape = u.shape.Relaxed
			c = r.cellFor(u.shape, n.Location)
		}
		if c == nil {
			return nil, nil
		}
		units, cells = append(units, u), append(cells, c)
	}
	return units, cells
}

// cellFor counts a running pod in the cell that it returns.
func (r *run) cellFor(shape *snapshot.Shape, home topology.Location) *cell {
	p := r.packingOf(shape)
	if p.wide.Empty() {
		return r.chooseCell(shape, p, nil)
	}
	count := func(at topology.Location, delta int32) {
		r.counts.AddPod(p.wide.Member, at, delta)
		r.onRollBack(func() { r.counts.AddPod(p.wide.Member, at, -delta) })
	}
	count(home, -1)
	counters := p.wide.Counters()
	own := slices.IndexFunc(p.cells, func(c *cell) bool { return sameDomains(counters, c.at, home) })
	if own >= 0 && r.counts.Blocker(&p.wide, home, true) == nil {
		count(home, 1)
		return p.cells[own]
	}
	c := r.chooseCell(shape, p, nil)
	if c != nil {
		home = c.at
	}
	count(home, 1)
	return c
}

func sameDomains(counters []*topology.Counter, a, b topology.Location) bool {
	return !slices.ContainsFunc(counters, func(c *topology.Counter) bool { return a.Domains[c.Key] != b.Domains[c.Key] })
}

// marketBeside makes one market of all the lots, each in the heaviest pools that hold it.
func (r *run) marketBeside(tied []*tiedLot, nodes []*snapshot.Node) *market {
	lots := make([]*lot, len(tied))
	for i, l := range tied {
		lots[i], l.stageMask = &l.lot, r.snap.Mask(func(*snapshot.Menu) bitset.Set { return nil })
	}
	for _, weight := range r.weights() {
		r.stagesOf(lots, weight)
	}
	var sizes []*snapshot.Size
	for _, n := range nodes {
		sizes = append(sizes, n.Sizes...)
	}
	return r.newMarket(lots, lanesOf(r.snap, lo.UniqMap(lots, func(l *lot, _ int) *snapshot.Mask { return l.stageMask })), sizes...)
}

func (r *run) fleetOf(m *market, lots []*tiedLot, nodes []*snapshot.Node, q *Rearrangement) *packer.Fleet {
	fleet := &packer.Fleet{Stepped: max(0, slices.Index(m.dims, resources.Addresses)), Moves: q.Moves, Work: q.Work}
	numbers := map[string]int{}
	bases := make([]resources.Vector, len(nodes))
	for i, n := range nodes {
		h, target := r.hostOf(n), slices.Contains(q.Targets, n)
		owned := packer.Owned{Admits: make([]bool, len(lots)), Counts: make([]int, len(m.counters))}
		for at, l := range lots {
			owned.Admits[at] = target && !h.closed && r.admits(h, l.units[0].shape) && sameDomains(l.wide, h.at, l.cell.at)
		}
		for c, at := range m.counters {
			owned.Counts[at] = int(r.counts.Count(c, h.at))
		}
		numbers[n.Name], bases[i], fleet.Nodes = i, slices.Clone(n.Sizes[0].Base), append(fleet.Nodes, owned)
		bases[i].Add(h.used, 1)
	}
	for at, l := range lots {
		for _, u := range l.units {
			home := numbers[u.pod.Node.Name]
			resident := packer.Resident{Item: at, Home: home, Hint: packer.Place{Node: home}}
			if start, moves := q.Start[u.pod.Name]; moves && start.Node == "" {
				resident.Hint = packer.Place{Node: start.New, Bought: true, Move: start.Move}
			} else if node, known := numbers[start.Node]; known {
				resident.Hint.Node = node
			}
			fleet.Pods, fleet.Nodes[home].Worth = append(fleet.Pods, resident), q.Worth(u.pod.Node)
			bases[home].Add(l.need, -1)
			for _, counter := range m.problem.Items[at].Counted {
				fleet.Nodes[home].Counts[counter]--
			}
		}
	}
	for i, n := range nodes {
		size := snapshot.NewSize(n.Sizes[0].Total, bases[i])
		size.Slots, size.SlotsDim = n.Sizes[0].Slots, n.Sizes[0].SlotsDim
		if fleet.Nodes[i].Rooms = m.roomsOf(nil, size); fleet.Nodes[i].Rooms == nil {
			fleet.Nodes[i].Rooms = []packer.Vec{{}}
		}
	}
	return fleet
}
