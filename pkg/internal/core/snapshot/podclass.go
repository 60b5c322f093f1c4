package snapshot

import (
	"encoding/binary"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// podClass is the bound pods that take the same room, and that every rule between pods counts alike unless it reads one
// of the ordinalLabels.
type podClass struct {
	classInSnapshot
	daemon, numbered     bool
	namespace, daemonSet string
	// settled pods are neither terminating nor detached.
	settled bool
	// amounts are the requests in the digest's space.
	amounts  resources.Vector
	presence topology.Presence
	sample   *corev1.Pod
	key      string
	count    int
}

// classInSnapshot is a pod class in the terms of the snapshot that is being built. Between builds it is zero.
type classInSnapshot struct {
	met bool
	// place is in podSet.classes.
	place  int32
	member []*topology.Counter
}

// ordinalLabels differ among the pods of one StatefulSet or Job.
var ordinalLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

// join counts a pod into its pod class and its node's pods.
func (d *digest) join(bound *nodePods, pod *corev1.Pod) *podClass {
	own := podClass{sample: pod, namespace: pod.Namespace, amounts: d.space.Requests(pod, true), daemon: isDaemon(pod)}
	key := appendText(d.key[:0], pod.Namespace)
	if own.daemon {
		own.daemonSet = daemonSetOf(pod)
		key = appendText(append(key, 'd'), own.daemonSet)
	}
	if pod.DeletionTimestamp != nil {
		key = append(key, 't')
	}
	for dim, amount := range own.amounts {
		if amount > 0 {
			key = binary.AppendVarint(binary.AppendUvarint(append(key, 'r'), uint64(dim)), amount)
		}
	}
	d.labels = d.labels[:0]
	for label := range pod.Labels {
		d.labels = append(d.labels, label)
	}
	slices.Sort(d.labels)
	for _, label := range d.labels {
		if key = appendText(append(key, 'l'), label); slices.Contains(ordinalLabels, label) {
			own.numbered = true
		} else {
			key = appendText(key, pod.Labels[label])
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		key = appendMessage(append(key, 'a'), affinity.PodAntiAffinity)
	}
	d.key = appendHostPorts(key, &pod.Spec)

	c := d.classes[string(d.key)]
	if c == nil {
		c = new(own)
		c.key, c.presence = string(d.key), topology.PresenceOf(pod)
		c.settled = pod.DeletionTimestamp == nil && !marks.Detached(pod)
		d.classes[c.key] = c
	}
	c.count++
	bound.amounts.Add(c.amounts, 1)
	d.newest.consider(c.daemonSet, pod)
	return c
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func (d *digest) leave(bound *nodePods, r resident) {
	c := r.class
	d.newest.forget(c.daemonSet, r.object)
	bound.amounts.Add(c.amounts, -1)
	if c.count--; c.count == 0 {
		delete(d.classes, c.key)
	}
}
