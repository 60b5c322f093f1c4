package snapshot

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/berth-autoscaler/berth/pkg/internal/core/device"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// keyVersion changes whenever KeyOf does, so that an old key matches no pod rather than a wrong one.
const keyVersion = "1"

// Pod is a pod that is not finished.
type Pod struct {
	// class is nil unless it is bound.
	class *podClass
	// Name is "namespace/name".
	Name   string
	Object *corev1.Pod
	// Node is where the pod is bound, or nil.
	Node *Node
	// Daemon is true of a DaemonSet's pod and of a static pod, which belong to their node.
	Daemon bool
	// Origin is set for a virtual pod, and Gang for one that gets room only together with others.
	Origin *VirtualPods
	Gang   *Gang
	// Requests leaves out attachments. For a running pod that may be placed, they are those of its successor.
	Requests resources.Vector
	// Drivers are the CSI drivers that the pod needs, and Attachments the number of its volumes that they serve.
	Drivers     []string
	Attachments int

	// The rest is set for the pods that may be placed: the pending ones, and with ForMoves the movable ones.
	// Each has a Shape or a Refusal.
	Shape   *Shape
	Refusal *volume.Refusal
	Volumes *volume.Needs
	// Selected is the only node that the pod can have, because its claims are binding there.
	Selected *Node

	spec *spec
	// claims is nil for a pod without resource claims.
	claims *device.Needs
	// sharing holds the rules that come from volumes used by other pods too.
	sharing *sharing
	// replicas becomes Shape.Replicas.
	replicas []*topology.Counter
	key      string
}

// Virtual reports whether the pod only stands for room, and is not in the cluster.
func (p *Pod) Virtual() bool { return p.Origin != nil }

// Spare reports whether the pod is a chunk of a buffer.
func (p *Pod) Spare() bool { return p.Origin != nil && p.Origin.Spare }

// Movable reports whether the pod, or a successor, needs another node when its own goes.
func (p *Pod) Movable() bool {
	if p.settled() {
		return !p.Daemon
	}
	if p.Daemon || marks.Detached(p.Object) { // the successor of a detached pod exists already
		return false
	}
	owner := metav1.GetControllerOfNoCopy(p.Object)
	return p.Object.DeletionTimestamp == nil || owner != nil && owner.Kind == "StatefulSet"
}

// Detached reports whether the pod runs on while its successor starts.
func (p *Pod) Detached() bool {
	return !p.settled() && marks.Detached(p.Object) && p.Object.DeletionTimestamp == nil
}

// settled spares a round, which asks many times, the reading of each pod.
func (p *Pod) settled() bool { return p.class != nil && p.class.settled }

// HeldNodeClaims names the NodeClaims whose marks.HoldTaint the pod tolerates, the latest first.
func (p *Pod) HeldNodeClaims() []string {
	var claims []string
	for _, toleration := range slices.Backward(p.Object.Spec.Tolerations) {
		if toleration.Key == marks.HoldTaint {
			claims = append(claims, toleration.Value)
		}
	}
	return claims
}

// Key is KeyOf the pod.
func (p *Pod) Key() string {
	if p.key == "" {
		p.key = KeyOf(p.Object)
	}
	return p.key
}

// NameHash tells the pod from its twins. It is stored on claims, so it must never change.
func (p *Pod) NameHash() uint32 { return crc32.ChecksumIEEE([]byte(p.Name)) }

// KeyOf returns a short name that a pod shares with its twins and successors. It is stored on claims, so it ignores
// what changes while a pod waits: berth's own tolerations and the state of its volumes.
func KeyOf(pod *corev1.Pod) string {
	text := fmt.Appendf(nil, "%q", pod.Namespace)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		text = fmt.Appendf(text, "%q%q", owner.Kind, owner.Name)
	} else {
		text = requirements.Selector{requirements.FromMap(pod.Labels)}.AppendKey(text)
	}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		text = fmt.Appendf(text, "%q%d", name, resources.Amount(name, requests[name]))
	}
	for _, selector := range requirements.OfPod(&pod.Spec) {
		text = selector.AppendKey(text)
	}
	text = requirements.AppendTolerations(text, pod.Spec.Tolerations)
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil || v.Ephemeral != nil {
			text = append(text, 'v')
		}
	}
	sum := sha256.Sum256(text)
	return keyVersion + "-" + hex.EncodeToString(sum[:6])
}

// Workload names, as "namespace/name", what a person would say that the pod belongs to.
func (p *Pod) Workload() string {
	if p.Virtual() {
		return p.Origin.Name
	}
	owner := metav1.GetControllerOfNoCopy(p.Object)
	if owner == nil {
		return p.Name
	}
	name := owner.Name
	if hash := p.Object.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; owner.Kind == "ReplicaSet" && hash != "" {
		name = strings.TrimSuffix(name, "-"+hash)
	}
	return p.Object.Namespace + "/" + name
}

// Workloads sums pods up for people, naming at most so many workloads: "shop/web x12, shop/cart x2, 3 more".
func Workloads(pods []*Pod, most int) string {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[pod.Workload()]++
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	var parts []string
	for i, name := range names {
		switch {
		case i == most:
			return strings.Join(append(parts, fmt.Sprintf("%d more", len(names)-most)), ", ")
		case counts[name] > 1:
			name = fmt.Sprintf("%s x%d", name, counts[name])
		}
		parts = append(parts, name)
	}
	return strings.Join(parts, ", ")
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func isDaemon(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool {
		return o.Kind == "DaemonSet" || o.Kind == "Node"
	})
}
