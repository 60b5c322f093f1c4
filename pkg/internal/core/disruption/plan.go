package disruption

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// Plan returns the round, together with the plan for the pending pods that it rests on. SolveSeconds is not set.
func (r *Round) Plan() plan.Plan {
	whole := r.base.Plan()
	launched := map[string]int{}
	for _, node := range whole.Nodes {
		launched[node.NodePool]++
	}
	for _, move := range r.Moves {
		for _, n := range move.Sources {
			whole.Removed = append(whole.Removed, removed(n, move.Reason))
		}
		if len(move.New)+len(move.Existing) == 0 {
			if !move.Sources[0].Pool.Static {
				whole.SavingPerHour += move.Saving()
			}
			continue
		}
		part := move.result.Plan()
		for _, node := range part.Nodes {
			launched[node.NodePool]++
			node.Name = fmt.Sprintf("%s-%d", node.NodePool, launched[node.NodePool])
			whole.Nodes = append(whole.Nodes, node)
		}
		whole.Existing = withGains(whole.Existing, part.Existing)
		whole.CostPerHour += part.CostPerHour
		whole.LowerBoundPerHour += part.LowerBoundPerHour
		whole.SavingPerHour += move.Saving()
	}
	for _, due := range r.Due {
		whole.Removed = append(whole.Removed, removed(due.Node, due.Reason))
		if due.Reason == ScaledDown {
			whole.SavingPerHour += due.Node.Price
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Kept)) {
		whole.Kept = append(whole.Kept, plan.Kept{Name: name, Reason: r.Kept[name].Reason, Message: r.Kept[name].Message})
	}
	slices.SortFunc(whole.Removed, func(a, b plan.Removed) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(whole.Existing, func(a, b plan.Existing) int { return strings.Compare(a.Name, b.Name) })
	return whole
}

func removed(n *snapshot.Node, reason Reason) plan.Removed {
	entry := plan.Removed{
		Name: n.Name, InstanceType: n.InstanceType, Zone: n.Zone, CapacityType: n.CapacityType, PricePerHour: n.Price, Reason: string(reason),
	}
	if n.Pool != nil {
		entry.NodePool = n.Pool.Name
	}
	return entry
}

// withGains adds a later move's gains. Its usage already counts the earlier ones.
func withGains(all, later []plan.Existing) []plan.Existing {
	for _, gain := range later {
		i := slices.IndexFunc(all, func(e plan.Existing) bool { return e.Name == gain.Name })
		if i < 0 {
			all = append(all, gain)
			continue
		}
		gain.Pods = slices.Sorted(slices.Values(slices.Concat(all[i].Pods, gain.Pods)))
		all[i] = gain
	}
	return all
}
