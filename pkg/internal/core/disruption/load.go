package disruption

import (
	"math"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// load is the pods that must go elsewhere to clear a node.
type load struct {
	pods, attachments int
	// moved counts those that a move has brought there within the hour. Without a clock it is 0.
	moved int
	// cost is the sum of their costs.
	cost float64
	// cpu and memory are what they ask for.
	cpu, memory float64
	// lasting and jobs split their bulk by whether they run to completion.
	lasting, jobs float64
	// newest is when the last of them was created, and newestJob the last that runs to completion.
	newest, newestJob time.Time
}

func (l load) jobShare() float64 { return l.jobs / max(noise, l.lasting+l.jobs) }

// loads holds the load of each node of a snapshot.
type loads map[*snapshot.Node]load

func loadsOf(snap *snapshot.Snapshot) loads {
	return lo.SliceToMap(snap.Nodes, func(n *snapshot.Node) (*snapshot.Node, load) { return n, loadOf(n, snap.Now) })
}

func loadOf(n *snapshot.Node, now time.Time) (l load) {
	var arrivals marks.Arrivals
	if n.NodeClaim != nil && !now.IsZero() {
		arrivals = marks.ArrivalsOf(n.NodeClaim.Annotations, now)
	}
	for _, pod := range n.Pods() {
		if len(arrivals) > 0 && lo.HasKey(arrivals, pod.NameHash()) {
			l.moved++
		}
		if !pod.Movable() {
			continue
		}
		l.pods, l.attachments, l.cost = l.pods+1, l.attachments+pod.Attachments, l.cost+podCost(pod.Object)
		l.cpu += float64(pod.Requests.At(resources.CPU))
		l.memory += float64(pod.Requests.At(resources.Memory))
		created := pod.Object.CreationTimestamp.Time
		if l.newest = lo.Latest(l.newest, created); eviction.RunsToCompletion(pod.Object) {
			l.jobs, l.newestJob = l.jobs+bulk(pod), lo.Latest(l.newestJob, created)
		} else {
			l.lasting += bulk(pod)
		}
	}
	return l
}

// podCost weighs an eviction: 1 for an ordinary pod, and from 0 to 10 by its priority and deletion cost.
func podCost(pod *corev1.Pod) float64 {
	cost := 1.0
	if text, ok := pod.Annotations[corev1.PodDeletionCost]; ok {
		if deletion, err := strconv.ParseInt(text, 10, 32); err == nil {
			cost += math.Ldexp(float64(deletion), -27)
		}
	}
	if pod.Spec.Priority != nil {
		cost += math.Ldexp(float64(*pod.Spec.Priority), -25)
	}
	return min(max(cost, 0), 10)
}
