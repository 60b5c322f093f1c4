package disruption

import (
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// plannedLately is how long the plan that launched a node is trusted.
const plannedLately = time.Hour

// trustPlans keeps the nodes that are as they were planned, unless planning them all again would save the least share
// of their price. A second look at a few nodes of a large plan can always find a little, which is no reason to evict
// pods that have only just started. It returns the other candidates.
func (p *pass) trustPlans(candidates, targets []*snapshot.Node) []*snapshot.Node {
	intact := asPlanned(p.Nodes, p.Now)
	planned, others := lo.FilterReject(candidates, func(n *snapshot.Node, _ int) bool {
		return !p.memory.Outlook.Going.Has(n.Name) && intact.Has(n)
	})
	if len(planned) == 0 {
		return candidates
	}
	again := p.session.Try(solver.Move{Remove: planned, Targets: targets, Launch: true, Quick: true})
	p.session.Undo()
	if len(again.Unplaced) > 0 || again.Cost() < (1-p.options.MinSaving)*priceOf(planned) {
		return candidates
	}
	for _, n := range planned {
		p.keep(n, because(KeptSmallSaving, "it runs the pods that it was launched for within the hour, and planning all such nodes again would save under %g%%",
			100*p.options.MinSaving))
	}
	return others
}

// newIntent returns the pods, by key, that a new node was launched for. Without a clock no node is new.
func newIntent(n *snapshot.Node, now time.Time) map[string]int {
	if n.Claim == nil || now.IsZero() || now.Sub(n.Claim.CreationTimestamp.Time) >= plannedLately {
		return nil
	}
	intent, _ := marks.IntentOf(n.Claim.Annotations)
	return intent.Pods
}

// asPlanned returns the new nodes that run every pod that they were launched for. A node that turned out a little
// smaller than expected may lack pods for which it has no room, if those run on another new node.
func asPlanned(nodes []*snapshot.Node, now time.Time) sets.Set[*snapshot.Node] {
	missing, twins := map[*snapshot.Node]map[string]int{}, map[string]*snapshot.Pod{}
	for _, n := range nodes {
		if pods := newIntent(n, now); len(pods) > 0 {
			missing[n] = pods
			for _, pod := range n.Pods {
				if pod.Movable() {
					pods[pod.Key()]--
					twins[pod.Key()] = pod
				}
			}
		}
	}
	planned := sets.KeySet(missing)
	for n, pods := range missing {
		for key, count := range pods {
			if twin := twins[key]; count > 0 && (twin == nil || n.Sizes[0].Holds(twin.Requests)) {
				planned.Delete(n)
			}
		}
	}
	return planned
}
