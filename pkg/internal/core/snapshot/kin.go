package snapshot

import (
	"encoding/binary"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// kin is the bound pods that take the same room, and that every rule between pods counts alike unless it reads one of
// the ordinalLabels.
type kin struct {
	standing
	daemon, numbered     bool
	namespace, daemonSet string
	// amounts are the requests in the digest's space.
	amounts  resources.Vector
	presence topology.Presence
	sample   *corev1.Pod
	key      string
	count    int
}

// standing is a kin in the terms of the snapshot that is being built. Between builds it is zero.
type standing struct {
	met bool
	// place is in podSet.kins.
	place  int32
	member []*topology.Counter
}

// ordinalLabels differ among the pods of one StatefulSet or Job.
var ordinalLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

// join counts a pod into its kin and its tenancy.
func (d *digest) join(t *tenancy, pod *corev1.Pod) *kin {
	own := kin{sample: pod, namespace: pod.Namespace, amounts: d.space.Requests(pod, true), daemon: isDaemon(pod)}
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

	k := d.kins[string(d.key)]
	if k == nil {
		k = new(own)
		k.key, k.presence = string(d.key), topology.PresenceOf(pod)
		d.kins[k.key] = k
	}
	k.count++
	t.amounts.Add(k.amounts, 1)
	d.newest.consider(k.daemonSet, pod)
	return k
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func (d *digest) leave(t *tenancy, r resident) {
	k := r.kin
	d.newest.forget(k.daemonSet, r.object)
	t.amounts.Add(k.amounts, -1)
	if k.count--; k.count == 0 {
		delete(d.kins, k.key)
	}
}
