package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// What a node that is leaving may wait for, beside KeptPodBudget and KeptDoNotDisrupt. JSON and metrics carry these.
const (
	WaitsForReplacement = "Replacement"
	WaitsForSuccessor   = "Successor"
	WaitsForPods        = "Pods"
	WaitsForFinalizer   = "Finalizer"
	WaitsForVolume      = "Volume"
	WaitsForInstance    = "Instance"
)

// Wait is something that a node's removal waits for.
type Wait struct {
	Cause   string    `json:"cause"`
	Object  string    `json:"object"`
	Message string    `json:"message"`
	Since   time.Time `json:"since,omitzero"`
	// Remedy is empty if the wait ends by itself.
	Remedy string `json:"remedy,omitempty"`
}

// Waits says what a node's removal waits for, those that need a person first. It is empty for a node that stays.
func (g *Guard) Waits(n *snapshot.Node) []Wait {
	began, move := removalOf(n)
	if began.IsZero() {
		return nil
	}
	var waits []Wait
	for _, name := range move.Replacements {
		if r := g.snap.Node(name); r != nil && !open(r) {
			waits = append(waits, Wait{WaitsForReplacement, "NodeClaim " + name,
				"its replacement " + name + " is not ready for pods yet", began, ""})
		}
	}
	ending := conditionOf(n, v1.ConditionInstanceTerminating)
	if ending.Status != metav1.ConditionTrue {
		waits = append(waits, g.podWaits(n, began)...)
	}
	if detached := conditionOf(n, v1.ConditionVolumesDetached); detached.Status == metav1.ConditionUnknown {
		waits = append(waits, g.volumeWaits(n, detached.LastTransitionTime.Time)...)
	}
	waits = append(waits, finalizerWaits(n)...)
	if len(waits) == 0 && ending.Status == metav1.ConditionTrue {
		waits = append(waits, Wait{WaitsForInstance, n.NodeClaim.Status.ProviderID,
			"EC2 is terminating its instance", ending.LastTransitionTime.Time, ""})
	}
	slices.SortStableFunc(waits, func(a, b Wait) int { return min(len(b.Remedy), 1) - min(len(a.Remedy), 1) })
	return waits
}

// removalOf returns when a node began to go, and the move that takes it if one does.
func removalOf(n *snapshot.Node) (began time.Time, move marks.Removal) {
	if n.NodeClaim != nil {
		if move, _ = marks.RemovalOf(n.NodeClaim.Annotations); marks.Deleted(n.NodeClaim) {
			return cmp.Or(move.Started, n.NodeClaim.DeletionTimestamp.Time), marks.Removal{}
		}
	}
	if n.Object != nil && n.Object.DeletionTimestamp != nil {
		return n.Object.DeletionTimestamp.Time, move
	}
	return move.Started, move
}

func conditionOf(n *snapshot.Node, conditionType string) metav1.Condition {
	if n.NodeClaim == nil {
		return metav1.Condition{}
	}
	return lo.FromPtr(meta.FindStatusCondition(n.NodeClaim.Status.Conditions, conditionType))
}

func (g *Guard) podWaits(n *snapshot.Node, began time.Time) (waits []Wait) {
	var others []*snapshot.Pod
	for _, pod := range n.Pods() {
		object := pod.Object
		refusal, passing := g.pdbs().Refusal(object)
		switch {
		case pod.Daemon && !eviction.Drainable(object):
		case object.DeletionTimestamp != nil && len(object.Finalizers) > 0:
			waits = append(waits, finalizerWait("Pod "+pod.Name, object, object.Finalizers))
		case pod.Detached():
			waits = append(waits, Wait{WaitsForSuccessor, "Pod " + pod.Name,
				"pod " + pod.Name + " runs until its successor is ready", began, ""})
		case eviction.Protected(object, g.snap.Now):
			waits = append(waits,
				Wait{KeptDoNotDisrupt, "Pod " + pod.Name, g.checkPod(pod, podAnnotation).Message, began,
					"wait for the pod to end, or remove the annotation"})
		case refusal != "":
			pdb := g.pdbs().Covering(object)[0]
			remedy := "lower its minAvailable, raise its maxUnavailable, or add a replica"
			if passing {
				remedy = "make its other pods ready, or " + remedy
			}
			waits = append(waits, Wait{KeptPodBudget, "PodDisruptionBudget " + pdb.Namespace + "/" + pdb.Name,
				fmt.Sprintf("pod %s cannot be evicted: %s, with %d of %d pods healthy and %d required", pod.Name,
					refusal, pdb.Status.CurrentHealthy, pdb.Status.ExpectedPods, pdb.Status.DesiredHealthy),
				began, remedy})
		case eviction.Drainable(object):
			others = append(others, pod)
		}
	}
	if len(others) > 0 {
		waits = append(waits, Wait{WaitsForPods, "Pod " + others[0].Name,
			"pods have yet to be evicted or to stop: " + snapshot.Workloads(others, 3), began, ""})
	}
	return waits
}

func (g *Guard) volumeWaits(n *snapshot.Node, since time.Time) []Wait {
	return lo.FilterMap(g.snap.Attachments, func(a *storagev1.VolumeAttachment, _ int) (Wait, bool) {
		if a.Spec.NodeName != n.Name {
			return Wait{}, false
		}
		name := lo.FromPtrOr(a.Spec.Source.PersistentVolumeName, a.Name)
		message := "volume " + name + " has not detached"
		if a.Status.DetachError != nil {
			message += ": " + a.Status.DetachError.Message
		}
		remedy := "read the logs of the controller of " + a.Spec.Attacher +
			"; after --volume-detach-timeout berth terminates the instance, which frees the volume"
		return Wait{WaitsForVolume, "PersistentVolume " + name, message, since, remedy}, true
	})
}

// finalizerWaits names other controllers' finalizers, once berth has taken off its own.
func finalizerWaits(n *snapshot.Node) (waits []Wait) {
	add := func(name string, object metav1.Object) {
		if all := object.GetFinalizers(); object.GetDeletionTimestamp() != nil && len(all) > 0 &&
			!slices.Contains(all, v1.TerminationFinalizer) {
			waits = append(waits, finalizerWait(name, object, all))
		}
	}
	if n.Object != nil {
		add("Node "+n.Name, n.Object)
	}
	if n.NodeClaim != nil {
		add("NodeClaim "+n.NodeClaim.Name, n.NodeClaim)
	}
	return waits
}

func finalizerWait(name string, object metav1.Object, finalizers []string) Wait {
	return Wait{WaitsForFinalizer, name, name + " has the finalizer " + strings.Join(finalizers, ", "),
		object.GetDeletionTimestamp().Time, "mend the controller that owns the finalizer, or remove it if that is gone"}
}
