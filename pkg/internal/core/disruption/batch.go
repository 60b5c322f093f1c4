package disruption

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const (
	// allScored is the size of cluster up to which kube-scheduler weighs every node for every pod.
	allScored = 100
	// largestBatch is how many pods of one move are evicted between two checks.
	largestBatch = 30
)

// Eviction is a pod to evict, and the node that has room for its successor.
type Eviction struct {
	Move *Underway
	Pod  *snapshot.Pod
	To   *snapshot.Node
	// Volumes are the pod's PersistentVolumes that must detach before they can attach elsewhere.
	Volumes []string
}

// Batch is what to evict before the next check.
type Batch struct {
	Evictions []Eviction
	// Avoid grades the nodes that the scheduler should pass over for now.
	Avoid map[*snapshot.Node]int
	// Close are the nodes that must take none of the successors for now.
	Close sets.Set[*snapshot.Node]
}

// NextBatch picks the next evictions, the largest pods first, leaving out the pods named. An evicted pod's successor is
// bound before anything can be done to it, so with steering it is the nodes that are prepared: a batch has one
// destination, and all the others are to be avoided. In a larger cluster only the nodes that are going are.
// Between batches, those that the forecast names are.
func NextBatch(snap *snapshot.Snapshot, steps []Step, forecast Forecast, steering bool, skip sets.Set[string]) Batch {
	ready := evictions(snap, steps, skip)
	oneDestination := steering && len(ready) > 0 && len(snap.Nodes) <= allScored
	batch := Batch{Avoid: map[*snapshot.Node]int{}}
	taken := map[*Underway]int{}
	for _, e := range ready {
		alike := e.To == ready[0].To && (e.Volumes == nil) == (ready[0].Volumes == nil)
		if taken[e.Move] < largestBatch && (alike || !oneDestination) {
			taken[e.Move]++
			batch.Evictions = append(batch.Evictions, e)
		}
	}
	if !steering {
		return batch
	}
	draining := len(ready) > 0 || slices.ContainsFunc(steps, Step.draining)
	for _, n := range snap.Nodes {
		switch {
		case n.NodeClaim == nil || !serving(n):
		case oneDestination: // the scheduler gives a taint its full weight only if no node has more
			batch.Avoid[n] = 1
		case draining && forecast.Going.Has(n.Name):
			batch.Avoid[n] = topGrade
		case forecast.Avoid[n.Name] > 0:
			batch.Avoid[n] = forecast.Avoid[n.Name]
		}
	}
	for _, e := range batch.Evictions {
		delete(batch.Avoid, e.To)
	}
	batch.Close = toClose(snap, batch.Evictions, oneDestination && ready[0].Volumes != nil)
	return batch
}

func (s Step) draining() bool {
	return s.Undo == "" && s.Move.Draining && len(s.Delete) < len(s.Move.Sources)
}

func evictions(snap *snapshot.Snapshot, steps []Step, skip sets.Set[string]) []Eviction {
	var ready []Eviction
	if len(steps) == 0 {
		return nil
	}
	exclusive := exclusiveVolumes(snap)
	for _, step := range steps {
		for _, gain := range step.Evict {
			for _, pod := range gain.Pods {
				e := Eviction{Move: step.Move, Pod: pod, To: gain.Node}
				for _, v := range pod.Object.Spec.Volumes {
					if claim := v.PersistentVolumeClaim; claim != nil &&
						exclusive[pod.Object.Namespace+"/"+claim.ClaimName] != "" {
						e.Volumes = append(e.Volumes, exclusive[pod.Object.Namespace+"/"+claim.ClaimName])
					}
				}
				if !skip.Has(pod.Name) {
					ready = append(ready, e)
				}
			}
		}
	}
	slices.SortStableFunc(ready, func(a, b Eviction) int { return cmp.Compare(bulk(b.Pod), bulk(a.Pod)) })
	return ready
}

// exclusiveVolumes names, by claim, the attached volumes that only one node can have.
func exclusiveVolumes(snap *snapshot.Snapshot) map[string]string {
	attached := sets.New[string]()
	for _, attachment := range snap.Attachments {
		attached.Insert(lo.FromPtr(attachment.Spec.Source.PersistentVolumeName))
	}
	volumes := map[string]string{}
	for _, claim := range snap.PVCs {
		if attached.Has(claim.Spec.VolumeName) && !shareable(claim) {
			volumes[claim.Namespace+"/"+claim.Name] = claim.Spec.VolumeName
		}
	}
	return volumes
}

// bulk ranks pods by how hard they are to fit, counting a core, 4 GiB and an attachment alike.
func bulk(pod *snapshot.Pod) float64 {
	return float64(pod.Requests.At(resources.CPU))/1000 + float64(pod.Requests.At(resources.Memory))/(4<<30) +
		float64(pod.Attachments)
}
