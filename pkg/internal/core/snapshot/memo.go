package snapshot

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/seen"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// Memo keeps what Build has read from bound pods and from storage, so that the next Build reads only the objects
// that it has not seen. It knows an object by its address: one that changes must be a new object. It changes how long
// a Build takes and never its answer. The zero value is ready, and safe for concurrent use.
type Memo struct {
	// Builds for moves are slow, so they take turns only with each other.
	plain, forMoves shelf
}

type shelf struct {
	sync.Mutex
	digest *digest
}

// lend calls build with the digest of the previous one. A build that panics does not give it back.
func (m *Memo) lend(forMoves bool, build func(*digest)) {
	if m == nil {
		build(newDigest())
		return
	}
	s := &m.plain
	if forMoves {
		s = &m.forMoves
	}
	s.Lock()
	defer s.Unlock()
	d := s.digest
	if s.digest = nil; d == nil {
		d = newDigest()
	}
	build(d)
	s.digest = d
}

// digest is the numerous objects of a cluster, sorted by node. No snapshot points at a part of it that changes.
type digest struct {
	pods        seen.Set[*corev1.Pod]
	attachments seen.Set[*storagev1.VolumeAttachment]
	byNode      map[string]*tenancy
	kins        map[string]*kin
	volumes     volume.Index
	// space numbers the requests of the kins.
	space *resources.Space

	key    []byte
	labels []string
}

func newDigest() *digest {
	return &digest{byNode: map[string]*tenancy{}, kins: map[string]*kin{}, space: resources.NewSpace()}
}

// tenancy is what is bound to one node.
type tenancy struct {
	residents   []resident
	attachments []*storagev1.VolumeAttachment
	// usage is nil after a change, and the residents are then in no order.
	usage *volume.Usage
}

// resident is a bound pod that is not finished.
type resident struct {
	name   string
	object *corev1.Pod
	kin    *kin
}

// kin is the bound pods that take the same room, and that every rule between pods counts alike unless it reads one of
// the ordinalLabels.
type kin struct {
	key       string
	count     int
	sample    *corev1.Pod
	requests  resources.Vector
	daemon    bool
	daemonSet string
	numbered  bool
	// standing is nil between builds.
	standing *standing
}

// standing is a kin in the terms of one snapshot.
type standing struct {
	requests resources.Vector
	member   []*topology.Counter
}

// ordinalLabels differ among the pods of one StatefulSet or Job.
var ordinalLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

// update takes in what has changed, and returns the unfinished pods that are not bound.
func (d *digest) update(in *Objects) (unbound []*corev1.Pod) {
	pods, gone := d.pods.Compare(in.Pods)
	for _, pod := range gone {
		if !isFinished(pod) {
			d.moveOut(pod)
		}
	}
	for _, pod := range pods {
		switch {
		case isFinished(pod):
			d.pods.Add(pod)
		case pod.Spec.NodeName == "":
			unbound = append(unbound, pod)
		default:
			d.pods.Add(pod)
			d.edit(pod.Spec.NodeName, func(t *tenancy) { t.residents = append(t.residents, resident{nameOf(pod), pod, d.join(pod)}) })
		}
	}

	attached, detached := d.attachments.Compare(in.Attachments)
	for _, a := range detached {
		d.edit(a.Spec.NodeName, func(t *tenancy) {
			t.attachments = slices.DeleteFunc(t.attachments, func(other *storagev1.VolumeAttachment) bool { return other == a })
		})
	}
	for _, a := range attached {
		d.attachments.Add(a)
		d.edit(a.Spec.NodeName, func(t *tenancy) { t.attachments = append(t.attachments, a) })
	}
	return unbound
}

func (d *digest) edit(node string, change func(*tenancy)) {
	t := d.byNode[node]
	if t == nil {
		t = &tenancy{}
		d.byNode[node] = t
	}
	change(t)
	if t.usage = nil; len(t.residents)+len(t.attachments) == 0 {
		delete(d.byNode, node)
	}
}

func (d *digest) moveOut(pod *corev1.Pod) {
	d.edit(pod.Spec.NodeName, func(t *tenancy) {
		at := slices.IndexFunc(t.residents, func(r resident) bool { return r.object == pod })
		k := t.residents[at].kin
		if k.count--; k.count == 0 {
			delete(d.kins, k.key)
		}
		t.residents = slices.Delete(t.residents, at, at+1)
	})
}

// join counts a pod into its kin.
func (d *digest) join(pod *corev1.Pod) *kin {
	own := kin{sample: pod, requests: d.space.Requests(pod, true), daemon: isDaemon(pod)}
	key := appendText(d.key[:0], pod.Namespace)
	if own.daemon {
		own.daemonSet = daemonSetOf(pod)
		key = appendText(append(key, 'd'), own.daemonSet)
	}
	if pod.DeletionTimestamp != nil {
		key = append(key, 't')
	}
	for dim, amount := range own.requests {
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
		k.key = string(d.key)
		d.kins[k.key] = k
	}
	k.count++
	return k
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

var vacant = &tenancy{usage: &volume.Usage{}}

// tenancyOf returns what is bound to a node, with its residents sorted by name and its usage current.
func (d *digest) tenancyOf(node string) *tenancy {
	t := d.byNode[node]
	if t == nil {
		return vacant
	}
	if t.usage == nil || !t.usage.Current() {
		slices.SortFunc(t.residents, func(a, b resident) int { return strings.Compare(a.name, b.name) })
		pods := make([]*corev1.Pod, len(t.residents))
		for i, r := range t.residents {
			pods[i] = r.object
		}
		t.usage = d.volumes.Usage(pods, t.attachments)
	}
	return t
}
