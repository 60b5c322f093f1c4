package test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/plan"
	"github.com/berth-autoscaler/berth/pkg/sandbox/sandboxtest"
)

var scaleDownFile = flag.String("scale-down", "", "manifests with NodePools and workloads, for TestScaleDownOfAFile")

// round is the time between two rounds of disruption in these tests.
const round = 500 * time.Millisecond

var quickRounds = []string{"--disruption-interval=" + round.String()}

func TestScaleDownSettlesAtTheCostOfAFreshPlan(t *testing.T) {
	s := start(t, options{Args: quickRounds})
	pool := nodePool("general", in("karpenter.k8s.aws/instance-cpu", "2", "4", "8"))
	pool.Spec.Disruption = v1.Disruption{ConsolidateAfter: "0s", Budgets: []v1.Budget{{Nodes: "50%"}}}
	s.create(pool, ebsClass(), deployment("web", 20, "500m", "1Gi"), deployment("api", 10, "1", "4Gi"), statefulSet("db", 5, "1", "2Gi", "gp3"))
	s.expectCheapScaleDown(func(nodes int) int { return (nodes + 1) / 2 })
}

// TestScaleDownOfAFile takes minutes. Its pools must have the default budget.
func TestScaleDownOfAFile(t *testing.T) {
	if *scaleDownFile == "" {
		t.Skip("run with: make scale-down FILE=manifests")
	}
	manifests, err := os.ReadFile(*scaleDownFile)
	must(t, err)
	s := start(t, options{Args: []string{"--disruption-interval=2s"}, ControlPlane: sandboxtest.ControlPlaneOptions{SchedulerQPS: 200}})
	s.patience = 40 * time.Minute
	// The pools come last, so that the cluster starts from one plan however slowly its pods appear.
	pools, rest := ofKind(s.applyStorage(s.decode(string(manifests))), "NodePool")
	s.applyObjects(rest)
	replicas := s.replicaCount()
	s.eventually("the scheduler to refuse every pod", func() bool {
		return lo.CountBy(s.workloadPods(), func(pod corev1.Pod) bool { return len(pod.Status.Conditions) > 0 }) == replicas
	})
	s.applyObjects(pools)
	s.expectCheapScaleDown(func(nodes int) int { return (nodes + 9) / 10 })
}

// expectCheapScaleDown takes every workload down to 40%, and judges where the cluster comes to rest.
func (s *sandbox) expectCheapScaleDown(budget func(nodes int) int) {
	s.pause(true)
	started := s.replicaCount()
	s.eventually("every pod to run", func() bool { return lo.CountBy(s.workloadPods(), running) == started })
	s.awaitOpen()
	before, launched := s.cost(), s.launches()
	o := s.observe(budget)

	for workload, replicas := range s.workloads() {
		s.scale(workload, int(math.Round(0.4*float64(replicas))))
	}
	wanted := s.replicaCount()
	s.eventually("the surplus pods to stop", func() bool { return len(s.workloadPods()) == wanted })
	s.pause(false)
	began := time.Now()
	s.awaitRest(wanted)

	fresh, times := s.freshPlan(), o.timesMoved(s.workloadPods())
	s.t.Logf("$%.3f an hour became $%.3f on %d nodes, %+.1f%% on a fresh plan's $%.3f; %d evictions and %d launches in %s; %d pods by times moved: %v",
		before, s.cost(), len(s.nodes()), 100*(s.cost()/fresh.CostPerHour-1), fresh.CostPerHour,
		o.evictions(), s.launches()-launched, time.Since(began).Round(time.Second), wanted, times)
	if len(fresh.Unplaced) > 0 || s.cost() > 1.05*fresh.CostPerHour {
		s.t.Errorf("want within 5%% of a fresh plan that places every pod; it leaves out %v", fresh.Unplaced)
	}
	if 20*(times[0]+times[1]) < 19*wanted || slices.Max(lo.Keys(times)) > 2 {
		s.t.Error("want 95% of the pods moved at most once, and none more than twice")
	}
	o.expectBudgetsKept(s)
	s.expectNoWaitForVolumes()
	s.expectNoErrorLogged()
}

// pause switches all disruption off or on again.
func (s *sandbox) pause(paused bool) {
	system := &corev1.Namespace{}
	system.Name = "kube-system"
	s.patch(system, `{"metadata": {"annotations": {"berth.sh/pause-disruption": "%v"}}}`, paused)
}

// awaitRest waits until all pods run and twenty rounds in a row have launched, evicted and marked nothing.
func (s *sandbox) awaitRest(pods int) {
	s.t.Helper()
	var last string
	var since float64
	s.eventually("the cluster to come to rest", func() bool {
		all, claims := s.workloadPods(), s.nodeClaims()
		state := fmt.Sprint(s.launches(), lo.Map(all, func(pod corev1.Pod, _ int) string { return string(pod.UID) }))
		busy := len(all) != pods || !lo.EveryBy(all, running) || slices.ContainsFunc(s.nodes(), tainted) ||
			len(claims) != len(s.AWS.LiveInstances()) || slices.ContainsFunc(claims, func(c v1.NodeClaim) bool { return chosen(&c) })
		if busy || state != last {
			last, since = state, s.rounds()
		}
		return s.rounds() >= since+20
	})
}

func tainted(node corev1.Node) bool {
	return closed(node) || hasTaint(node, v1.TaintDisrupted) || hasTaint(node, "berth.sh/avoid")
}

// rounds is how many rounds of disruption the running berth has made.
func (s *sandbox) rounds() float64 {
	return s.metricSum("karpenter_voluntary_disruption_decision_evaluation_duration_seconds_count")
}

func (s *sandbox) workloads() map[client.Object]int {
	replicas := map[client.Object]int{}
	for _, d := range list(s, &appsv1.DeploymentList{}).Items {
		replicas[&d] = int(*d.Spec.Replicas)
	}
	for _, set := range list(s, &appsv1.StatefulSetList{}).Items {
		replicas[&set] = int(*set.Spec.Replicas)
	}
	return replicas
}

func (s *sandbox) replicaCount() int { return lo.Sum(lo.Values(s.workloads())) }

func (s *sandbox) workloadPods() []corev1.Pod { return slices.DeleteFunc(s.pods(""), ownedByDaemonSet) }

// freshPlan plans the cluster's workloads, with the volumes that they have, as if there were no nodes.
func (s *sandbox) freshPlan() plan.Plan {
	s.t.Helper()
	var items []any
	for _, kind := range [][2]string{
		{"karpenter.sh/v1", "NodePool"}, {"apps/v1", "DaemonSet"}, {"apps/v1", "Deployment"}, {"apps/v1", "StatefulSet"},
		{"storage.k8s.io/v1", "StorageClass"}, {"v1", "PersistentVolume"}, {"v1", "PersistentVolumeClaim"},
	} {
		objects := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": kind[0], "kind": kind[1] + "List"}}
		for _, item := range list(s, objects).Items {
			items = append(items, item.Object)
		}
	}
	text, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
	must(s.t, err)
	file := filepath.Join(s.t.TempDir(), "left.json")
	must(s.t, os.WriteFile(file, text, 0o600))
	var fresh plan.Plan
	must(s.t, json.Unmarshal(s.run("plan", "-f", file, "-o", "json"), &fresh))
	return fresh
}
