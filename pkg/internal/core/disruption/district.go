package disruption

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// district is candidates that are rearranged together, and the layout that the last round left for them.
type district struct {
	nodes []*snapshot.Node
	last  course
}

// districts keeps together the candidates that are on a course, and then cuts up the others, the least efficient first.
func (p *pass) districts(candidates []*snapshot.Node) []district {
	var districts, fresh []district
	for _, c := range p.memory.Outlook.courses {
		d := district{last: c}
		d.nodes, candidates = lo.FilterReject(candidates, func(n *snapshot.Node, _ int) bool { return c.nodes.Has(n.Name) })
		if len(d.nodes) > 0 {
			districts = append(districts, d)
		} else if p.round.Outlook.Going.HasAny(c.nodes.UnsortedList()...) {
			p.round.Outlook.courses = append(p.round.Outlook.courses, c) // other moves have used up its budgets
		}
	}
	if last := len(districts) - 1; last >= 0 && len(districts[last].nodes)+len(candidates) <= largestDistrict {
		districts[last].nodes, candidates = append(districts[last].nodes, candidates...), nil
	}
	candidates = slices.SortedStableFunc(slices.Values(candidates), byPoolAndZone)
	for _, nodes := range evenParts(candidates, largestDistrict) {
		fresh = append(fresh, district{nodes: nodes})
	}
	efficiency := func(d district) float64 { return lo.MeanBy(d.nodes, p.efficiency) }
	slices.SortStableFunc(fresh, func(a, b district) int { return cmp.Compare(efficiency(a), efficiency(b)) })
	districts = append(districts, fresh...)
	for _, d := range districts {
		slices.SortStableFunc(d.nodes, p.worstFirst)
	}
	return districts
}

func byPoolAndZone(a, b *snapshot.Node) int {
	return cmp.Or(strings.Compare(a.Pool.Name, b.Pool.Name), strings.Compare(a.Zone, b.Zone))
}

// evenParts cuts nodes into the fewest runs of at most so many.
func evenParts(nodes []*snapshot.Node, most int) [][]*snapshot.Node {
	parts := make([][]*snapshot.Node, (len(nodes)+most-1)/most)
	for i := range parts {
		parts[i] = slices.Clone(nodes[i*len(nodes)/len(parts) : (i+1)*len(nodes)/len(parts)])
	}
	return parts
}

// targets picks the nodes that may take the district's pods: its own, those that its course counts on, and some that are free.
func (d *district) targets(all []*snapshot.Node, free func(*snapshot.Node) bool) []*snapshot.Node {
	own, outside := sets.New(d.nodes...), 0
	return lo.Filter(all, func(n *snapshot.Node, _ int) bool {
		if own.Has(n) || d.last.nodes.Has(n.Name) {
			return true
		}
		if free(n) {
			outside++
		}
		return free(n) && outside <= mostOutside
	})
}
