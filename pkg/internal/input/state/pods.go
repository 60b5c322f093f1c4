package state

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// WorkloadInput is the part of Input that tells how the workloads of some namespaces stand.
func (c *Cluster) WorkloadInput(ctx context.Context, namespaces sets.Set[string]) (snapshot.Input, error) {
	in := snapshot.Input{Settings: c.Settings, Live: true, Now: c.Clock.Now()}
	r := &reader{ctx: ctx, cluster: c}
	readAll(r, &in.Pods)
	readAll(r, &in.PVCs)
	readAll(r, &in.Nodes)
	readAll(r, &in.Budgets)
	readCustom(r, &in.NodePools)
	in.Owners = r.owners(r.defaults())
	in.Pods, in.PVCs = within(namespaces, in.Pods), within(namespaces, in.PVCs)
	in.Owners.ReplicaSets = within(namespaces, in.Owners.ReplicaSets)
	return in, r.err
}

func within[T metav1.Object](namespaces sets.Set[string], objects []T) []T {
	return slices.DeleteFunc(objects, func(object T) bool { return !namespaces.Has(object.GetNamespace()) })
}

// SetDeletionCost gives a pod a deletion cost of berth's, or with "" takes it off, unless the pod has changed
// meanwhile. The patch names its keys, because a cached pod has lost the annotations of others.
func (c *Cluster) SetDeletionCost(ctx context.Context, pod *corev1.Pod, cost string) error {
	annotations := map[string]any{marks.DeletionCost: nil}
	if cost != "" {
		annotations[marks.DeletionCost], annotations[corev1.PodDeletionCost] = cost, cost
	} else if pod.Annotations[corev1.PodDeletionCost] == pod.Annotations[marks.DeletionCost] {
		annotations[corev1.PodDeletionCost] = nil
	}
	patch, _ := json.Marshal(map[string]any{ // strings always encode
		"metadata": map[string]any{"resourceVersion": pod.ResourceVersion, "annotations": annotations},
	})
	target := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return c.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
}
