package admission

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var daemonTolerations = []corev1.Toleration{
	exists(corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute),
	exists(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute),
	exists(corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodeMemoryPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodePIDPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule),
}

// DaemonPod returns the pod that a DaemonSet would run, named after the set and tied to no node, with the
// tolerations that the DaemonSet controller adds.
func (d *Defaults) DaemonPod(set *appsv1.DaemonSet) *corev1.Pod {
	pod := d.Pod(set.Namespace, &set.Spec.Template)
	pod.Name = set.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	tolerate(&pod.Spec, daemonTolerations...)
	if pod.Spec.HostNetwork {
		tolerate(&pod.Spec, exists(corev1.TaintNodeNetworkUnavailable, corev1.TaintEffectNoSchedule))
	}
	return pod
}

// DaemonSet returns a copy of the set whose template is that of DaemonPod.
func (d *Defaults) DaemonSet(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	admitted := *set
	admitted.Spec.Template.Spec = d.DaemonPod(set).Spec
	return &admitted
}

func exists(key string, effect corev1.TaintEffect) corev1.Toleration {
	return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
}
