package steering

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// Release lifts every cordon and taint that berth alone would know to lift, and returns the names of the nodes that it
// freed. A node that is being deleted keeps its disrupted taint. The client must read from the API server itself.
func Release(ctx context.Context, direct client.Client) ([]string, error) {
	live := state.New(state.Config{Client: direct})
	nodes, err := state.All[*corev1.Node](ctx, live)
	if err != nil {
		return nil, err
	}
	claims, err := live.NodeClaims(ctx)
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	ending := map[string]bool{}
	for _, claim := range claims {
		ending[claim.Status.ProviderID] = marks.Deleted(claim)
	}

	freed := make([]string, len(nodes))
	err = parallel.Each(ctx, lo.Range(len(nodes)), func(i int) error {
		changed, err := release(ctx, direct, nodes[i], ending[nodes[i].Spec.ProviderID])
		if err != nil {
			return fmt.Errorf("releasing Node %s: %w", nodes[i].Name, err)
		}
		if changed {
			freed[i] = nodes[i].Name
		}
		return nil
	})
	return slices.Sorted(slices.Values(lo.Compact(freed))), err
}

// ReleasePods gives detached pods back to their ReplicaSets, and takes berth's deletion costs off. It returns the names
// of the pods that it changed. The client must read from the API server itself.
func ReleasePods(ctx context.Context, direct client.Client) ([]string, error) {
	live := state.New(state.Config{Client: direct})
	pods, err := state.All[*corev1.Pod](ctx, live)
	if err != nil {
		return nil, err
	}
	pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return marks.Detached(pod) || marks.GoesFirst(pod) })
	err = parallel.Each(ctx, pods, func(pod *corev1.Pod) error {
		return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			latest := &corev1.Pod{}
			if err := direct.Get(ctx, client.ObjectKeyFromObject(pod), latest); err != nil {
				return err
			}
			latest, err := state.Edit(ctx, direct, latest, marks.Reattach)
			if err != nil || !marks.GoesFirst(latest) {
				return err
			}
			return live.SetDeletionCost(ctx, latest, "")
		}))
	})
	return lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Namespace + "/" + pod.Name }), err
}

func release(ctx context.Context, direct client.Client, node *corev1.Node, ending bool) (changed bool, err error) {
	name := node.Name
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if node == nil {
			node = &corev1.Node{}
			if err := direct.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
				return err
			}
		}
		next, err := state.Edit(ctx, direct, node, func(node *corev1.Node) {
			open(node)
			for _, key := range marks.AvoidTaints {
				eviction.RemoveTaint(node, key)
			}
			eviction.RemoveTaint(node, marks.WindingDownTaint)
			eviction.RemoveTaint(node, marks.AttachLimit)
			delete(node.Annotations, marks.AttachLimit)
			if node.Annotations[marks.Move] != "" && node.DeletionTimestamp == nil && !ending {
				delete(node.Annotations, marks.Move)
				eviction.RemoveTaint(node, v1.TaintDisrupted)
				eviction.RejoinLoadBalancers(node)
			}
		})
		changed, node = next != node, nil
		return err
	})
	return changed, client.IgnoreNotFound(err)
}
