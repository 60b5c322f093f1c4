package snapshot

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// countReplicas gives counters to each PodDisruptionBudget that covers a pod to be placed, and enters its pods in them.
func (p *podSet) countReplicas() {
	if len(p.Budgets) == 0 {
		return
	}
	namespaces := sets.New(lo.Map(p.placeable, func(pod *Pod, _ int) string { return pod.Object.Namespace })...)
	budgets := eviction.NewBudgets(lo.Filter(p.Budgets, func(pdb *policyv1.PodDisruptionBudget, _ int) bool {
		return namespaces.Has(pdb.Namespace)
	}))
	counters := map[*policyv1.PodDisruptionBudget][]*topology.Counter{}
	countersOf := func(pod *corev1.Pod) (all []*topology.Counter) {
		for _, pdb := range budgets.Covering(pod) {
			if name := "PodDisruptionBudget " + pdb.Namespace + "/" + pdb.Name; counters[pdb] == nil {
				for _, key := range []int{topology.Host, topology.Zone} {
					counters[pdb] = append(counters[pdb], p.Topology.Group(name, key, plan.Topology, name))
				}
			}
			all = append(all, counters[pdb]...)
		}
		return all
	}
	ofClass := map[*podClass][]*topology.Counter{}
	countersInClass := func(c *podClass, pod *corev1.Pod) []*topology.Counter {
		found, known := ofClass[c]
		if !known {
			if found = countersOf(pod); c != nil && !c.numbered {
				ofClass[c] = found
			}
		}
		return found
	}
	for _, pod := range p.placeable {
		if !pod.Virtual() {
			pod.replicas = countersInClass(pod.class, pod.Object)
		}
	}
	if budgets = eviction.NewBudgets(lo.Keys(counters)); len(budgets) == 0 {
		return
	}
	byPlace := lo.Map(p.classes, func(c *podClass, _ int) []*topology.Counter { return countersInClass(c, c.sample) })
	for _, node := range p.Nodes {
		node.Member = slices.Clip(node.Member) // it may be a topology class's
		for _, r := range node.residents {
			switch c := r.class; {
			case c.daemon || c.sample.DeletionTimestamp != nil:
			case c.numbered:
				node.Member = append(node.Member, countersOf(r.object)...)
			default:
				node.Member = append(node.Member, byPlace[c.place]...)
			}
		}
		for _, pod := range node.nominated {
			node.Member = append(node.Member, countersOf(pod.Object)...)
		}
	}
}
