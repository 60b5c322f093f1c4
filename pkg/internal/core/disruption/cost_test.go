package disruption

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

func createdAgo(age time.Duration) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.CreationTimestamp = metav1.NewTime(now.Add(-age)) }
}

// tookPod records that a move brought the node its first pod.
func tookPod(ago time.Duration) nodeEdit {
	return func(n *corev1.Node, c *v1.NodeClaim) {
		pod := snapshot.Pod{Name: "default/on-" + n.Name + "-0"}
		c.Annotations[marks.Received] = marks.Arrivals{pod.NameHash(): now.Add(-ago).Unix()}.Encode()
	}
}

// churning is the memory of a cluster whose pods have often changed, and were lately at peak times their present size.
func churning(snap *snapshot.Snapshot, peak float64) Memory {
	present := churn{}.observe(snap, loadsOf(snap), false)[0]
	present.at = now.Add(-10 * time.Minute)
	changes := slices.Repeat(churn{present}, leastChanges+1)
	changes[0].lasting *= peak
	return Memory{Forecast: Forecast{churn: changes}}
}

func TestASavingMustOutlastWhatTheMoveCosts(t *testing.T) {
	// Beside a large node that is full, one that a fifth less would do for is little waste.
	full := []any{pool(), node("full", "c.32", protected), pods(31, "full"), pods(1, "full", "cpu=900m").App("x").
		With(func(p *corev1.Pod) { p.Name = "rest" })}
	aged := func(age time.Duration) fixture.PodBuilder { return pods(1, "a").With(createdAgo(age)) }
	kept, moved := "a: SmallSaving; full: DoNotDisrupt", "Underutilized a -> c.2; full: DoNotDisrupt"
	expectRounds(t, defaults, map[string]roundCase{
		"a pod that has just come may soon go": {[]any{full, node("a", "m.2"), aged(time.Minute)}, kept},
		"one that has stayed will stay":        {[]any{full, node("a", "m.2"), aged(20 * time.Hour)}, moved},
		"much waste does not wait":             {[]any{full, node("a", "c.16"), aged(time.Second)}, moved},

		"a pod is not moved twice in an hour": {
			[]any{full, node("a", "c.4", tookPod(time.Minute)), pods(1, "a")}, kept,
		},
		"but it is after that": {[]any{full, node("a", "c.4", tookPod(time.Hour)), pods(1, "a")}, moved},
		"or if the pool wastes much": {
			[]any{full, node("a", "c.16", tookPod(time.Minute)), pods(1, "a")}, moved,
		},
	})
}

func TestWherePodsChurnOnlyAFallInDemandMovesAPodAgain(t *testing.T) {
	snap := build(pool(), node("a", "c.16", tookPod(time.Minute)), pods(1, "a"))
	for peak, want := range map[float64]string{1.2: "a: SmallSaving", 2: "Underutilized a -> c.2"} {
		if got := strings.Join(summary(Decide(snap, defaults, churning(snap, peak))), "; "); got != want {
			t.Errorf("after a peak of %g times the demand: got %q, want %q", peak, got, want)
		}
	}
}

func TestAnEvictionCostsMoreAfterManyAndLessWhileDemandFalls(t *testing.T) {
	hurdle := func(moved int, d demand) float64 {
		tookPods := func(_ *corev1.Node, c *v1.NodeClaim) {
			arrivals := marks.Arrivals{}
			for i := range moved {
				arrivals[(&snapshot.Pod{Name: fmt.Sprint("default/on-b-", i)}).NameHash()] = now.Unix()
			}
			c.Annotations[marks.Received] = arrivals.Encode()
		}
		snap := build(pool(), node("a", "c.2"), pods(1, "a"), node("b", "c.32", tookPods), pods(30, "b"))
		return newCosts(snap, loadsOf(snap), 0, NewGuard(snap).successors, d).hurdle(snap.Node("a"))
	}
	steady := demand{churns: true}
	usual := hurdle(0, steady)
	for name, tc := range map[string]struct{ got, times float64 }{
		"after a few":          {hurdle(5, steady), 1},
		"after twice as many":  {hurdle(10, steady), 2},
		"after very many":      {hurdle(30, steady), 4},
		"if demand has shrunk": {hurdle(30, demand{churns: true, shrunk: true}), 2},
		"while it falls":       {hurdle(15, demand{churns: true, trend: -3}), 0.5},
		"while it rises":       {hurdle(0, demand{churns: true, trend: 3}), 2},
	} {
		if times := tc.got / usual; math.Abs(times/tc.times-1) > 0.05 {
			t.Errorf("%s: the hurdle is %.2f times the usual, want about %g", name, times, tc.times)
		}
	}
}

func TestAClusterChurnsByWhatBerthDidNotDo(t *testing.T) {
	job := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }
	same := func(*corev1.Pod) {}
	for name, tc := range map[string]struct {
		newest        func(*corev1.Pod)
		growth        int
		moving, churn bool
	}{
		"pods are replaced":          {same, 0, false, true},
		"perhaps by a move":          {same, 0, true, false},
		"jobs start beside a move":   {job, 0, true, true},
		"demand grows beside a move": {same, 1, true, true},
	} {
		var c churn
		for i := range leastChanges + 1 {
			age := time.Duration(leastChanges-i) * time.Minute
			snap := build(pool(), node("a", "c.32"), pods(10+i*tc.growth, "a"),
				fixture.Pod("new").On("a").With(createdAgo(age)).With(tc.newest))
			snap.Now = now.Add(-age)
			c = c.observe(snap, loadsOf(snap), tc.moving)
		}
		if got := c.demand(now); got.churns != tc.churn || got.trend > 0 != (tc.growth > 0) {
			t.Errorf("%s: demand is %+v", name, got)
		}
	}
}

func TestMovedPodsGoToAvoidedNodesLast(t *testing.T) {
	snap := build(pool(), node("a", "c.8"), pods(1, "a"), node("b", "c.8"), pods(3, "b").With(doNotDisrupt),
		node("c", "c.8"), pods(3, "c").With(doNotDisrupt))
	for avoided, want := range map[string]string{"b": "c", "c": "b"} {
		memory := churning(snap, 1)
		memory.Forecast.Avoid = map[string]int{avoided: 1}
		moves := Decide(snap, defaults, memory).Moves
		if len(moves) != 1 || moves[0].Existing[0].Node.Name != want {
			t.Errorf("with %s avoided the moves are %+v, want one to %s", avoided, moves, want)
		}
	}
}

func TestAnEmptyNodeGoesAtOnceOnlyIfItWasAvoided(t *testing.T) {
	move := Decide(build(pool(), node("a", "c.2")), defaults, Memory{}).Moves[0]
	if move.Confirmed(Forecast{}, true) || !move.Confirmed(Forecast{Avoid: map[string]int{"a": 1}}, true) {
		t.Error("it must wait for a second round unless the first had it avoided")
	}
}

func TestNewPodsAreTurnedAwayFromTheNodesWithLeastOnThem(t *testing.T) {
	apart := func(p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway,
		}}
	}
	busy := func(name string, count int, edits ...nodeEdit) []any {
		return []any{node(name, "c.8", edits...), pods(count, name).With(doNotDisrupt)}
	}
	// The fixture's GPU type has the cheapest CPUs, beside which a full node would look like waste.
	withoutGPUs := fixture.Catalog()
	withoutGPUs.InstanceTypes = lo.DropRight(withoutGPUs.InstanceTypes, 1)
	others := []any{busy("b", 7), busy("c", 7), busy("d", 7), busy("e", 7)}
	for name, tc := range map[string]roundCase{
		"as many as the others could empty": {[]any{pool(), busy("a", 1), others}, "[a:3 b:2 c:1]"},
		"two always stay open":              {[]any{pool(), busy("a", 1), busy("b", 2), busy("c", 3)}, "[a:3]"},
		"and one in each zone":              {[]any{pool(), busy("a", 1, inZone("zone-b")), others}, "[b:3 c:2 d:1]"},
		"not one that must stay":            {[]any{pool(), busy("a", 1, protected), others}, "[b:3 c:2 d:1]"},
		"nor one that keeps replicas apart": {
			[]any{pool(), node("a", "c.8"), pods(1, "a").With(doNotDisrupt).With(apart), others}, "[b:3 c:2 d:1]"},
		"none if no node is ever removed": {[]any{pool(policy("", v1.Never)), busy("a", 1), others}, "[]"},
		"or under a budget of none":       {[]any{pool(budget("0")), busy("a", 1), others}, "[]"},
		"or while disruption is paused":   {[]any{pool(), pausedEverywhere(), busy("a", 1), others}, "[]"},
	} {
		snap := build(append(tc.cluster, withoutGPUs)...)
		if quiet := Decide(snap, defaults, Memory{}).Forecast; len(quiet.Avoid) > 0 {
			t.Errorf("%s: %v are avoided in a cluster that does not change", name, quiet.Avoid)
		}
		forecast := Decide(snap, defaults, churning(snap, 1)).Forecast
		tainted := lo.MapKeys(NextBatch(snap, nil, forecast, true, nil).Avoid, func(_ int, n *snapshot.Node) string {
			return n.Name
		})
		if got := strings.TrimPrefix(fmt.Sprint(tainted), "map"); got != tc.want {
			t.Errorf("%s: %s are avoided, want %s", name, got, tc.want)
		}
		if unsteered := NextBatch(snap, nil, forecast, false, nil).Avoid; len(unsteered) > 0 {
			t.Errorf("%s: %d nodes are avoided without steering", name, len(unsteered))
		}
	}
}

func TestAmongJobsTheNewestNodeIsAvoidedMostHoweverFull(t *testing.T) {
	for restarts, want := range map[corev1.RestartPolicy]string{
		corev1.RestartPolicyNever: "new", corev1.RestartPolicyAlways: "old",
	} {
		cluster := []any{pool()}
		for i, name := range []string{"old", "second", "third", "new"} {
			joined := func(n *corev1.Node, _ *v1.NodeClaim) {
				n.CreationTimestamp.Time = now.Add(time.Duration(i-4) * time.Hour)
			}
			cluster = append(cluster, node(name, "c.8", joined),
				pods(2*i+1, name).With(doNotDisrupt).With(func(p *corev1.Pod) { p.Spec.RestartPolicy = restarts }))
		}
		snap := build(cluster...)
		if avoid := Decide(snap, defaults, churning(snap, 1)).Forecast.Avoid; avoid[want] != topGrade {
			t.Errorf("with restartPolicy %s the grades are %v, want the highest for %s", restarts, avoid, want)
		}
	}
}

func TestScaleDownsTakeThePodsOfAvoidedNodesFirst(t *testing.T) {
	replica := func(on string) fixture.PodBuilder { return pods(1, on).With(inReplicaSet) }
	costing := func(cost, berths string) []any {
		return []any{pool(), node("a", "c.2"), node("b", "c.2"), node("c", "c.2"), replica("b"), replica("c"),
			replica("a").With(func(p *corev1.Pod) {
				p.Annotations = map[string]string{corev1.PodDeletionCost: cost, marks.DeletionCost: berths}
			})}
	}
	three := []any{pool(), node("b", "c.2"), node("c", "c.2"), replica("a"), replica("b")}
	for name, tc := range map[string]struct {
		cluster []any
		want    []string
	}{
		"two nodes are left":                 {[]any{three, node("a", "c.2"), replica("c")}, []string{"-2"}},
		"berth's own cost follows the grade": {costing("-1", "-1"), []string{"-2"}},
		"a user's is left alone":             {costing("7", ""), nil},
		"also if it came after berth's":      {costing("7", "-1"), nil},
		"one node would be left":             {[]any{three, node("a", "c.2")}, nil},
		"its only second zone goes":          {[]any{three, node("a", "c.2", inZone("zone-b")), replica("c")}, nil},
	} {
		costs := DeletionCosts(build(tc.cluster...), Forecast{Avoid: map[string]int{"a": 2}})
		if got := lo.Values(costs); !slices.Equal(got, tc.want) {
			t.Errorf("%s: the deletion costs are %v, want %v", name, got, tc.want)
		}
	}
}
