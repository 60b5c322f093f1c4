package snapshot

import corev1 "k8s.io/api/core/v1"

// SchedulerRefusal returns the condition in which the scheduler says that it found no node for a pod, or nil.
func SchedulerRefusal(pod *corev1.Pod) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if pod.Spec.NodeName == "" && c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}
