package disruption

import (
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/fit"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// windDown turns new pods away from the outdated nodes that hold work which must finish. At first they are only
// avoided, so their room is used before a node is bought. One that nothing but newer work keeps is closed, or a stream
// of jobs would keep it for ever. It opens again for a pod that can have no other node.
func (p *pass) windDown(outdated []*snapshot.Node) {
	closed := func(n *snapshot.Node) bool { return eviction.HasTaint(n.Object, marks.WindingDownTaint) }
	nodes := lo.Filter(outdated, func(n *snapshot.Node, _ int) bool {
		return serving(n) && !p.decided.Has(n) && p.budgets.permits(n, Drifted) && !p.guard.has(n, localData) &&
			!p.guard.has(n, nodeAnnotation)
	})
	first, rest := lo.FilterReject(nodes, func(n *snapshot.Node, _ int) bool { return closed(n) })
	inPool := map[*snapshot.Pool]int{}
	for _, n := range slices.Concat(first, rest) {
		why, verdict := p.round.Outdated[n], p.round.Kept[n.Name]
		work := lo.Filter(n.Pods(), func(pod *snapshot.Pod, _ int) bool {
			return p.guard.checkPod(pod, podAnnotation).keeps() || p.guard.checkPod(pod, runningJob).keeps()
		})
		// The budget is waited for behind closed doors, or the next job would come first.
		if len(work) == 0 && (!closed(n) || verdict.Reason != KeptBudget) {
			continue
		}
		p.round.Forecast.Avoid[n.Name] = topGrade
		onlyNewWork := why.Reason != Drifted || lo.EveryBy(work, func(pod *snapshot.Pod) bool {
			return pod.Object.CreationTimestamp.After(why.Since)
		})
		state := "new pods go elsewhere if they can"
		if (closed(n) || onlyNewWork) && inPool[n.Pool] < p.budgets.limitAt(n.Pool, Drifted, p.Now) && !p.needed(n) {
			inPool[n.Pool]++
			p.round.Forecast.Closed.Insert(n.Name)
			state = "it takes no new pods"
		}
		verdict.Message += "; " + why.Message + ", so " + state + ", and it goes when that work ends"
		if len(work) > 0 && verdict.keeps() {
			p.keep(n, verdict)
		}
	}
}

// needed reports whether a node has room for a pod that gets no other.
func (p *pass) needed(n *snapshot.Node) bool {
	waits := func(u solver.Unplaced) bool { return u.Pod.Shape != nil && p.session.Fits(n, withoutWindDown(u.Pod)) }
	// Once the node is open, such a pod is planned for it.
	return p.session.Gained(n) || slices.ContainsFunc(p.round.base.Unplaced, waits)
}

func withoutWindDown(pod *snapshot.Pod) fit.Pod {
	return fit.Required(pod).Tolerating(marks.WindingDownTaint)
}
