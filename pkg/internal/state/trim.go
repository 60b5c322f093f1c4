package state

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Trim drops from an object, in place, the bulky parts that no decision reads: among them every environment value and
// command. It has the form of an informer's transform.
func Trim(object any) (any, error) {
	meta, ok := object.(metav1.Object)
	if !ok {
		return object, nil
	}
	meta.SetManagedFields(nil)
	delete(meta.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	switch o := object.(type) {
	case *corev1.Pod:
		trimPodSpec(&o.Spec)
		trimStatuses(o.Status.InitContainerStatuses)
		trimStatuses(o.Status.ContainerStatuses)
		o.Status.EphemeralContainerStatuses, o.Status.PodIPs, o.Status.HostIPs = nil, nil, nil
	case *appsv1.DaemonSet:
		trimPodSpec(&o.Spec.Template.Spec)
	case *corev1.PodTemplate:
		trimPodSpec(&o.Template.Spec)
	case *corev1.Node:
		o.Status.Images = nil
	}
	return object, nil
}

func trimPodSpec(spec *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, Image: c.Image, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy,
			}
			for _, mount := range c.VolumeMounts { // a drain knows a storage driver's mount pods by these
				if mount.MountPropagation != nil {
					containers[i].VolumeMounts = append(containers[i].VolumeMounts, mount)
				}
			}
		}
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil
	})
	if len(spec.Volumes) == 0 {
		spec.Volumes = nil
	}
	spec.EphemeralContainers, spec.SecurityContext, spec.ImagePullSecrets, spec.DNSConfig = nil, nil, nil, nil
}

func trimStatuses(statuses []corev1.ContainerStatus) {
	for i, s := range statuses {
		statuses[i] = corev1.ContainerStatus{
			Name: s.Name, Ready: s.Ready, Resources: s.Resources, AllocatedResources: s.AllocatedResources,
			State: corev1.ContainerState{Waiting: s.State.Waiting, Running: s.State.Running},
		}
	}
}
