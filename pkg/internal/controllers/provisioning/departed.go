package provisioning

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/controllers/firsthand"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/internal/parallel"
)

// dropDeparted leaves to the next plan each node that is for a pod of a leaving node, if that pod is in fact gone. The
// cache of pods can be behind that of nodes. A look that fails holds up no launch.
func (p *Provisioner) dropDeparted(ctx context.Context, result *solver.Result) {
	var leaving []*snapshot.Node
	for _, node := range result.New {
		leaving = append(leaving, lo.FilterMap(node.Pods, func(pod *snapshot.Pod, _ int) (*snapshot.Node, bool) { return pod.Node, pod.Node != nil })...)
	}
	leaving = lo.Uniq(leaving)
	present, errs := make([][]*corev1.Pod, len(leaving)), make([]error, len(leaving))
	_ = parallel.Each(ctx, lo.Range(len(leaving)), func(i int) error {
		present[i], errs[i] = firsthand.PodsOn(ctx, p.cluster, leaving[i].Name)
		return nil
	})
	departed := func(pod *snapshot.Pod) bool {
		i := slices.Index(leaving, pod.Node)
		return i >= 0 && errs[i] == nil && !slices.ContainsFunc(present[i], func(live *corev1.Pod) bool { return live.UID == pod.Object.UID })
	}
	result.New = slices.DeleteFunc(result.New, func(node *solver.NewNode) bool {
		return slices.ContainsFunc(node.Pods, departed) && !slices.ContainsFunc(node.Pods, func(pod *snapshot.Pod) bool { return pod.Gang != nil })
	})
}
