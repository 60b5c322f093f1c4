package test

import (
	"bufio"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
)

// observer follows every change of pods and claims, to count what polling would miss.
type observer struct {
	mu sync.Mutex
	// moves is how often each pod's forerunners were evicted.
	moves   map[types.UID]int
	evicted map[types.UID]bool
	// vacancies holds, by owner, the moves of the evicted pods that have no successor yet.
	vacancies map[types.UID][]int

	claims map[string]*v1.NodeClaim
	// overBudget names the claims that were chosen while their pool's budget was used up.
	overBudget []string
}

// observe starts an observer. budget gives how many nodes may go at once from a pool of a size.
func (s *sandbox) observe(budget func(nodes int) int) *observer {
	s.t.Helper()
	o := &observer{moves: map[types.UID]int{}, evicted: map[types.UID]bool{}, vacancies: map[types.UID][]int{}, claims: map[string]*v1.NodeClaim{}}
	informers, err := cache.New(s.ControlPlane.Config, cache.Options{Scheme: s.kube.Scheme()})
	must(s.t, err)
	follow := func(kind client.Object, changed func(any), deleted func(any)) {
		informer, err := informers.GetInformer(s.t.Context(), kind)
		must(s.t, err)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) }, DeleteFunc: deleted,
		})
		must(s.t, err)
	}
	follow(&corev1.Pod{}, func(object any) { o.sawPod(object.(*corev1.Pod)) }, nil)
	follow(&v1.NodeClaim{}, func(object any) { o.sawClaim(object.(*v1.NodeClaim), budget) }, o.forgetClaim)

	ctx, stop := context.WithCancel(s.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { _ = informers.Start(ctx) }) // it fails only if started twice
	s.t.Cleanup(func() { stop(); wg.Wait() })
	informers.WaitForCacheSync(ctx)
	return o
}

func (o *observer) sawPod(pod *corev1.Pod) {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || owner.Kind == "DaemonSet" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	lineage := owner.UID
	if owner.Kind == "StatefulSet" {
		lineage = types.UID(pod.Name)
	}
	if _, known := o.moves[pod.UID]; !known {
		o.moves[pod.UID] = 0
		if waiting := o.vacancies[lineage]; len(waiting) > 0 {
			o.moves[pod.UID], o.vacancies[lineage] = waiting[0], waiting[1:]
		}
	}
	if !o.evicted[pod.UID] && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }) {
		o.evicted[pod.UID] = true
		o.vacancies[lineage] = append(o.vacancies[lineage], o.moves[pod.UID]+1)
	}
}

func chosen(claim *v1.NodeClaim) bool {
	return claim != nil && (claim.DeletionTimestamp != nil || claim.Annotations["berth.sh/move"] != "")
}

func (o *observer) sawClaim(claim *v1.NodeClaim, budget func(int) int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	news := chosen(claim) && !chosen(o.claims[claim.Name])
	o.claims[claim.Name] = claim
	pool := lo.Filter(lo.Values(o.claims), func(c *v1.NodeClaim, _ int) bool {
		return c.Labels[v1.LabelNodePool] == claim.Labels[v1.LabelNodePool] && meta.IsStatusConditionTrue(c.Status.Conditions, v1.ConditionInitialized) &&
			!meta.IsStatusConditionTrue(c.Status.Conditions, v1.ConditionInstanceTerminating)
	})
	if news && claim.DeletionTimestamp == nil && lo.CountBy(pool, chosen) > budget(len(pool)) {
		o.overBudget = append(o.overBudget, claim.Name)
	}
}

func (o *observer) forgetClaim(object any) {
	o.mu.Lock()
	defer o.mu.Unlock()
	name, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(object) // every API object has one
	delete(o.claims, name)
}

func (o *observer) evictions() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.evicted)
}

// timesMoved counts pods by how often they have been moved.
func (o *observer) timesMoved(pods []corev1.Pod) map[int]int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return lo.CountValuesBy(pods, func(pod corev1.Pod) int { return o.moves[pod.UID] })
}

func (o *observer) expectBudgetsKept(s *sandbox) {
	s.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.overBudget) > 0 {
		s.t.Errorf("chosen beyond the budget: %v", o.overBudget)
	}
}

// metricSum adds up the series of one of the running berth's metrics.
func (s *sandbox) metricSum(name string) (sum float64) {
	s.t.Helper()
	response, err := http.Get(s.berth.MetricsURL)
	must(s.t, err)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			must(s.t, err)
			sum += value
		}
	}
	return sum
}
