package disruption

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

func job(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }

func TestExpiryIsPlannedAhead(t *testing.T) {
	closedUntilTomorrow := func(p *v1.NodePool) { // it is open until 14:00, and again from 12:00
		p.Spec.Disruption.Budgets = []v1.Budget{{Nodes: "0", Schedule: new("0 14 * * *"), Duration: "22h"}}
	}
	for name, tc := range map[string]struct {
		pool  poolEdit
		nodes int
		left  time.Duration
		want  int
	}{
		"one node has time":              {budget("1"), 1, 2 * time.Hour, 0},
		"until an hour before":           {budget("1"), 1, time.Hour, 1},
		"twenty in a row need longer":    {budget("1"), 20, 5 * time.Hour, 20},
		"but not with a wider budget":    {budget("50%"), 20, 5 * time.Hour, 0},
		"none in the first half of life": {budget("1"), 200, 25 * time.Hour, 0},
		"the window is open a while yet": {closedUntilTomorrow, 3, 20 * time.Hour, 0},
		"a budget of none leaves it all": {budget("0"), 1, time.Minute, 0},
		"the last window is now": {func(p *v1.NodePool) {
			closedUntilTomorrow(p)
			p.Spec.Disruption.Budgets[0].Schedule = new("20 12 * * *")
		}, 3, 20 * time.Hour, 3},
	} {
		cluster := []any{pool(tc.pool, policy("", v1.Never))}
		for i := range tc.nodes {
			cluster = append(cluster, node(fmt.Sprint("n", i), "c.2", func(_ *corev1.Node, c *v1.NodeClaim) {
				c.Spec.ExpireAfter = v1.Duration(fmt.Sprintf("%.0fm", (24*time.Hour + tc.left).Minutes()))
			}))
		}
		if got := len(Decide(build(cluster...), defaults, Memory{}).Outdated); got != tc.want {
			t.Errorf("%s: %d nodes are to go now, want %d", name, got, tc.want)
		}
	}
}

func TestNothingIsForcedBeforeTheDeadline(t *testing.T) {
	soon := func(_ *corev1.Node, c *v1.NodeClaim) { c.Spec.ExpireAfter = "24h30m" }
	a := node("a", "c.2", soon, gracePeriod)
	expectRounds(t, defaults, map[string]roundCase{
		"replacement first": {[]any{pool(), a, pods(1, "a")}, "Expiring a -> c.2"},
		"do-not-disrupt":    {[]any{pool(), a, pods(1, "a").With(doNotDisrupt)}, "a: DoNotDisrupt"},
		"released data": {
			[]any{pool(says(marks.ReleaseLocalVolumes), policy("", v1.Never)), a, localVolume("a")}, "a: Policy"},
	})
}

func TestWindingDown(t *testing.T) {
	jobs := func(age time.Duration) fixture.PodBuilder { return pods(1, "a").With(job).With(createdAgo(age)) }
	closed := func(n *corev1.Node, _ *v1.NodeClaim) {
		n.Spec.Taints = []corev1.Taint{{Key: marks.WindingDownTaint, Effect: corev1.TaintEffectNoSchedule}}
	}
	a, full := node("a", "c.4", drifted), func(p *v1.NodePool) { p.Spec.Limits = fixture.Resources("nodes=1") }
	for name, tc := range map[string]roundCase{
		"work from before the drift": {[]any{pool(), a, jobs(2 * time.Hour)}, "[a: WindingDown] avoided"},
		"only newer work":            {[]any{pool(), a, jobs(time.Minute)}, "[a: WindingDown] closed"},
		"do-not-disrupt": {
			[]any{pool(), a, pods(1, "a").With(doNotDisrupt).With(createdAgo(time.Minute))},
			"[a: DoNotDisrupt] closed"},
		"a pod has no other node": {
			[]any{pool(full), node("a", "c.4", drifted, closed), jobs(time.Minute), fixture.Pod("late")},
			"[a: WindingDown] avoided"},
		"a budget of none":      {[]any{pool(budget("0")), a, jobs(time.Minute)}, "[a: WindingDown] open"},
		"a job that never ends": {[]any{pool(), a, jobs(25 * time.Hour)}, "[Drifted a -> c.2] open"},
	} {
		round, state := Decide(build(tc.cluster...), defaults, Memory{}), "open"
		if round.Forecast.Closed.Has("a") {
			state = "closed"
		} else if round.Forecast.Avoid["a"] > 0 {
			state = "avoided"
		}
		if got := fmt.Sprint(summary(round), " ", state); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestALonePodIsMovedOnlyForASavingWorthItsOutage(t *testing.T) {
	for instanceType, moves := range map[string]int{"m.2": 0, "c.16": 1} {
		lone := pods(1, "a").With(func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}
		})
		snap := fixture.Snapshot(func(in *snapshot.Input) {
			in.ForMoves = true
			in.Owners.StatefulSets = []*appsv1.StatefulSet{{
				ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "db"},
				Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(1))},
			}}
		}, pool(), node("a", instanceType), lone)
		if round := Decide(snap, defaults, Memory{}); len(round.Moves) != moves {
			t.Errorf("on a %s: %v", instanceType, summary(round))
		}
	}
}
