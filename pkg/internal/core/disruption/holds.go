package disruption

import (
	"slices"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// Hold is something that keeps a node from being consolidated until a person changes it.
type Hold struct {
	// Reason is that of the verdict, and Object what the person would change.
	Reason, Object string
}

// Holds lists all of a node's. A verdict gives only the first, and also names what passes by itself.
func (g *Guard) Holds(n *snapshot.Node) (holds []Hold) {
	add := func(verdict Verdict, object string) {
		if verdict.keeps() {
			holds = append(holds, Hold{verdict.Reason, object})
		}
	}
	add(g.check(n, nodeAnnotation), "Node "+n.Name)
	if len(n.LocalVolumes) > 0 {
		add(g.check(n, localData), "Node "+n.Name)
	}
	for _, pod := range n.Pods() {
		add(g.checkPod(pod, podAnnotation), pod.Workload())
		if !eviction.RunsToCompletion(pod.Object) {
			add(g.checkPod(pod, lostWork), pod.Workload())
		}
		if _, passing := g.pdbs().Refusal(pod.Object); !passing {
			for _, pdb := range g.pdbs().Covering(pod.Object) {
				add(g.checkPod(pod, podBudget), pdb.Namespace+"/"+pdb.Name)
			}
		}
	}
	if n.Pool != nil {
		add(poolPolicy(n.Pool, !n.HasWorkload()), "NodePool "+n.Pool.Name)
		always := slices.DeleteFunc(slices.Clone(n.Pool.Object.Spec.Disruption.Budgets), func(b v1.Budget) bool {
			return b.Schedule != nil
		})
		if limit(always, lo.Ternary(n.HasWorkload(), Underutilized, Empty), len(n.Pool.Nodes), g.snap.Now) == 0 {
			add(Verdict{Reason: KeptBudget}, "NodePool "+n.Pool.Name)
		}
	}
	return lo.Uniq(holds)
}
