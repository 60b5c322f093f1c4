package marks

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

const (
	// SuccessorFirst, with the value "false" on a Deployment, a pod or a NodePool, has pods evicted before their
	// successors start.
	SuccessorFirst = "berth.sh/successor-first"
	// DeletionCost is on a pod whose pod-deletion-cost berth has set, and has the same value.
	DeletionCost = "berth.sh/deletion-cost"

	// detachedPrefix is put before a pod's pod-template-hash. Kubernetes' own hashes have no vowels.
	detachedPrefix = "berth-"
)

// Detached reports whether berth has taken a pod out of its ReplicaSet, so that a successor starts while it runs.
// The label is the whole record, so any later process can finish the handover or undo it.
func Detached(pod *corev1.Pod) bool {
	return strings.HasPrefix(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey], detachedPrefix)
}

// Detach makes a pod's ReplicaSet let go of it. Services do not select by this label, and keep the pod.
func Detach(pod *corev1.Pod) {
	if !Detached(pod) {
		pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = detachedPrefix +
			pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
}

// Reattach undoes Detach. The ReplicaSet adopts the pod again, and gives up its least ready one.
func Reattach(pod *corev1.Pod) {
	if hash, ok := strings.CutPrefix(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey], detachedPrefix); ok {
		pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	}
}

// GoesFirst reports whether a pod has berth's deletion cost.
func GoesFirst(pod *corev1.Pod) bool { return pod.Annotations[DeletionCost] != "" }
