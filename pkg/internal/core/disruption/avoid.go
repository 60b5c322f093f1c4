package disruption

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const (
	// leastOpen is how many of a pool's nodes are never avoided, so that the scheduler can still spread replicas.
	leastOpen = 2
	// avoidedAhead is the share of a pool that is avoided beyond what its spare room could hold. Those nodes go next
	// if demand falls, so they should not be the ones that take moved pods.
	avoidedAhead = 0.25
	// gradeShare is how much of each grade's nodes, by price, are also of the next.
	gradeShare = 0.45
	topGrade   = len(marks.AvoidTaints)
	// jobWeight is how much a job counts towards a node's use, since it will end.
	jobWeight = 0.15
	// leastLasting is the share of a node's price that pods other than jobs must use, for it to outlast its jobs.
	leastLasting = 0.6
	// stillAvoided lowers a node's rank for each grade that it has already, so that the choice does not flicker.
	stillAvoided = 0.65
)

// avoidEmptiest has new pods keep off some nodes of a cluster that churns. The scheduler prefers the emptiest node,
// which spreads spare room over all of them. Turned away from the least useful, it fills the others, and these empty as
// pods end. They are graded, or a pod that found no other room would take the one that is nearest to empty.
func (p *pass) avoidEmptiest() {
	if !p.costs.churns {
		return
	}
	spare := func(n *snapshot.Node) float64 { return n.Bill() * (1 - n.Fullness()) }
	avoid := p.round.Forecast.Avoid
	for _, pool := range p.Pools {
		nodes := lo.Filter(pool.Nodes, func(n *snapshot.Node, _ int) bool { return open(n) && !p.decided.Has(n) })
		p.sortToAvoid(nodes)
		replicas := slices.ContainsFunc(nodes, func(n *snapshot.Node) bool {
			return slices.ContainsFunc(n.Pods(), func(pod *snapshot.Pod) bool {
				return !pod.Daemon && !eviction.RunsToCompletion(pod.Object)
			})
		})
		room, taken, left := lo.SumBy(nodes, spare)+avoidedAhead*billOf(nodes), 0.0, len(nodes)
		inZone := lo.CountValuesBy(nodes, func(n *snapshot.Node) string { return n.Zone })
		for _, n := range nodes {
			spreads := left > leastOpen && inZone[n.Zone] > 1
			if taken < room && (spreads || !replicas && left > 1) && p.mayEmpty(n) {
				for part := room; taken < part && avoid[n.Name] < topGrade; part *= gradeShare {
					avoid[n.Name]++
				}
				taken, left = taken+n.Bill(), left-1
				inZone[n.Zone]--
			}
		}
	}
}

// sortToAvoid puts first the nodes that new pods should avoid most. Among nodes that mostly run jobs those are the
// newest: their use swings by the minute, and only an order that holds lets the last job of a node end.
func (p *pass) sortToAvoid(nodes []*snapshot.Node) {
	ofJobs := lo.MeanBy(nodes, func(n *snapshot.Node) float64 { return p.costs.load(n).jobShare() }) > 0.5
	slices.SortStableFunc(nodes, func(a, b *snapshot.Node) int {
		if ofJobs {
			return b.Object.CreationTimestamp.Compare(a.Object.CreationTimestamp.Time)
		}
		return cmp.Compare(p.usefulness(a), p.usefulness(b))
	})
}

// usefulness ranks nodes by how much they deserve new pods. Large nodes leave the least room unused, but being well
// filled with pods that last counts for much more.
func (p *pass) usefulness(n *snapshot.Node) float64 {
	if p.round.Forecast.Going.Has(n.Name) {
		return 0
	}
	filled := p.efficiency(n) * (1 - (1-jobWeight)*p.costs.load(n).jobShare())
	return n.Bill() * filled * filled * filled * math.Pow(stillAvoided, float64(p.memory.Forecast.Avoid[n.Name]))
}

// goesAfterItsJobs reports whether a node is kept by jobs, in a cluster that churns, and would be mostly waste without
// them. Pods that were sent there would soon have to move again.
func (p *pass) goesAfterItsJobs(n *snapshot.Node) bool {
	if n.Pool == nil || !p.costs.churns || p.round.Kept[n.Name].Reason != KeptWorkWouldBeLost {
		return false
	}
	jobs := p.costs.load(n).jobShare()
	return jobs > 0 && p.efficiency(n)*(1-jobs) < leastLasting
}

// mayEmpty reports whether a node would be removed once its pods had gone, and whether they would not miss it.
func (p *pass) mayEmpty(n *snapshot.Node) bool {
	if n.NodeClaim == nil || n.Object.Annotations[v1.AnnotationDoNotDisrupt] == "true" {
		return false
	}
	_, ever := WindowLeft(n.NodeClaim, n.Pool.Object, p.Now)
	lasting := slices.Contains([]string{KeptPaused, KeptLocalVolume, KeptAdopted}, p.round.Kept[n.Name].Reason)
	return ever && !lasting && p.budgets.permits(n, Empty) &&
		(p.Settings.Preferences == snapshot.Ignore || !slices.ContainsFunc(n.Pods(), prefersOwnNode))
}

// prefersOwnNode reports whether a pod would rather not share a node with its siblings. The scheduler gives a taint
// more weight than that, so a rollout would gather them on the nodes that are not avoided.
func prefersOwnNode(pod *snapshot.Pod) bool {
	spec := &pod.Object.Spec
	apart := lo.FromPtr(lo.FromPtr(spec.Affinity).PodAntiAffinity).PreferredDuringSchedulingIgnoredDuringExecution
	return pod.Movable() && (slices.ContainsFunc(apart, func(term corev1.WeightedPodAffinityTerm) bool {
		return term.PodAffinityTerm.TopologyKey == corev1.LabelHostname
	}) || slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == corev1.LabelHostname && c.WhenUnsatisfiable == corev1.ScheduleAnyway
	}))
}
