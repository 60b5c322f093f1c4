package admission

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var daemonTolerations = []corev1.Toleration{
	exists(corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute),
	exists(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute),
	exists(corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodeMemoryPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodePIDPressure, corev1.TaintEffectNoSchedule),
	exists(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule),
}

// DaemonSet returns a copy of the set whose template is admitted, and has the tolerations that its controller adds.
func (d *Defaults) DaemonSet(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	spec := d.Pod(set.Namespace, &set.Spec.Template).Spec
	tolerate(&spec, daemonTolerations...)
	if spec.HostNetwork {
		tolerate(&spec, exists(corev1.TaintNodeNetworkUnavailable, corev1.TaintEffectNoSchedule))
	}
	admitted := *set
	admitted.Spec.Template.Spec = spec
	return &admitted
}

func exists(key string, effect corev1.TaintEffect) corev1.Toleration {
	return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
}
