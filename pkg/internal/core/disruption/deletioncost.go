package disruption

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/workload"
)

// replicaPlaces is where a ReplicaSet's pods are. Its lists of names stop at two.
type replicaPlaces struct {
	avoided                     []*snapshot.Pod
	keptNodes, keptZones, zones []string
}

func addUpToTwo(names []string, name string) []string {
	if len(names) < 2 && !slices.Contains(names, name) {
		return append(names, name)
	}
	return names
}

// DeletionCosts has a scale-down take first the pods on the nodes that new pods avoid most. It leaves out a ReplicaSet
// that would then be on one node, or in one zone where it has two, and a pod whose cost someone else has set. The
// costs are the nearest to the default, so that a user's outrank them.
func DeletionCosts(snap *snapshot.Snapshot, forecast Forecast) map[*snapshot.Pod]string {
	costs, places := map[*snapshot.Pod]string{}, map[*workload.Workload]*replicaPlaces{}
	if len(forecast.Avoid) == 0 {
		return costs
	}
	for _, n := range snap.Nodes {
		for _, pod := range n.Pods() {
			w := snap.Workloads.Of(pod.Object)
			if w == nil || w.Kind != "ReplicaSet" || !pod.Movable() {
				continue
			}
			if places[w] == nil {
				places[w] = &replicaPlaces{}
			}
			at := places[w]
			if at.zones = addUpToTwo(at.zones, n.Zone); forecast.Avoid[n.Name] > 0 {
				at.avoided = append(at.avoided, pod)
			} else if serving(n) {
				at.keptNodes, at.keptZones = addUpToTwo(at.keptNodes, n.Name), addUpToTwo(at.keptZones, n.Zone)
			}
		}
	}
	for _, at := range places {
		if len(at.keptNodes) == 2 && len(at.keptZones) == len(at.zones) {
			for _, pod := range at.avoided {
				if has := pod.Object.Annotations; has[corev1.PodDeletionCost] == has[marks.DeletionCost] {
					costs[pod] = strconv.Itoa(-forecast.Avoid[pod.Node.Name])
				}
			}
		}
	}
	return costs
}
