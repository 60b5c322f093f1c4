package disruption

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/instancetype"
	"github.com/berth-autoscaler/berth/pkg/internal/core/fixture"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// world is a cluster in which every plan comes true at once.
type world struct {
	snapshot.Input
	launched int
	moves    map[*corev1.Pod]int
}

// newWorld has apps of several sizes, none placed yet, and the real catalog. A third of the apps spread over zones.
func newWorld(seed uint64, pods int, volumes bool, limits ...v1.Requirement) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	parts := []any{instancetype.Embedded(), pool(budget("10%"), func(p *v1.NodePool) {
		p.Spec.Template.Spec.Requirements = append(limits,
			requirements.In(corev1.LabelArchStable, "amd64"), requirements.In(v1.LabelCapacityType, v1.CapacityTypeOnDemand),
			requirements.In(awsv1.LabelInstanceCategory, "c", "m", "r"), requirements.In(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b", "us-east-1c"))
	})}
	for app := 0; pods > 0; app++ {
		replicas, cpu := min(pods, 5*(1+random.IntN(6))), []int{100, 250, 500, 500, 1000, 2000}[random.IntN(6)]
		pods -= replicas
		for i := range replicas {
			name := fmt.Sprintf("app%d", app)
			b := fixture.Pod(fmt.Sprintf("%s-%02d", name, i), fmt.Sprintf("cpu=%dm", cpu), fmt.Sprintf("memory=%dMi", cpu<<(app%4))).App(name)
			if volumes && app%3 == 0 {
				zone := "us-east-1" + string(rune('a'+i%3))
				parts, b = append(parts, fixture.Claim(b.Name, "gp3").BoundIn(zone)), b.Mounts(b.Name).Spread(corev1.LabelTopologyZone)
			}
			parts = append(parts, b.With(func(p *corev1.Pod) { p.Labels["keep"] = fmt.Sprint(5*i < 2*replicas) }))
		}
		if app%5 == 0 {
			parts = append(parts, pdb(fmt.Sprintf("app%d", app), 1))
		}
	}
	w := &world{Input: fixture.Input(parts...), moves: map[*corev1.Pod]int{}}
	w.ForMoves, w.Now = true, now
	return w
}

func (w *world) apply(bought []*solver.NewNode, gains []solver.Gain) {
	bind := func(pods []*snapshot.Pod, node string) {
		for _, pod := range pods {
			if pod.Node != nil {
				w.moves[pod.Object]++
				claim, _ := lo.Find(w.NodeClaims, func(claim *v1.NodeClaim) bool { return claim.Name == node })
				times := max(marks.ArrivalOf(claim.Annotations).Moves, 1+TimesMoved(pod.Node, now))
				claim.Annotations[marks.Received] = marks.Arrival{At: now, Moves: times}.Encode()
			}
			pod.Object.Spec.NodeName = node
		}
	}
	for _, n := range bought {
		w.launched++
		b := fixture.Node(fmt.Sprintf("node-%d", w.launched), "c.2", n.Zone)
		b.Labels = lo.Assign(n.Plan().Labels, map[string]string{corev1.LabelHostname: b.Name})
		b.Status.Allocatable = n.Menu.Offers[n.Offer].Type.Allocatable
		w.Nodes, w.NodeClaims = append(w.Nodes, b.Of("general").Node), append(w.NodeClaims, claimOf(b.Node))
		bind(n.Pods, b.Name)
	}
	for _, gain := range gains {
		bind(gain.Pods, gain.Node.Name)
	}
}

func (w *world) provision(t testing.TB) {
	result := solver.Solve(snapshot.Build(w.Input))
	if len(result.Unplaced) > 0 {
		t.Fatal(result.Unplaced[0].Message)
	}
	w.apply(result.New, result.Existing)
}

func (w *world) shrinkTo40Percent() {
	w.Pods = slices.DeleteFunc(w.Pods, func(pod *corev1.Pod) bool { return pod.Labels["keep"] != "true" })
}

// settle carries out rounds until one has no move, and returns the cluster's price.
func (w *world) settle(t *testing.T) float64 {
	var memory Memory
	for range 100 {
		snap := snapshot.Build(w.Input)
		round := Decide(snap, defaults, memory)
		if memory.Outlook = round.Outlook; len(round.Moves) == 0 {
			return priceOf(snap.Nodes)
		}
		var removed int
		for _, move := range round.Moves {
			if move.Saving() <= 0 {
				t.Errorf("a move of %d nodes saves %v", len(move.Sources), move.Saving())
			}
			w.apply(move.New, move.Existing)
			for _, n := range move.Sources {
				w.Nodes, w.NodeClaims, removed = lo.Without(w.Nodes, n.Object), lo.Without(w.NodeClaims, n.Claim), removed+1
			}
		}
		if 10*(removed-1) >= len(snap.Nodes) {
			t.Errorf("a round removed %d of %d nodes, with a budget of 10%%", removed, len(snap.Nodes))
		}
	}
	t.Fatal("the cluster does not come to rest")
	return 0
}

func TestShrunkenClusterSettlesNearAFreshPlan(t *testing.T) {
	var excess []float64
	for seed := range uint64(4) {
		var limits []v1.Requirement
		if seed%2 == 1 {
			limits = append(limits, requirements.In(awsv1.LabelInstanceCPU, "2", "4", "8", "16"))
		}
		w, fresh := newWorld(seed, 600, seed%4 > 1, limits...), newWorld(seed, 600, seed%4 > 1, limits...)
		w.provision(t)
		before := len(w.Nodes)
		w.shrinkTo40Percent()
		fresh.shrinkTo40Percent()
		cost, ideal := w.settle(t), solver.Solve(snapshot.Build(fresh.Input)).Cost()
		times := lo.CountValues(lo.Values(w.moves))
		report := fmt.Sprintf("seed %d: %d nodes became %d at %+.1f%% on a fresh plan; of %d pods, by times moved: %v",
			seed, before, len(w.Nodes), 100*(cost/ideal-1), len(w.Pods), times)
		if t.Log(report); 20*times[2] > len(w.Pods) || times[3] > 0 {
			t.Error("want 95% of the pods moved at most once, and none three times")
		}
		excess = append(excess, cost/ideal-1)
	}
	// A cluster of a dozen nodes can miss 5% by one node that is not worth a second move.
	if lo.Mean(excess) > 0.04 || slices.Max(excess) > 0.08 {
		t.Errorf("costs exceed the fresh plans' by %.3f; want 0.04 on average and 0.08 at most", excess)
	}
}

// BenchmarkRound times a snapshot and a round, at 30 pods a node. A tight cluster is the harder one: no budget runs out.
func BenchmarkRound(b *testing.B) {
	for _, slack := range []bool{true, false} {
		for _, nodes := range []int{100, 1000} {
			b.Run(fmt.Sprintf("slack=%v/nodes=%d", slack, nodes), func(b *testing.B) {
				w := benchmarkWorld(b, nodes, slack)
				var moves int
				runtime.GC()
				began := cpuSeconds(b)
				for b.Loop() {
					moves = len(Decide(snapshot.Build(w.Input), defaults, Memory{}).Moves)
				}
				b.ReportMetric((cpuSeconds(b)-began)/float64(b.N), "cpu-s/op")
				var memory runtime.MemStats
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.Sys)/(1<<20), "process-MiB")
				b.ReportMetric(float64(len(w.Nodes)), "nodes")
				b.ReportMetric(float64(len(w.Pods)), "pods")
				b.ReportMetric(float64(moves), "moves")
			})
		}
	}
}

// cpuSeconds is what the process has used so far. On a busy machine it says more than the clock does.
func cpuSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// benchmarkWorld packs a workload onto nodes of one size, and then opens the pool to every size.
func benchmarkWorld(b *testing.B, nodes int, slack bool) *world {
	pods, cpus := 30*nodes, []string{"16", "32"}
	if slack {
		pods, cpus = 75*nodes, []string{"48", "64"}
	}
	w := newWorld(1, pods, true, requirements.In(awsv1.LabelInstanceCPU, cpus...))
	w.provision(b)
	spec := &w.NodePools[0].Spec.Template.Spec
	spec.Requirements = spec.Requirements[1:]
	if slack {
		w.shrinkTo40Percent()
	}
	return w
}

// A pod whose volume is in a zone that is over its spread could never be moved.
func TestStatefulSetIsStillSpreadAfterItShrinks(t *testing.T) {
	parts := []any{pool(), fixture.Class("gp3"), fixture.Pod("db").Times(30).Spread(corev1.LabelTopologyZone).Ephemeral(fixture.Claim("data", "gp3"))}
	zones := map[string]string{}
	for _, n := range solver.Solve(build(parts...)).New {
		for _, pod := range n.Pods {
			zones[pod.Object.Name] = n.Zone
		}
	}
	counts := map[string]int{"zone-a": 0, "zone-b": 0, "zone-c": 0}
	for ordinal := range 30 {
		counts[zones[fmt.Sprint("db-", ordinal)]]++
		if skew := lo.Max(lo.Values(counts)) - lo.Min(lo.Values(counts)); skew > 1 || len(counts) > 3 {
			t.Fatalf("the first %d replicas are spread %v", ordinal+1, counts)
		}
	}
}
