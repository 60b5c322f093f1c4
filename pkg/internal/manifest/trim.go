package manifest

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/revision"
	"github.com/berth-autoscaler/berth/pkg/internal/core/validation"
)

// keptDomains are those whose annotations planning reads. Any other may hold anything, passwords included.
var keptDomains = []string{
	"berth.sh", "karpenter.sh", "karpenter.k8s.aws", "autoscaling.x-k8s.io", "cluster-autoscaler.kubernetes.io",
	"pv.kubernetes.io", "volume.kubernetes.io", "volume.beta.kubernetes.io", "storage.alpha.kubernetes.io",
	"storageclass.kubernetes.io", "storageclass.beta.kubernetes.io", "controller.kubernetes.io",
}

var keptAnnotations = []string{corev1.MirrorPodAnnotationKey, "kubernetes.io/config.source", "eks.amazonaws.com/compute-type"}

// trim keeps of an object what planning reads. It runs on every object as it is read, so a plan cannot come to
// depend on something that a snapshot leaves out. It names what stays, so that new fields are dropped too.
func trim(obj object) {
	trimAnnotations(obj.GetAnnotations())
	switch o := obj.(type) {
	case *corev1.Pod:
		trimPodSpec(&o.Spec)
		trimPodStatus(&o.Status)
	case *corev1.PodTemplate:
		trimTemplate(&o.Template)
	case *appsv1.DaemonSet:
		trimTemplate(&o.Spec.Template)
	case *appsv1.StatefulSet:
		for i := range o.Spec.VolumeClaimTemplates {
			trimAnnotations(o.Spec.VolumeClaimTemplates[i].Annotations)
		}
	case *corev1.Node:
		o.Status.Images, o.Status.Addresses = nil, nil
	case *corev1.PersistentVolume:
		trimVolume(&o.Spec)
	case *storagev1.StorageClass:
		o.MountOptions = nil
		maps.DeleteFunc(o.Parameters, func(key, _ string) bool {
			return !slices.Contains([]string{"zone", "zones", "type"}, strings.ToLower(key))
		})
	case *storagev1.VolumeAttachment:
		o.Status.AttachmentMetadata = nil
		if spec := o.Spec.Source.InlineVolumeSpec; spec != nil {
			trimVolume(spec)
		}
	case *awsv1.EC2NodeClass:
		trimClass(o)
	}
	if w := asWorkload(obj); w != nil {
		trimTemplate(w.template)
	}
}

// annotationRevision keeps the hash of a class whose user data has been dropped.
const annotationRevision = "berth.sh/snapshot-revision"

func trimClass(class *awsv1.EC2NodeClass) {
	if class.Spec.UserData != nil {
		validation.DefaultNodeClass(class)
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, annotationRevision, revision.Class(class))
		class.Spec.UserData = nil
	}
}

// ClassRevision is revision.Class for a class that was read by this package.
func ClassRevision(class *awsv1.EC2NodeClass) string {
	if saved := class.Annotations[annotationRevision]; saved != "" {
		return saved
	}
	return revision.Class(class)
}

func trimAnnotations(annotations map[string]string) {
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		domain, _, _ := strings.Cut(key, "/")
		return !slices.Contains(keptDomains, domain) && !slices.Contains(keptAnnotations, key)
	})
}

func trimTemplate(template *corev1.PodTemplateSpec) {
	trimAnnotations(template.Annotations)
	trimPodSpec(&template.Spec)
}

func trimPodSpec(spec *corev1.PodSpec) {
	*spec = corev1.PodSpec{
		InitContainers: trimContainers(spec.InitContainers), Containers: trimContainers(spec.Containers), Volumes: trimPodVolumes(spec.Volumes),
		Resources: spec.Resources, Overhead: spec.Overhead, ResourceClaims: spec.ResourceClaims, RuntimeClassName: spec.RuntimeClassName,
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
		TopologySpreadConstraints: spec.TopologySpreadConstraints, HostNetwork: spec.HostNetwork, OS: spec.OS,
		SchedulerName: spec.SchedulerName, SchedulingGates: spec.SchedulingGates, RestartPolicy: spec.RestartPolicy,
		Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, PreemptionPolicy: spec.PreemptionPolicy,
		TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
	}
}

func trimContainers(containers []corev1.Container) []corev1.Container {
	for i, c := range containers {
		containers[i] = corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
	}
	return containers
}

func trimPodVolumes(volumes []corev1.Volume) (kept []corev1.Volume) {
	for _, v := range volumes {
		source := corev1.VolumeSource{
			PersistentVolumeClaim: v.PersistentVolumeClaim, Ephemeral: v.Ephemeral, AWSElasticBlockStore: v.AWSElasticBlockStore,
			GCEPersistentDisk: v.GCEPersistentDisk, AzureDisk: v.AzureDisk, Cinder: v.Cinder, PortworxVolume: v.PortworxVolume, ISCSI: v.ISCSI, RBD: v.RBD,
		}
		if v.CSI != nil {
			source.CSI = &corev1.CSIVolumeSource{Driver: v.CSI.Driver}
		}
		if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			trimAnnotations(v.Ephemeral.VolumeClaimTemplate.Annotations)
		}
		if source != (corev1.VolumeSource{}) {
			kept = append(kept, corev1.Volume{Name: v.Name, VolumeSource: source})
		}
	}
	return kept
}

func trimPodStatus(status *corev1.PodStatus) {
	for _, list := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i, s := range list {
			list[i] = corev1.ContainerStatus{Name: s.Name, Ready: s.Ready, Resources: s.Resources, AllocatedResources: s.AllocatedResources}
		}
	}
	*status = corev1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, Conditions: status.Conditions, NominatedNodeName: status.NominatedNodeName, StartTime: status.StartTime,
		InitContainerStatuses: status.InitContainerStatuses, ContainerStatuses: status.ContainerStatuses,
		Resize: status.Resize, Resources: status.Resources, AllocatedResources: status.AllocatedResources,
	}
}

func trimVolume(spec *corev1.PersistentVolumeSpec) {
	spec.MountOptions = nil
	if spec.CSI != nil {
		spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: spec.CSI.Driver, VolumeHandle: spec.CSI.VolumeHandle, ReadOnly: spec.CSI.ReadOnly}
	}
	if spec.FlexVolume != nil {
		spec.FlexVolume = &corev1.FlexPersistentVolumeSource{Driver: spec.FlexVolume.Driver}
	}
}
