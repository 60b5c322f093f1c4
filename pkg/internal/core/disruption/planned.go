package disruption

import (
	"slices"
	"time"

	"github.com/samber/lo"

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
	planned, others := lo.FilterReject(candidates, func(n *snapshot.Node, _ int) bool {
		return !p.memory.Outlook.Going.Has(n.Name) && asPlanned(n, p.Now)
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

// asPlanned reports whether a node is new, and runs every pod that it was launched for. Without a clock none is new.
func asPlanned(n *snapshot.Node, now time.Time) bool {
	if n.Claim == nil || now.IsZero() || now.Sub(n.Claim.CreationTimestamp.Time) >= plannedLately {
		return false
	}
	intent, _ := marks.IntentOf(n.Claim.Annotations)
	if len(intent.Pods) == 0 {
		return false
	}
	for _, pod := range n.Pods {
		if pod.Movable() {
			intent.Pods[pod.Key()]--
		}
	}
	return slices.Max(lo.Values(intent.Pods)) <= 0
}
