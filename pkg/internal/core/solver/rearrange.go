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
	NodeCost      float64
	// Moves has, for each move that may buy nodes, the most nodes that it may give up. The largest come first.
	Moves []int
	// Start is an earlier answer to go on from, and Work bounds the search.
	Start Layout
	Work  int
}

// Layout says where each pod that moves is to go. It names pods and nodes, so that it outlasts its snapshot.
type Layout map[placement]Destination

// placement has the node too, because a StatefulSet's pod keeps its name when it has moved.
type placement struct{ pod, node string }

func placementOf(pod *snapshot.Pod) placement { return placement{pod.Name, pod.Node.Name} }

// Of returns where a running pod is to go, and false if it stays.
func (l Layout) Of(pod *snapshot.Pod) (Destination, bool) {
	to, moves := l[placementOf(pod)]
	return to, moves
}

// Destination is a node that exists or, without a name, one of the new nodes of a move.
type Destination struct {
	Node      string
	Move, New int
}

// Rearrange changes nothing, and its answer is only a proposal: Try must check each move. It does not add up
// limits or caps, keeps pods in the zones that spread or affinity tie them to, and leaves alone the nodes whose pods
// the packer cannot express.
func (s *Session) Rearrange(q Rearrangement) Layout {
	r := s.newRun(nil, nil, s.snap.Settings.Preferences != snapshot.WhenFree)
	r.move, r.attempt.nodeCost = &Move{Launch: true, CapacityTypes: q.CapacityTypes}, q.NodeCost
	batches := r.tiedBatches(q.Candidates)
	if len(batches) == 0 {
		return nil
	}
	nodes := slices.Clone(q.Candidates)
	for _, n := range q.Targets {
		if !slices.Contains(q.Candidates, n) {
			nodes = append(nodes, n)
		}
	}
	// The subproblem lists only what the ledger can pay for, which a move does from the nodes that it gives up.
	defer r.rollBack(r.mark())
	for _, n := range q.Candidates {
		charges := r.ledger.chargesOf(n)
		r.ledger.pay(charges, -1)
		r.onRollBack(func() { r.ledger.pay(charges, 1) })
	}
	sub := r.subproblemBeside(batches, nodes)
	if len(sub.batches) < len(batches) {
		return nil
	}
	fleet := r.fleetOf(sub, batches, nodes, &q)
	places, layout := packer.Rearrange(&sub.problem, fleet), Layout{}
	for _, b := range sub.batches {
		for _, p := range b.pods {
			if place := places[0]; place.Bought {
				layout[placementOf(p.pod)] = Destination{Move: place.Move, New: place.Node}
			} else if nodes[place.Node] != p.pod.Node {
				layout[placementOf(p.pod)] = Destination{Node: nodes[place.Node].Name}
			}
			places = places[1:]
		}
	}
	return layout
}

// subproblemBeside makes one subproblem of all the batches, each in the heaviest pools that hold it.
func (r *run) subproblemBeside(tied []*tiedBatch, nodes []*snapshot.Node) *subproblem {
	batches := make([]*podBatch, len(tied))
	for i, b := range tied {
		batches[i], b.allowedInStage = &b.podBatch,
			r.snap.OfferingSet(func(*snapshot.NodeTemplate) bitset.Set { return nil })
	}
	for _, weight := range r.weights() {
		r.stagesOf(batches, weight)
	}
	var sizes []*snapshot.Size
	for _, n := range nodes {
		sizes = append(sizes, n.Sizes...)
	}
	offeringSets := lo.Uniq(lo.Map(batches, func(b *podBatch, _ int) *snapshot.OfferingSet { return b.allowedInStage }))
	return r.newSubproblem(batches, offeringClassesOf(r.snap, offeringSets), sizes...)
}

func (r *run) fleetOf(sub *subproblem, batches []*tiedBatch, nodes []*snapshot.Node, q *Rearrangement) *packer.Fleet {
	fleet := &packer.Fleet{Stepped: max(0, slices.Index(sub.dims, resources.Addresses)), Moves: q.Moves, Work: q.Work}
	numbers := map[string]int{}
	bases := make([]resources.Vector, len(nodes))
	for i, n := range nodes {
		node, target := r.infoOf(n), slices.Contains(q.Targets, n)
		owned := packer.Owned{Admits: make([]bool, len(batches)), Counts: make([]int, len(sub.counters))}
		for at, b := range batches {
			owned.Admits[at] = target && !node.Closed && r.Admits(node.Node, b.pods[0].offered(false)) &&
				sameDomains(b.wide, node.At, b.domainChoice.at)
		}
		for c, at := range sub.counters {
			owned.Counts[at] = int(r.Counts.Count(c, node.At))
		}
		numbers[n.Name], bases[i], fleet.Nodes = i, slices.Clone(n.Sizes[0].Base), append(fleet.Nodes, owned)
		bases[i].Add(node.Used, 1)
	}
	for at, b := range batches {
		for _, p := range b.pods {
			home := numbers[p.pod.Node.Name]
			resident := packer.Resident{Item: at, Home: home, Hint: packer.Place{Node: home}}
			if start, moves := q.Start.Of(p.pod); moves && start.Node == "" {
				resident.Hint = packer.Place{Node: start.New, Bought: true, Move: start.Move}
			} else if node, known := numbers[start.Node]; known {
				resident.Hint.Node = node
			}
			fleet.Pods, fleet.Nodes[home].Worth = append(fleet.Pods, resident), q.Worth(p.pod.Node)
			bases[home].Add(b.need, -1)
			for _, counter := range sub.problem.Items[at].Counted {
				fleet.Nodes[home].Counts[counter]--
			}
		}
	}
	for i, n := range nodes {
		size := snapshot.NewSize(n.Sizes[0].Total, bases[i])
		size.Slots, size.SlotsDim = n.Sizes[0].Slots, n.Sizes[0].SlotsDim
		if fleet.Nodes[i].Rooms = sub.roomsOf(nil, size); fleet.Nodes[i].Rooms == nil {
			fleet.Nodes[i].Rooms = []packer.Vec{{}}
		}
	}
	r.keepZones(fleet, batches, nodes)
	return fleet
}

// keepZones stops a layout from gathering in one zone the replicas of a budget that are in several. Where that would
// save money, the search over sets of nodes finds it.
func (r *run) keepZones(fleet *packer.Fleet, batches []*tiedBatch, nodes []*snapshot.Node) {
	rooms := map[int32]map[int]int{}
	for i, n := range nodes {
		zone := n.Location.Domains[topology.Zone]
		if rooms[zone] == nil {
			rooms[zone] = map[int]int{}
		}
		fleet.Nodes[i].ZoneRoom = rooms[zone]
	}
	for i, pod := range fleet.Pods {
		for _, c := range batches[pod.Item].pods[0].shape.Replicas {
			total := r.Counts.Total(c)
			if c.Key != topology.Zone || total < 2 || r.Counts.InOneDomain(c) {
				continue
			}
			for zone, room := range rooms {
				if _, known := room[c.ID]; !known {
					at := topology.Location{Domains: []int32{topology.Zone: zone}}
					room[c.ID] = int(total - 1 - r.Counts.Count(c, at))
				}
			}
			fleet.Pods[i].Budgets = append(fleet.Pods[i].Budgets, c.ID)
			fleet.Nodes[pod.Home].ZoneRoom[c.ID]++
		}
	}
}
