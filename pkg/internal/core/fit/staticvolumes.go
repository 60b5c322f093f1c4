package fit

import (
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// stock tracks which of some AvailablePVs are free, so that no claim has to look through all volumes or all nodes.
// Volumes go by their position in AvailablePVs, and so a higher one is at least as large.
type stock struct {
	all freeVolumes
	// groups has the same volumes again, parted by the nodes that can reach them.
	groups []*freeVolumes
	// nodes are the existing nodes that reach some group or bring storage of their own, in order.
	nodes      []int
	byNode     map[int][]*freeVolumes
	byTemplate map[*snapshot.NodeTemplate][]groupInTemplate
	// bounds are kept apart by the number of volumes that a pod needs on one node.
	bounds map[int]*bounds
}

// freeVolumes are the positions, in order, of the volumes that no claim has taken.
type freeVolumes struct {
	reach     []requirements.Selector
	positions []int
}

func (f *freeVolumes) has(smallest int) bool { return lo.LastOr(f.positions, -1) >= smallest }

// groupInTemplate is a group, with the offerings of a template whose nodes could reach it.
type groupInTemplate struct {
	*freeVolumes
	offers bitset.Set
}

// stockedVolume is where one stock lists a volume. Claims with different selectors may compete for the same one.
type stockedVolume struct {
	stock    *stock
	group    *freeVolumes
	position int
}

// bounds holds, for each of a stock's nodes and each block of them, an upper bound on the size of claim that it can
// still serve, as a position. A search lowers the bounds that it meets, and a volume that is given back resets them.
type bounds struct{ nodes, blocks []int }

const nodesPerBlock = 32

// stockOf builds a stock on first use. Nil counts as empty.
func (c *Cluster) stockOf(available *volume.AvailablePVs) *stock {
	if s := c.stocks[available]; s != nil {
		return s
	}
	s := &stock{
		byNode: map[int][]*freeVolumes{}, byTemplate: map[*snapshot.NodeTemplate][]groupInTemplate{},
		bounds: map[int]*bounds{},
	}
	for _, group := range lo.FromPtr(available).Groups {
		free := &freeVolumes{reach: group.Reach}
		for _, position := range group.Volumes {
			pv := available.Volumes[position]
			if c.stocked[pv] = append(c.stocked[pv], stockedVolume{s, free, position}); !c.taken[pv] {
				free.positions = append(free.positions, position)
			}
		}
		for _, i := range c.snap.NodesMatching(group.Reach) {
			s.byNode[i] = append(s.byNode[i], free)
		}
		s.groups, s.all.positions = append(s.groups, free), append(s.all.positions, free.positions...)
	}
	slices.Sort(s.all.positions)
	s.nodes = lo.Union(lo.Keys(s.byNode), c.suppliers)
	slices.Sort(s.nodes)
	c.stocks[available] = s
	return s
}

func (c *Cluster) setTaken(pv *corev1.PersistentVolume, taken bool) {
	if c.taken[pv] == taken {
		return
	}
	c.taken[pv] = taken
	for _, v := range c.stocked[pv] {
		for _, free := range [...]*freeVolumes{v.group, &v.stock.all} {
			if at, _ := slices.BinarySearch(free.positions, v.position); taken {
				free.positions = slices.Delete(free.positions, at, at+1)
			} else {
				free.positions = slices.Insert(free.positions, at, v.position)
				clear(v.stock.bounds)
			}
		}
	}
}

// inTemplate returns the groups that some new node of a template would reach.
func (s *stock) inTemplate(template *snapshot.NodeTemplate) []groupInTemplate {
	if _, known := s.byTemplate[template]; !known {
		s.byTemplate[template] = lo.FilterMap(s.groups, func(group *freeVolumes, _ int) (groupInTemplate, bool) {
			offers := template.Match(template.Allowed, group.reach...)
			return groupInTemplate{group, offers}, !offers.Empty()
		})
	}
	return s.byTemplate[template]
}

// bindStatic takes the smallest free volume that suits the claim and that the node can reach, or returns nil.
func (c *Cluster) bindStatic(unbound *volume.UnboundPVC, n *Node, earlier []*Binding) *Binding {
	best, s := math.MaxInt, c.stockOf(unbound.Available)
	var reach []requirements.Selector
	consider := func(group *freeVolumes) {
		at, _ := slices.BinarySearch(group.positions, unbound.Smallest)
		for _, position := range group.positions[at:] {
			pv := unbound.Available.Volumes[position]
			if !slices.ContainsFunc(earlier, func(b *Binding) bool { return b.static == pv }) {
				if position < best {
					best, reach = position, group.reach
				}
				return
			}
		}
	}
	if n.Existing != nil {
		for _, group := range s.byNode[int(n.At.Domains[topology.Host])] {
			consider(group)
		}
	} else {
		for _, group := range s.inTemplate(n.Template) {
			if lo.EveryBy(n.Offers, group.offers.Has) {
				consider(group.freeVolumes)
			}
		}
	}
	if best == math.MaxInt {
		return nil
	}
	return &Binding{choice: unbound, static: unbound.Available.Volumes[best], Reach: reach}
}

// needsVolume is true of a claim that has no volume yet, and whose class makes none.
func (c *Cluster) needsVolume(unbound *volume.UnboundPVC) bool {
	return !unbound.Provisions && c.bindings[unbound.PVC] == nil
}

// NextWithVolumes returns the first of the Nodes, from a position on, that may have a volume for each of a pod's
// claims. If there is none, the position is past the end.
func (c *Cluster) NextWithVolumes(pod *snapshot.Pod, from int) int {
	for last := -1; last != from; {
		last = from
		for i, unbound := range pod.Volumes.Unbound {
			if c.needsVolume(unbound) {
				// The later claims are at least as large.
				count := lo.CountBy(pod.Volumes.Unbound[i:], func(other *volume.UnboundPVC) bool {
					return other.Available == unbound.Available && c.needsVolume(other)
				})
				from = c.nextWith(c.stockOf(unbound.Available), count, unbound.Smallest, from)
			}
		}
	}
	return from
}

// nextWith returns the first node, from a position on, that has count free volumes of position smallest or higher.
func (c *Cluster) nextWith(s *stock, count, smallest, from int) int {
	b := s.bounds[count]
	if b == nil {
		unknown := []int{math.MaxInt}
		b = &bounds{slices.Repeat(unknown, len(s.nodes)), slices.Repeat(unknown, len(s.nodes)/nodesPerBlock+1)}
		s.bounds[count] = b
	}
	for at, _ := slices.BinarySearch(s.nodes, from); at < len(s.nodes); at++ {
		block, node := at/nodesPerBlock, s.nodes[at]
		start, end := block*nodesPerBlock, min((block+1)*nodesPerBlock, len(s.nodes))
		if b.blocks[block] < smallest {
			at = end - 1
			continue
		}
		if b.nodes[at] >= smallest && len(c.Nodes[node].supplies()) == 0 {
			largest := slices.Repeat([]int{-1}, count)
			for _, group := range s.byNode[node] {
				largest = append(largest, group.positions[max(0, len(group.positions)-count):]...)
			}
			slices.Sort(largest)
			b.nodes[at] = largest[len(largest)-count]
			b.blocks[block] = slices.Max(b.nodes[start:end])
		}
		if b.nodes[at] >= smallest {
			return node
		}
	}
	return len(c.Nodes)
}

// NewNodeMayHaveVolumes is false if one of a pod's claims is sure to find no volume on any planned node.
func (c *Cluster) NewNodeMayHaveVolumes(pod Pod) bool {
	return lo.EveryBy(pod.Volumes.Unbound, func(unbound *volume.UnboundPVC) bool {
		return !c.needsVolume(unbound) ||
			slices.ContainsFunc(c.snap.Templates, func(template *snapshot.NodeTemplate) bool {
				return lo.HasKey(template.Pool.Supplies, unbound.Class) ||
					slices.ContainsFunc(c.stockOf(unbound.Available).inTemplate(template),
						func(group groupInTemplate) bool {
							return group.has(unbound.Smallest) &&
								(template.Pool.Static ||
									group.offers.Meets(c.Offerings(pod.Shape).ByTemplate[template.ID]))
						})
			})
	})
}

// OfferingsWithVolumes is what may be launched for a pod, less the places where one of its unbound claims could never
// have had a volume.
func (c *Cluster) OfferingsWithVolumes(pod *snapshot.Pod) *snapshot.OfferingSet {
	allowed := c.Offerings(pod.Shape.Hard)
	if len(pod.Volumes.Unbound) == 0 {
		return allowed
	}
	return c.snap.OfferingSet(func(template *snapshot.NodeTemplate) bitset.Set {
		offers := allowed.ByTemplate[template.ID]
		for _, unbound := range pod.Volumes.Unbound {
			if offers == nil || lo.HasKey(template.Pool.Supplies, unbound.Class) {
				continue
			}
			served := bitset.New(len(template.Offers))
			if unbound.Provisions {
				served.Merge(template.Match(offers, unbound.Provisioning...))
			}
			for _, group := range c.stockOf(unbound.Available).inTemplate(template) {
				served.Merge(group.offers)
			}
			offers = offers.And(served)
		}
		return offers
	})
}
