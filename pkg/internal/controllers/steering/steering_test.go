package steering_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/steering"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/controlplane"
	. "github.com/berth-autoscaler/berth/pkg/internal/testrig/controllertest"
)

const ebs = "ebs.csi.aws.com"

func TestMain(m *testing.M) { Main(m, controlplane.Options{Scheduler: true}) }

// tightWave plans a large and a small pod for each of two nodes. If the small ones share a node, a large one is
// stranded.
func tightWave(t *testing.T, w *World, changes ...func(*corev1.Pod)) ([]*corev1.Pod, []*v1.NodeClaim) {
	t.Helper()
	w.Create(Pool("general"))
	pods := w.Pending(Pods("small", 2, "600m", changes...), Pods("large", 2, "1200m", changes...))
	claims := w.Provision()
	w.ExpectLaunches(2)
	return pods, claims
}

func gateOf(node *corev1.Node) string {
	switch {
	case marks.HoldOn(node) != nil && !node.Spec.Unschedulable:
		return "held"
	case node.Spec.Unschedulable:
		return "cordoned"
	case marks.Closed(node):
		return "half open"
	}
	return "open"
}

func expectGate(t *testing.T, w *World, want string, nodes ...*corev1.Node) {
	t.Helper()
	for _, node := range nodes {
		if w.Refresh(node); gateOf(node) != want {
			t.Fatalf("node %s is %s, want %s", node.Name, gateOf(node), want)
		}
	}
}

func bound(w *World, pods []*corev1.Pod) int {
	return lo.CountBy(pods, func(pod *corev1.Pod) bool { return w.Refresh(pod) && pod.Spec.NodeName != "" })
}

func steered(w *World, pods []*corev1.Pod) int {
	return lo.CountBy(pods, func(pod *corev1.Pod) bool {
		return w.Refresh(pod) && slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == marks.HoldTaint
		})
	})
}

func awaitBound(w *World, pods []*corev1.Pod, count int) {
	w.Eventually("pods to bind", func() bool { return bound(w, pods) == count })
}

// finish steers until every pod is bound, and then expects open nodes and no further launch.
func finish(t *testing.T, w *World, pods []*corev1.Pod, nodes ...*corev1.Node) {
	t.Helper()
	launched := len(w.Instances())
	w.Eventually("every pod to bind", func() bool {
		w.Steer()
		w.Provision()
		w.ExpectLaunches(launched)
		return bound(w, pods) == len(pods)
	})
	w.Steer()
	expectGate(t, w, "open", nodes...)
}

func TestWaveIsCordonedThenHeldThenLiftedTogetherThroughARestart(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w)
	first := w.Up(claims[0])[0]
	expectGate(t, w, "cordoned", first)
	w.Steer()
	awaitBound(w, pods, 2)

	w.Restart(w.Kube)
	w.Steer()
	expectGate(t, w, "held", first)
	if got := steered(w, pods); got != 2 {
		t.Errorf("%d pods are steered while one node is up, want 2", got)
	}
	finish(t, w, pods, first, w.Up(claims[1])[0])
}

func TestLoneNodeWithoutVolumesIsNeverClosed(t *testing.T) {
	w := New(t)
	w.Create(Pool("general"))
	pods := w.Pending(Pods("web", 2, "500m"))
	expectGate(t, w, "open", w.Up(w.Provision()...)...)
	if awaitBound(w, pods, 2); steered(w, pods) > 0 {
		t.Error("pods were patched")
	}
}

func TestLoneNodeAfterAWaveIsNotClosedForThatWave(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w)
	finish(t, w, pods, w.Up(claims...)...)
	w.Pending(Pods("later", 1, "1"))
	w.Provision()
	w.ExpectLaunches(3)
	expectGate(t, w, "open",
		w.Up(lo.Filter(w.Claims(), func(claim *v1.NodeClaim, _ int) bool { return claim.Status.NodeName == "" })...)...)
}

func TestNodeWaitsForItsDriversWithSteeringOff(t *testing.T) {
	w := New(t)
	w.Lifecycle.Steering = false
	w.Steerer = steering.New(w.Cluster, steering.Settings{HoldTimeout: time.Minute, InitializationTimeout: time.Hour})
	pods, claims := tightWave(t, w, w.Volume(ebs))
	nodes := w.Up(claims...)
	w.Clock.Step(10 * time.Minute)
	w.Steer()
	expectGate(t, w, "cordoned", nodes...)

	w.RegisterDriver(nodes[0], ebs)
	w.Follow()
	w.Steer()
	expectGate(t, w, "open", nodes[0])
	expectGate(t, w, "cordoned", nodes[1])
	if steered(w, pods) > 0 {
		t.Error("pods were patched")
	}
}

func TestOpenNodeThatIsStartingClosesForANewcomersDriver(t *testing.T) {
	w := New(t)
	w.Create(Pool("general"))
	w.Pending(Pods("web", 1, "500m"))
	node := w.Join(w.Provision()[0], func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints,
			corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	})
	w.Follow()
	expectGate(t, w, "open", node)
	w.Pending(Pods("db", 1, "500m", w.Volume(ebs)))
	w.Provision()
	w.Steer()
	expectGate(t, w, "cordoned", node)
	w.ExpectLaunches(1)
}

func TestHoldWaitsForDaemonSetPodsButNotForEver(t *testing.T) {
	w := New(t)
	sample := Pods("agent", 1, "10m")[0]
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: sample.Namespace, Name: "agent"}, Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: sample.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: sample.Labels}, Spec: sample.Spec},
		},
	}
	w.Create(set)
	_, claims := tightWave(t, w)
	nodes := w.Up(claims...)
	w.Steer()
	expectGate(t, w, "cordoned", nodes...)

	sample.Spec.NodeName = nodes[0].Name
	sample.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")),
	}
	w.Create(sample)
	w.Steer()
	expectGate(t, w, "held", nodes[0])
	expectGate(t, w, "cordoned", nodes[1])
	w.Clock.Step(time.Minute)
	w.Steer()
	expectGate(t, w, "held", nodes[1])
}

func TestNodeThatNeverArrivesHoldsTheOthersOnlyUntilTheDeadline(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w)
	first := w.Up(claims[0])[0]
	w.Steer()
	awaitBound(w, pods, 2)
	w.Clock.Step(time.Minute)
	w.Steer()
	expectGate(t, w, "held", first)
	w.Clock.Step(4 * time.Minute)
	w.Steer()
	expectGate(t, w, "open", first)
	w.Provision()
	w.ExpectLaunches(2)
}

func TestSteeringSolvesOnlyWhenItsNodesOrPodsHaveChanged(t *testing.T) {
	w := New(t)
	w.Create(Pool("general"))
	earlier := w.Pending(Pods("earlier", 1, "1500m"))
	other := w.Up(w.Provision()...)[0]
	awaitBound(w, earlier, 1)
	pods := w.Pending(Pods("small", 2, "600m"), Pods("large", 2, "1200m"))
	claims := lo.Filter(w.Provision(), func(claim *v1.NodeClaim, _ int) bool { return claim.Status.NodeName == "" })
	snapshots := w.CountSnapshots()
	expectSolves := func(want int, after string) {
		t.Helper()
		*snapshots = 0
		for range 5 {
			w.Clock.Step(300 * time.Millisecond)
			w.Steer()
		}
		if *snapshots != want {
			t.Fatalf("%d solves in five steps after %s, want %d", *snapshots, after, want)
		}
	}

	first := w.Join(claims[0], func(node *corev1.Node) {
		notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		node.Spec.Taints = append(node.Spec.Taints, notReady)
	})
	w.Follow()
	expectGate(t, w, "cordoned", first)
	expectSolves(0, "a node has begun to boot")

	w.Patch(first, `{"spec": {"taints": null}}`)
	w.Follow()
	w.Steer()
	expectGate(t, w, "held", first)
	awaitBound(w, pods, 2)
	expectSolves(1, "its pods are bound")
	expectSolves(0, "no change")

	w.Patch(other, `{"metadata": {"annotations": {"example.com/note": "new"}}}`)
	resident := Pods("resident", 1, "10m")[0]
	resident.Spec.NodeName = other.Name
	untried := Pods("untried", 1, "10m")[0]
	untried.Spec.SchedulerName = "slow"
	w.Create(resident, untried)
	expectSolves(0, "changes elsewhere in the cluster")

	w.Patch(claims[1], `{"metadata": {"annotations": {"example.com/note": "new"}}}`)
	expectSolves(1, "a change to a NodeClaim in flight")
	w.Pending(Pods("huge", 1, "1000"))
	expectSolves(1, "a new pending pod")
	w.Clock.Step(30 * time.Second)
	expectSolves(1, "the plan has grown old")
}

func TestNoHoldOutlastsTheCap(t *testing.T) {
	w := New(t)
	w.Steerer = steering.New(w.Cluster, steering.Settings{Enabled: true, HoldTimeout: time.Hour})
	_, claims := tightWave(t, w)
	first := w.Up(claims[0])[0]
	w.Steer()
	w.Clock.Step(10 * time.Minute)
	w.Steer()
	expectGate(t, w, "open", first)
}

func TestPodsOfALostNodeAreSteeredToItsReplacement(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w, func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{
			{Key: marks.HoldTaint, Value: "a-node-that-is-gone", Effect: corev1.TaintEffectNoSchedule},
		}
	})
	finish(t, w, pods, w.Up(claims...)...)
}

func TestPodRecreatedUnderTheSameNameIsSteeredAnew(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w)
	nodes, recreated := w.Up(claims...), -1
	w.Restart(interceptor.NewClient(w.Kube, interceptor.Funcs{
		Patch: func(
			ctx context.Context, c client.WithWatch, o client.Object, p client.Patch, opts ...client.PatchOption,
		) error {
			if _, isPod := o.(*corev1.Pod); isPod && recreated < 0 && len(opts) == 0 {
				recreated = slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == o.GetName() })
				old := pods[recreated]
				w.Remove(old)
				pods[recreated] = &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: old.Name, Labels: old.Labels},
					Spec:       old.Spec,
				}
				w.Pending(pods[recreated : recreated+1])
			}
			return c.Patch(ctx, o, p, opts...)
		},
	}))
	w.Steer()
	if steered(w, pods[recreated:recreated+1]) > 0 || len(w.Events("SteeringRefused")) > 0 {
		t.Fatal("a patch for the old pod reached the new one, or was taken for a refusal")
	}
	finish(t, w, pods, nodes...)
}

func TestNoNodeIsHeldForPodsThatAdmissionKeepsFromBeingPatched(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w, func(pod *corev1.Pod) { pod.Labels["frozen"] = "true" })
	name := metav1.ObjectMeta{Name: "frozen"}
	w.Create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"frozen": "true"}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule: admissionv1.Rule{
					APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"},
				},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "pods are frozen"}},
	}}, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: name.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	})
	w.Eventually("the policy to take effect", func() bool {
		return w.Kube.Patch(w.Ctx, pods[0], client.RawPatch(types.MergePatchType, []byte("{}")),
			client.DryRunAll) != nil
	})

	first := w.Up(claims[0])[0]
	w.Steer()
	expectGate(t, w, "open", first)
	w.ExpectEvent("SteeringRefused", "pods are frozen")
}

func TestPodsThatTolerateEverythingAreLeftAlone(t *testing.T) {
	w := New(t)
	w.Create(Pool("general"))
	anywhere := Pods("anywhere", 2, "100m", func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	pods := w.Pending(anywhere, Pods("large", 2, "1200m"))
	claims := w.Provision()
	first := w.Up(claims[0])[0]
	awaitBound(w, anywhere, 2)
	if finish(t, w, pods, first, w.Up(claims[1])[0]); steered(w, anywhere) > 0 {
		t.Error("pods that needed no toleration were patched")
	}
}

func TestOnlyPodsThatFitTheRealNodeAreSteered(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w)
	w.Join(claims[0], func(node *corev1.Node) {
		node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("1500m")
	})
	w.Follow()
	w.Steer()
	cpu := lo.SumBy(pods, func(pod *corev1.Pod) int64 {
		return int64(steered(w, []*corev1.Pod{pod})) * pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
	})
	if cpu == 0 || cpu > 1500 {
		t.Errorf("pods with %dm of CPU are steered to a node with 1500m", cpu)
	}
}

func TestPodsOfOtherSchedulersAreNeverSteered(t *testing.T) {
	w := New(t)
	pods, claims := tightWave(t, w, func(pod *corev1.Pod) { pod.Spec.SchedulerName = "volcano" })
	nodes := w.Up(claims...)
	w.Steer()
	if expectGate(t, w, "open", nodes...); steered(w, pods) > 0 {
		t.Error("pods were patched")
	}
}

func spreadOverZones(policy corev1.NodeInclusionPolicy, minDomains int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}, NodeTaintsPolicy: &policy,
			MinDomains: &minDomains,
		}}
	}
}

func TestSpreadIsKeptUnderEachTaintsPolicy(t *testing.T) {
	for name, tc := range map[string]struct {
		spread                        func(*corev1.Pod)
		steeredEarly, steeredInTheEnd int
	}{
		"held nodes are domains, so pods are steered at once": {
			spreadOverZones(corev1.NodeInclusionPolicyIgnore, 1), 2, 6,
		},
		"held nodes are no domains, so pods wait for all the wave": {
			spreadOverZones(corev1.NodeInclusionPolicyHonor, 1), 0, 6,
		},
		"minDomains would stall under holds, so there are none": {
			spreadOverZones(corev1.NodeInclusionPolicyHonor, 3), 0, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := New(t)
			w.Create(Pool("general"))
			pods := w.Pending(Pods("web", 6, "900m", tc.spread))
			claims := w.Provision()
			w.ExpectLaunches(3)
			nodes := w.Up(claims[0])
			w.Steer()
			w.Steer()
			if got := steered(w, pods); got != tc.steeredEarly {
				t.Errorf("%d pods are steered while one zone has a node, want %d", got, tc.steeredEarly)
			}
			finish(t, w, pods, append(nodes, w.Up(claims[1:]...)...)...)
			if got := steered(w, pods); got != tc.steeredInTheEnd {
				t.Errorf("%d pods were steered, want %d", got, tc.steeredInTheEnd)
			}
		})
	}
}

func TestNewcomerIsSteeredIntoAHeldNodesSpareRoom(t *testing.T) {
	w := New(t)
	w.Create(Pool("general"))
	pods := w.Pending(Pods("large", 2, "1200m"))
	claims := w.Provision()
	first := w.Up(claims[0])[0]
	w.Steer()
	pods = append(pods, w.Pending(Pods("late", 2, "600m"))...)
	w.Provision()
	w.Steer()
	awaitBound(w, pods, 2)
	expectGate(t, w, "held", first)
	finish(t, w, pods, first, w.Up(claims[1])[0])
	w.ExpectLaunches(2)
}

func TestHoldOfNoLivePlanIsLiftedAndAnothersCordonIsNot(t *testing.T) {
	w := New(t)
	_, claims := tightWave(t, w)
	ours, theirs := w.Join(claims[0]), w.Join(claims[1], func(node *corev1.Node) { node.Spec.Unschedulable = true })
	w.Follow()
	w.Patch(claims[0], `{"metadata":{"annotations":{"berth.sh/plan":null}}}`)
	w.Steer()
	expectGate(t, w, "open", ours)
	expectGate(t, w, "cordoned", theirs)
}

func TestReleaseLiftsOnlyWhatIsBerths(t *testing.T) {
	w := New(t)
	taint := func(key string) corev1.Taint { return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule} }
	node := func(name, annotation string, unschedulable bool, taints ...corev1.Taint) *corev1.Node {
		n := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{annotation: "x"}},
			Spec:       corev1.NodeSpec{Unschedulable: unschedulable, Taints: taints},
		}
		w.Create(n)
		return n
	}
	ours := []*corev1.Node{
		node("avoided", "other", false, taint(marks.AvoidTaints[0]), taint(marks.AvoidTaints[2])),
		node("cordoned", marks.Cordoned, true, taint(corev1.TaintNodeUnschedulable)),
		node("held", "other", false, taint(marks.HoldTaint)),
		node("moving", marks.Move, false, taint(v1.TaintDisrupted)),
	}
	w.Patch(ours[3], `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":"karpenter"}}}`)
	node("a-persons", "other", true, taint("dedicated"))
	node("karpenters", "other", false, taint(v1.TaintDisrupted))

	freed, err := steering.Release(w.Ctx, w.Kube)
	w.Must(err)
	if want := lo.Map(ours, func(n *corev1.Node, _ int) string { return n.Name }); !slices.Equal(freed, want) {
		t.Errorf("freed %v, want %v", freed, want)
	}
	for _, n := range ours {
		if w.Refresh(n); n.Spec.Unschedulable || len(n.Spec.Taints)+len(n.Labels) > 0 ||
			n.Annotations[marks.Cordoned]+n.Annotations[marks.Move] != "" {
			t.Errorf("node %s keeps %+v, %v, %v", n.Name, n.Spec, n.Labels, n.Annotations)
		}
	}
}
