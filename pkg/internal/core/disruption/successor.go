package disruption

import (
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/workload"
)

// endpointLag is how long a successor must have been ready, so that Services have begun to send to it.
const endpointLag = 3 * time.Second

// Handover is the next step in taking a pod off its node.
type Handover int

const (
	// Evict is for a pod that its workload can do without, or that cannot have a second copy.
	Evict Handover = iota
	// Detach has the pod's ReplicaSet start a successor while the pod runs on.
	Detach
	// Await is for a pod whose successor is not ready yet, or may not start yet.
	Await
	// Reattach is for a detached pod whose node stays after all, and Delete for one whose Deployment wants no pods.
	Reattach
	Delete
)

// Successors decides which pods are replaced before they are evicted. It serves one goroutine at a time.
type Successors struct {
	in    *snapshot.Input
	index *workload.Index
	pdbs  func() eviction.Budgets

	// These are made on first use. leaving and optedOut hold the names of nodes.
	leaving, optedOut sets.Set[string]
	shareable         sets.Set[types.NamespacedName]
}

// NewSuccessors reads the input's pods, nodes, pools, PVCs and PodDisruptionBudgets.
func NewSuccessors(in *snapshot.Input, index *workload.Index) *Successors {
	pdbs := sync.OnceValue(func() eviction.Budgets { return eviction.NewBudgets(in.Budgets) })
	return &Successors{in: in, index: index, pdbs: pdbs}
}

func (s *Successors) load() {
	if s.leaving != nil {
		return
	}
	s.leaving, s.optedOut, s.shareable = sets.New[string](), sets.New[string](), sets.New[types.NamespacedName]()
	pools := lo.KeyBy(s.in.NodePools, (*v1.NodePool).GetName)
	for _, node := range s.in.Nodes {
		if node.DeletionTimestamp != nil || eviction.HasTaint(node, v1.TaintDisrupted) {
			s.leaving.Insert(node.Name)
		}
		if pool := pools[node.Labels[v1.LabelNodePool]]; pool != nil && optsOut(pool) {
			s.optedOut.Insert(node.Name)
		}
	}
	for _, pvc := range s.in.PVCs {
		if shareable(pvc) {
			s.shareable.Insert(types.NamespacedName{Namespace: pvc.Namespace, Name: pvc.Name})
		}
	}
}

func optsOut(object metav1.Object) bool {
	return object.GetAnnotations()[marks.SuccessorFirst] == "false"
}

func shareable(pvc *corev1.PersistentVolumeClaim) bool {
	return lo.Some(pvc.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany, corev1.ReadOnlyMany})
}

// NoOverlap says why a pod's successor cannot run beside it, or returns "".
func (s *Successors) NoOverlap(pod *corev1.Pod) string {
	w := s.index.Of(pod)
	if w == nil || w.Deployment == nil || pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == "" {
		return "it is not a Deployment's"
	}
	s.load()
	exclusive := func(v corev1.Volume) bool {
		pvc := v.PersistentVolumeClaim
		return v.AWSElasticBlockStore != nil || v.ISCSI != nil || v.RBD != nil ||
			pvc != nil && !s.shareable.Has(types.NamespacedName{Namespace: pod.Namespace, Name: pvc.ClaimName})
	}
	switch {
	case s.in.Settings.EvictFirst || optsOut(pod) || optsOut(w.Deployment) || s.optedOut.Has(pod.Spec.NodeName):
		return "starting the successor first is turned off"
	case w.MaxSurge() == 0:
		return "its Deployment's strategy allows no surge"
	case slices.ContainsFunc(pod.Spec.Volumes, exclusive):
		return "it has a volume that only one node can use"
	case slices.ContainsFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		return c.ResourceClaimName != nil
	}):
		return "it would share its devices with its successor"
	case repelsItsSuccessor(pod):
		return "its anti-affinity keeps a second copy out of its zone"
	case !eviction.Drainable(pod) || eviction.StageOf(pod) > eviction.Critical:
		return "it stays on its node to the end"
	case !s.index.QuotaAllowsSurge(pod):
		return "its ResourceQuota has no room for a second copy"
	}
	return ""
}

// repelsItsSuccessor passes over anti-affinity by hostname, as it does host ports: the successor gets another node.
func repelsItsSuccessor(pod *corev1.Pod) bool {
	terms := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return term.TopologyKey != corev1.LabelHostname && (err != nil || selector.Matches(labels.Set(pod.Labels)))
	})
}

// Next is the step for a pod whose node is to go, or for any detached pod.
func (s *Successors) Next(pod *corev1.Pod) Handover {
	w := s.index.Of(pod)
	if marks.Detached(pod) {
		s.load()
		switch {
		case w.Wanted() == 0:
			return Delete
		case !s.leaving.Has(pod.Spec.NodeName) && s.index.HasReplicaSet(w):
			return Reattach
		}
		refusal, _ := s.pdbs().Refusal(pod)
		return lo.Ternary(refusal == "" && s.served(w, pod), Evict, Await)
	}
	ready, _ := workload.Condition(pod, corev1.PodReady)
	switch {
	case !ready || w == nil || w.Wanted() == 0:
		return Evict
	case s.served(w, pod) && !s.pdbs().NeverAllows(pod), s.NoOverlap(pod) != "":
		return Evict
	case s.index.SurgeLeft(w) <= 0:
		return Await
	}
	return Detach
}

// Detached counts a pod that has been detached since the input was read.
func (s *Successors) Detached(pod *corev1.Pod) {
	replicas := s.index.ReplicasOf(s.index.Of(pod))
	replicas.Detached = append(replicas.Detached, pod)
}

// served reports whether a Deployment has another pod that is available, on a node that stays.
func (s *Successors) served(w *workload.Workload, without *corev1.Pod) bool {
	s.load()
	return slices.ContainsFunc(s.index.ReplicasOf(w).Owned, func(pod *corev1.Pod) bool {
		ready, since := workload.Condition(pod, corev1.PodReady)
		return ready && pod.Name != without.Name && !s.leaving.Has(pod.Spec.NodeName) &&
			(s.in.Now.IsZero() || s.in.Now.Sub(since) >= w.MinReady+endpointLag)
	})
}

// MeetsBudget reports whether a successor would let a pod go whose PodDisruptionBudget never does otherwise.
func (s *Successors) MeetsBudget(pod *corev1.Pod) bool {
	return marks.Detached(pod) || s.pdbs().NeverAllows(pod) && s.NoOverlap(pod) == ""
}

// CausesOutage reports whether moving a pod leaves its workload without one for a while.
func (s *Successors) CausesOutage(pod *corev1.Pod) bool {
	w := s.index.Of(pod)
	return w != nil && lo.FromPtr(w.Replicas) == 1 && w.Wanted() <= 1 && s.NoOverlap(pod) != ""
}
