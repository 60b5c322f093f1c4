package admission

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

func containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// defaultPodRequests gives a pod with pod-level limits its missing pod-level requests: of CPU and memory, what its
// containers ask if they ask for any, and otherwise the limit.
func defaultPodRequests(spec *corev1.PodSpec) {
	if spec.Resources == nil || len(spec.Resources.Limits) == 0 {
		return
	}
	summed := resource.AggregateContainerRequests(&corev1.Pod{Spec: *spec}, resource.PodResourcesOptions{})
	for name := range summed {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			delete(summed, name)
		}
	}
	fill(&spec.Resources.Requests, summed)
	fill(&spec.Resources.Requests, spec.Resources.Limits)
}

// applyLimitRange also applies the range's own defaults, which a file does not show: a missing default limit is the
// maximum, and a missing default request is the default limit, else the minimum.
func applyLimitRange(spec *corev1.PodSpec, limitRange *corev1.LimitRange) {
	for _, item := range limitRange.Spec.Limits {
		if item.Type != corev1.LimitTypeContainer {
			continue
		}
		for container := range containers(spec) {
			for _, defaults := range []corev1.ResourceList{item.Default, item.Max} {
				fill(&container.Resources.Limits, defaults)
			}
			for _, defaults := range []corev1.ResourceList{item.DefaultRequest, item.Default, item.Max, item.Min} {
				fill(&container.Resources.Requests, defaults)
			}
		}
	}
}
