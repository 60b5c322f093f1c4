// Package caps keeps plans and moves within the bounds on the whole cluster's nodes and cost.
package caps

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// Caps bound all the pools together. Zero sets no bound. Like a pool's limits, they leave out the nodes that are
// leaving, and remove none.
type Caps struct {
	Nodes      int
	HourlyCost float64
}

// Apply takes out of a plan the nodes that would pass a cap, keeping those with the pods of highest priority.
// A node is charged the dearest offering that it allows.
func (c Caps) Apply(snap *snapshot.Snapshot, result *solver.Result) {
	if c == (Caps{}) || len(result.New) == 0 {
		return
	}
	used := Used(snap)
	slices.SortStableFunc(result.New, func(a, b *solver.NewNode) int { return cmp.Compare(priority(b), priority(a)) })

	// A gang that loses one node loses them all, which frees room for others.
	refused, broken := map[*solver.NewNode]solver.Unplaced{}, map[*snapshot.Gang]solver.Unplaced{}
	for settled := false; !settled; {
		before := len(broken)
		c.refuse(result.New, used, refused, broken)
		settled = len(broken) == before
	}
	result.New = slices.DeleteFunc(result.New, func(node *solver.NewNode) bool {
		why, ok := refused[node]
		for _, pod := range node.Pods {
			if why.Pod = pod; ok {
				result.Unplaced = append(result.Unplaced, why)
			}
		}
		return ok
	})
}

// Used is what the cluster takes of the caps.
func Used(snap *snapshot.Snapshot) (used Caps) {
	for _, node := range snap.Nodes {
		if (node.Pool != nil || node.Claim != nil) && !node.Leaving {
			used.Nodes, used.HourlyCost = used.Nodes+1, used.HourlyCost+node.Price
		}
	}
	return used
}

// Replace adds to used what replacing some nodes adds, or returns the flag of the cap that this would pass.
// A cap does not stop a replacement that adds nothing to what it counts.
func (c Caps) Replace(used *Caps, old []*snapshot.Node, replacements []*solver.NewNode) (passed string) {
	var planned, worst float64
	for _, node := range replacements {
		planned, worst = planned+node.Price, worst+node.WorstPrice
	}
	price := lo.SumBy(old, func(node *snapshot.Node) float64 { return node.Price })
	next := Caps{used.Nodes + max(0, len(replacements)-len(old)), used.HourlyCost + max(0, worst-price)}
	if len(replacements) <= len(old) {
		c.Nodes = 0
	}
	if planned <= price {
		c.HourlyCost = 0
	}
	if passed = c.passedBy(next).Subject; passed == "" {
		*used = next
	}
	return passed
}

func (c Caps) refuse(nodes []*solver.NewNode, used Caps, refused map[*solver.NewNode]solver.Unplaced, broken map[*snapshot.Gang]solver.Unplaced) {
	clear(refused)
	for _, node := range nodes {
		next := Caps{used.Nodes + 1, used.HourlyCost + node.WorstPrice}
		why := c.passedBy(next)
		for _, pod := range node.Pods {
			why = cmp.Or(why, broken[pod.Gang])
		}
		if why.Reason == "" {
			used = next
			continue
		}
		refused[node] = why
		for _, pod := range node.Pods {
			if pod.Gang != nil {
				broken[pod.Gang] = why
			}
		}
	}
}

func (c Caps) passedBy(used Caps) solver.Unplaced {
	switch {
	case c.Nodes > 0 && used.Nodes > c.Nodes:
		return solver.Unplaced{Reason: plan.LimitExceeded, Subject: "--max-nodes",
			Message: fmt.Sprintf("its node would pass the cluster's cap of %d nodes (--max-nodes)", c.Nodes)}
	case c.HourlyCost > 0 && used.HourlyCost > c.HourlyCost:
		return solver.Unplaced{Reason: plan.LimitExceeded, Subject: "--max-hourly-cost",
			Message: fmt.Sprintf("its node would pass the cluster's cap of $%g an hour (--max-hourly-cost)", c.HourlyCost)}
	}
	return solver.Unplaced{}
}

func priority(node *solver.NewNode) int32 {
	highest := int32(math.MinInt32)
	for _, pod := range node.Pods {
		highest = max(highest, corev1helpers.PodPriority(pod.Object))
	}
	return highest
}
