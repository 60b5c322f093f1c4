package eviction

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
)

// Protected reports whether a pod's do-not-disrupt annotation is in force. With a zero now, a duration never runs out.
func Protected(pod *corev1.Pod, now time.Time) bool {
	value, ok := pod.Annotations[v1.AnnotationDoNotDisrupt]
	if !ok || Finished(pod) || pod.DeletionTimestamp != nil {
		return false
	}
	if value == "true" {
		return true
	}
	length, err := time.ParseDuration(value)
	if err != nil || length <= 0 {
		return false
	}
	return pod.Status.StartTime == nil || now.Before(pod.Status.StartTime.Add(length))
}

// InvalidProtection reports whether a pod has a do-not-disrupt annotation whose value protects nothing.
func InvalidProtection(pod *corev1.Pod) bool {
	value, ok := pod.Annotations[v1.AnnotationDoNotDisrupt]
	if !ok || value == "true" {
		return false
	}
	length, err := time.ParseDuration(value)
	return err != nil || length <= 0
}

// SafeToEvict is the Cluster Autoscaler's annotation by which a pod says whether evicting it loses anything.
const SafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// LostWork says why evicting a pod would lose its work, or returns "". A pod that belongs to its node has none to lose.
func LostWork(pod *corev1.Pod) string {
	switch safe := pod.Annotations[SafeToEvict]; {
	case safe == "true" || Finished(pod) || pod.DeletionTimestamp != nil || Static(pod) || OwnedBy(pod, "DaemonSet"):
		return ""
	case safe == "false":
		return "says that it is not safe to evict"
	case metav1.GetControllerOfNoCopy(pod) == nil && !marks.Detached(pod):
		return "has no controller to recreate it"
	case RunsToCompletion(pod):
		return "runs to completion, and would have to start again"
	}
	return ""
}

// RunsToCompletion reports whether a pod is meant to end by itself.
func RunsToCompletion(pod *corev1.Pod) bool {
	restarts := pod.Spec.RestartPolicy
	return OwnedBy(pod, "Job") || restarts == corev1.RestartPolicyNever || restarts == corev1.RestartPolicyOnFailure
}

// Budgets foretells the Eviction API's answers. It files each PodDisruptionBudget under one label that it demands.
type Budgets map[label][]budget

// label has no key for the budgets of a namespace that demand no particular label.
type label struct{ namespace, key, value string }

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// NewBudgets indexes PodDisruptionBudgets. As in the API server, one with a broken selector matches nothing.
func NewBudgets(all []*policyv1.PodDisruptionBudget) Budgets {
	budgets := Budgets{}
	for _, pdb := range all {
		if pdb.Spec.Selector == nil {
			continue
		}
		selector := labels.SelectorFromValidatedSet(pdb.Spec.Selector.MatchLabels) // validating takes far longer
		if len(pdb.Spec.Selector.MatchExpressions) > 0 {
			var err error
			if selector, err = metav1.LabelSelectorAsSelector(pdb.Spec.Selector); err != nil {
				continue
			}
		}
		under := label{namespace: pdb.Namespace}
		for key, value := range pdb.Spec.Selector.MatchLabels {
			if key > under.key {
				under.key, under.value = key, value
			}
		}
		budgets[under] = append(budgets[under], budget{pdb, selector})
	}
	return budgets
}

// matching returns a pod's budgets, by name.
func (b Budgets) matching(pod *corev1.Pod) []budget {
	var matches []budget
	look := func(key, value string) {
		for _, candidate := range b[label{pod.Namespace, key, value}] {
			if candidate.selector.Matches(labels.Set(pod.Labels)) {
				matches = append(matches, candidate)
			}
		}
	}
	look("", "")
	for key, value := range pod.Labels {
		look(key, value)
	}
	slices.SortFunc(matches, func(a, b budget) int { return strings.Compare(a.Name, b.Name) })
	return matches
}

// Covering returns the budgets that match a pod, by name.
func (b Budgets) Covering(pod *corev1.Pod) (all []*policyv1.PodDisruptionBudget) {
	for _, match := range b.matching(pod) {
		all = append(all, match.PodDisruptionBudget)
	}
	return all
}

// Cover reports whether any budget matches a pod.
func (b Budgets) Cover(pod *corev1.Pod) bool { return len(b.matching(pod)) > 0 }

// Refusal says why the Eviction API would refuse to evict a pod now, or returns "". It also reports whether that will
// pass by itself, once the other pods of the budget are healthy again.
func (b Budgets) Refusal(pod *corev1.Pod) (why string, passing bool) {
	if pod.DeletionTimestamp != nil || Finished(pod) || pod.Status.Phase == corev1.PodPending {
		return "", false
	}
	matches := b.matching(pod)
	if len(matches) == 0 {
		return "", false
	}
	switch match := matches[0].PodDisruptionBudget; {
	case len(matches) > 1:
		return fmt.Sprintf("PodDisruptionBudgets %s and %s both match it", match.Name, matches[1].Name), false
	case !ready(pod) && allowsUnhealthy(match):
		return "", false
	case match.Status.ObservedGeneration < match.Generation:
		return fmt.Sprintf("PodDisruptionBudget %s has not been evaluated since it changed", match.Name), true
	case match.Status.DisruptionsAllowed <= 0:
		return fmt.Sprintf("PodDisruptionBudget %s allows no disruption", match.Name),
			match.Status.ExpectedPods > match.Status.DesiredHealthy
	default:
		return "", false
	}
}

// NeverAllows reports whether a pod's one budget is met, and would allow no disruption however healthy its pods were.
func (b Budgets) NeverAllows(pod *corev1.Pod) bool {
	why, passing := b.Refusal(pod)
	if why == "" || passing {
		return false
	}
	matches := b.matching(pod)
	return len(matches) == 1 && matches[0].Status.CurrentHealthy >= matches[0].Status.DesiredHealthy
}

func allowsUnhealthy(pdb *policyv1.PodDisruptionBudget) bool {
	if policy := pdb.Spec.UnhealthyPodEvictionPolicy; policy != nil && *policy == policyv1.AlwaysAllow {
		return true
	}
	return pdb.Status.DesiredHealthy > 0 && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
