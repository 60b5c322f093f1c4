package explain

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	f "github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

const (
	zone     = corev1.LabelTopologyZone
	typeName = corev1.LabelInstanceTypeStable
)

// explainPod also requires that trying changes leaves the input as it was.
func explainPod(t *testing.T, name string, parts ...any) *PodReport {
	t.Helper()
	in := f.Input(parts...)
	before := lo.Must(json.Marshal(in.Objects))
	pod, found := lo.Find(in.Pods, named[*corev1.Pod](f.Namespace, name))
	if !found {
		t.Fatalf("no pod %s", name)
	}
	report := Pod(in, pod, nil)
	if diff := cmp.Diff(string(before), string(lo.Must(json.Marshal(in.Objects)))); diff != "" {
		t.Errorf("the input changed (-before +after):\n%s", diff)
	}
	return report
}

func outcomes(remedies []Remedy) []string {
	return lo.Map(remedies, func(r Remedy, _ int) string {
		text := strings.Join(r.Changes, " + ")
		switch {
		case r.Node == nil:
			return text
		case r.Node.Progress == PlannedProgress:
			return text + " => " + r.Node.InstanceType
		}
		return text + " => " + r.Node.Name
	})
}

func TestRemedies(t *testing.T) {
	small := func() f.PoolBuilder { return f.Pool("a", typeName+" In c.2 c.4") }
	for name, tc := range map[string]struct {
		parts  []any
		reason plan.Reason
		want   []string
	}{
		"a GPU pod without the GPU pool's toleration": {
			[]any{small(), f.Pool("gpu", typeName+" In g.4").Tainted("gpu=true:NoSchedule"),
				f.Pod("p", "nvidia.com/gpu=1")},
			plan.NoInstanceType, []string{
				"let the pod tolerate the taint gpu=true:NoSchedule of NodePool gpu => g.4",
				"allow " + typeName + "=g.4 in NodePool a => g.4",
			},
		},
		"a large scratch disk": {
			[]any{small(), f.Pod("p", "ephemeral-storage=100Gi")}, plan.NoInstanceType,
			[]string{"give EC2NodeClass default a root volume of 130Gi in spec.blockDeviceMappings => c.2"},
		},
		"a misspelt class": {
			[]any{small(), f.Class("gp3"), f.Claim("data", "gp-3"), f.Pod("p").Mounts("data")},
			plan.StorageClassNotFound,
			[]string{
				"create the claim again with storageClassName gp3 in place of gp-3 => c.2",
				"create StorageClass gp-3 => c.2",
			},
		},
		"a misspelt claim": {
			[]any{small(), f.Class("gp3"), f.Claim("data", "gp3"), f.Pod("p").Mounts("date")}, plan.ClaimNotFound,
			[]string{
				"change the pod's claimName from date to data => c.2", "create claim date in namespace default => c.2",
			},
		},
		"too large for the pool": {
			[]any{small(), f.Pod("p", "memory=20Gi")}, plan.NoInstanceType,
			[]string{"allow " + typeName + "=r.4 in NodePool a => r.4", "lower the pod's memory request to 8Gi => c.4"},
		},
		"too large for any type": {
			[]any{f.Pool("a"), f.Pod("p", "cpu=40")}, plan.NoInstanceType,
			[]string{"lower the pod's cpu request to 31900m => c.32"},
		},
		"a resource that nothing has": {
			[]any{f.Pool("a"), f.Pod("p", "example.com/dongle=1")}, plan.NoInstanceType,
			[]string{Advice(plan.NoInstanceType)},
		},
		"a bound is moved no further than it must be": {
			[]any{f.Pool("a", awsv1.LabelInstanceCPU+" Lt 5"), f.Pod("p", "cpu=6")}, plan.NoInstanceType,
			[]string{
				"allow " + awsv1.LabelInstanceCPU + "=8 in NodePool a => c.8",
				"lower the pod's cpu request to 3900m => c.4",
			},
		},
		"two obstacles take two changes": {
			[]any{small().Tainted("team=red:NoSchedule"), f.Pod("p", "cpu=6")}, plan.NoNodePool,
			[]string{
				"let the pod tolerate the taint team=red:NoSchedule of NodePool a + allow " + typeName +
					"=c.8 in NodePool a => c.8",
			},
		},
		"a label that no pool has": {
			[]any{small(), f.Pod("p").Selects("team=red")}, plan.NoNodePool,
			[]string{
				"add the label team=red to NodePool a => c.2", "remove team=red from the pod's nodeSelector => c.2",
			},
		},
		"a label that no pool may have": {
			[]any{small(), f.Pod("p").Requires(corev1.LabelHostname + " In gone")}, plan.NoNodePool,
			[]string{"remove " + corev1.LabelHostname + "=gone from the pod's node affinity => c.2"},
		},
		"no pool": {[]any{f.Pod("p")}, plan.NoNodePool, []string{"create a NodePool => c.2"}},
		"a pool that allows nothing": {
			[]any{f.Pool("a", typeName+" In c.3"), f.Pod("p")}, plan.NoNodePool,
			[]string{"allow " + typeName + "=c.2 in NodePool a => c.2"},
		},
		"a cap": {
			[]any{snapshot.Settings{MaxHourlyCost: 0.09}, small(), f.Pod("p", "cpu=3")}, plan.LimitExceeded,
			[]string{"raise --max-hourly-cost to 0.16 => c.4"},
		},
		"a limit": {
			[]any{small().Limits("cpu=2"), f.Pod("p", "cpu=3")}, plan.LimitExceeded,
			[]string{"raise NodePool a's limit on cpu to 4 => c.4"},
		},
		"minValues": {
			[]any{small().MinValues(typeName, 2), f.Pod("p", "cpu=3")}, plan.MinValues,
			[]string{"lower minValues of " + typeName + " to 1 in NodePool a => c.4"},
		},
		"minValues that the pool itself cannot meet": {
			[]any{small().MinValues(typeName, 3), f.Pod("p")}, plan.NoNodePool,
			[]string{"remove minValues from NodePool a => c.2"},
		},
		"an ephemeral volume whose name is taken": {
			[]any{
				small(), f.Class("gp3"), f.Claim("p-tmp", "gp3"),
				f.Pod("p").Ephemeral(f.Claim("tmp", "gp3")).With(func(p *corev1.Pod) { p.UID = "p" }),
			},
			plan.ClaimInUse, []string{"give the pod's ephemeral volume tmp another name => c.2"},
		},
		"a volume in another zone": {
			[]any{f.Pool("a", zone+" In zone-a"), f.Pod("p").Mounts("data"), f.Claim("data", "gp3").BoundIn("zone-b")},
			plan.VolumeZoneConflict,
			[]string{
				"allow " + zone + "=zone-b in NodePool a => c.2",
				"restore the volume of claim data in zone-a, from a snapshot => c.2",
			},
		},
		"a selector against the volume's zone": {
			[]any{
				f.Pool("a"), f.Pod("p").Selects(zone + "=zone-a").Mounts("data"), f.Claim("data", "gp3"),
				f.Class("gp3", "zone-b"),
			}, plan.VolumeZoneConflict,
			[]string{
				"remove " + zone + "=zone-a from the pod's nodeSelector => c.2",
				"create StorageClass gp3 again, with zone-a among its allowedTopologies => c.2",
			},
		},
		"a missing claim hides a second obstacle": {
			[]any{small(), f.Pod("p", "cpu=6").Mounts("data")}, plan.ClaimNotFound,
			[]string{"create claim data in namespace default + allow " + typeName + "=c.8 in NodePool a => c.8"},
		},
		"a class that binds at once": {
			[]any{
				small(), f.Pod("p").Mounts("data"), f.Claim("data", "efs"),
				f.Class("efs").By("efs.csi.aws.com").With(func(c *storagev1.StorageClass) {
					c.VolumeBindingMode = nil
				}),
			},
			plan.ClaimNotBound, []string{
				"have provisioner efs.csi.aws.com make the volume of claim data; the claim's events say why it has " +
					"not => c.2",
			},
		},
		"losing data is never the first remedy": {
			[]any{
				small(), f.Pod("p").Mounts("data"), f.Class("disk"),
				f.Claim("data", "disk").BoundTo(f.LocalVolume("pv", "disk", "old")),
			}, plan.VolumeNodeGone,
			[]string{
				"bring back the node with " + corev1.LabelHostname + "=old => old",
				"if its data can be lost, delete claim data and create it again => c.2",
			},
		},
		"a local volume on a full node": {
			[]any{
				small(), f.Node("n", "c.2", "zone-a"), f.Pod("batch", "cpu=1500m").On("n"), f.Pod("p").Mounts("data"),
				f.Claim("data", "disk").BoundTo(f.LocalVolume("pv", "disk", "n")),
			},
			plan.VolumeNodeFull, []string{
				"move pod default/batch off node n => n", "lower the pod's cpu request to 400m => n",
			},
		},
		"a claim for one pod": {
			[]any{
				small(), f.Node("n", "c.4", "zone-a"), f.Pod("old").Mounts("data").On("n"), f.Pod("p").Mounts("data"),
				f.Claim("data", "gp3").Mode(corev1.ReadWriteOncePod).BoundIn("zone-a"),
			},
			plan.ClaimInUse, []string{"stop pod old, so that claim data is free => n"},
		},
		"anti-affinity with a zone to spare": {
			[]any{
				f.Pool("a", zone+" In zone-a"), f.Node("n", "c.4", "zone-a"), f.Pod("old").App("p").On("n"),
				f.Pod("p").Apart("p", zone),
			}, plan.Topology,
			[]string{
				"allow " + zone + "=zone-b in NodePool a => c.2",
				"make the pod's anti-affinity over " + zone + " preferred, not required => n",
			},
		},
		"a DaemonSet's port": {
			[]any{small(), f.Pod("agent", "cpu=100m").HostPort("", 80).DaemonSet(), f.Pod("p").HostPort("", 80)},
			plan.HostPortConflict,
			[]string{"take host port 80 off the pod, or choose a free one => c.2"},
		},
		"among many pods a change is still checked with them all": {
			[]any{
				small().Limits("cpu=200"), f.Pod("crowd", "cpu=3").Priority(1).Times(2 * fewPods),
				f.Pod("p").Selects("team=red"),
			}, plan.NoNodePool,
			[]string{
				"add the label team=red to NodePool a + raise NodePool a's limit on cpu to 802 => c.2",
				"remove team=red from the pod's nodeSelector + raise NodePool a's limit on cpu to 802 => c.2",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			report := explainPod(t, "p", tc.parts...)
			if report.State != Unplaced || report.Reason != tc.reason || report.Object == "" {
				t.Errorf("got %s for %s of %q, want Unplaced for %s",
					report.State, report.Reason, report.Object, tc.reason)
			}
			if diff := cmp.Diff(tc.want, outcomes(report.Remedies)); diff != "" {
				t.Errorf("remedies (-want +got):\n%s", diff)
			}
		})
	}
}

func TestFunnelCountsWhatEachConstraintLeaves(t *testing.T) {
	report := explainPod(t, "p", f.Pool("a", typeName+" In c.2 c.4 m.4"), f.Pool("gpu").Tainted("gpu=1:NoSchedule"),
		f.Node("n", "c.2", "zone-b"), f.Node("m", "c.2", "zone-a"),
		f.Pod("p", "cpu=3", "memory=20Gi").Selects(zone+"=zone-b"))
	got := lo.Map(report.NodePools[0].Steps[1:], func(s Step, _ int) [2]int {
		return [2]int{s.InstanceTypes, s.Offerings}
	})
	if diff := cmp.Diff([][2]int{{3, 9}, {3, 3}, {2, 2}, {0, 0}}, got); diff != "" {
		t.Errorf("types and offerings left (-want +got):\n%s", diff)
	}
	if got := lo.LastOrEmpty(report.NodePools[0].Steps).Nearest; got != "m.4 has 16Gi" {
		t.Errorf("nearest: %q", got)
	}
	if got := report.NodePools[1]; got.Problem != "taint gpu=1:NoSchedule is not tolerated" {
		t.Errorf("the tainted pool: %+v", got)
	}
	if diff := cmp.Diff([]Tally{{1, "short of cpu"}, {1, "without the labels that it selects"}},
		report.ExistingNodes); diff != "" {
		t.Errorf("existing nodes (-want +got):\n%s", diff)
	}
}

func TestStates(t *testing.T) {
	node := func() f.NodeBuilder { return f.Node("n", "c.4", "zone-a") }
	inPhase := func(phase corev1.PodPhase) f.PodBuilder {
		return f.Pod("p").On("n").With(func(p *corev1.Pod) { p.Status.Phase = phase })
	}
	for want, parts := range map[State][]any{
		Planned:      {f.Pod("p")},
		NodeStarting: {f.Pod("p"), node().Starting("a")},
		Fits:         {f.Pod("p"), node()},
		Bound:        {inPhase(corev1.PodPending), node()},
		Running:      {inPhase(corev1.PodRunning), node()},
		Finished:     {inPhase(corev1.PodSucceeded), node()},
		Ignored:      {inPhase(corev1.PodRunning)},
	} {
		report := explainPod(t, "p", append(parts, f.Pool("a"))...)
		if report.State != want || (report.Node == nil) != (want == Ignored) || report.Remedies != nil {
			t.Errorf("want %s, got %+v", want, report)
		}
	}
}

func TestRunnersUp(t *testing.T) {
	in := f.Input(f.Pool("a", typeName+" NotIn c.8"), f.Node("n", "m.8", "zone-a").Of("a"), f.Pod("p", "cpu=6").On("n"))
	report := lo.Must(Node(in, NodeQuestion{Name: "n", Versus: []string{"g", "r.32"}}))
	want := []string{
		"g.4: too small: it has 3900m cpu for pods that need 6",
		"r.4: too small: it has 3900m cpu for pods that need 6",
		"c.8: the pool requires " + typeName + " NotIn (c.8)",
		"r.8: it costs 40.0% more", "c.16: it costs 60.0% more", "r.32: it costs 460.0% more",
	}
	if diff := cmp.Diff(want, lo.Map(report.RunnersUp, func(r RunnerUp, _ int) string {
		return r.InstanceType + ": " + r.Cause
	})); diff != "" {
		t.Errorf("runners-up (-want +got):\n%s", diff)
	}
}

func TestASmallerTypeLosesToHeadroom(t *testing.T) {
	snap := f.Snapshot(f.Pool("a"), f.Node("n", "c.4", "zone-a").Of("a"), f.Pod("p").On("n"))
	r := &NodeReport{NodeSummary: NodeSummary{InstanceType: "c.4", PricePerHour: 0.16}}
	lo.Must0(r.compare(snap, snap.Templates[0], snap.Node("n").Pods(), true, nil))
	if got := r.RunnersUp[0]; got.InstanceType != "c.2" || !strings.Contains(got.Cause, "room for more pods") {
		t.Errorf("the first runner-up is %+v", got)
	}
}

func TestSpotVarietyExplainsOnlyAsMuchAsALaunchMayPay(t *testing.T) {
	c := contest{node: &NodeSummary{InstanceType: "c.32", PricePerHour: 1}}
	for price, want := range map[float64]string{0.8: "a spot launch chooses", 0.1: "the pods that the node has now"} {
		offer := offerings.Offer{
			Offering: &catalog.Offering{CapacityType: v1.CapacityTypeSpot, Price: price},
			Type:     &offerings.Type{InstanceType: &catalog.InstanceType{Name: "c.2"}},
		}
		if got := c.onPrice(offer); !strings.Contains(got, want) {
			t.Errorf("at $%.2f the cause is %q, want %q", price, got, want)
		}
	}
}

func TestWhatKeepsANode(t *testing.T) {
	large := func() f.NodeBuilder { return f.Node("n", "m.32", "zone-a") }
	protected := f.Pod("p").On("n").With(func(p *corev1.Pod) {
		p.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	})
	for want, parts := range map[Disruption][]any{
		{true, "NotManaged", "it belongs to none of berth's NodePools"}: {large()},
		{
			true, "DoNotDisrupt", "pod default/p has the annotation karpenter.sh/do-not-disrupt",
		}: {large().Of("a"), protected},
		{
			false, "Underutilized",
			"once demand is steady, berth removes it and launches c.2, which saves $1.5200/hour",
		}: {large().Of("a"), f.Pod("p").Times(1).On("n")},
	} {
		report := lo.Must(Node(f.Input(append(parts, f.Pool("a"))...), NodeQuestion{Name: "n"}))
		if *report.Disruption != want {
			t.Errorf("got %+v, want %+v", *report.Disruption, want)
		}
	}
}

func BenchmarkUnplacedAmongTenThousand(b *testing.B) {
	in := f.Input(f.Pool("a", typeName+" NotIn r.32"), f.Pod("web", "cpu=700m").Times(10_000),
		f.Pod("p", "memory=200Gi"))
	pod := in.Pods[slices.IndexFunc(in.Pods, named[*corev1.Pod](f.Namespace, "p"))]
	for b.Loop() {
		if report := Pod(in, pod, nil); len(report.Remedies) != mostRemedies {
			b.Fatal(report.Remedies)
		}
	}
}
