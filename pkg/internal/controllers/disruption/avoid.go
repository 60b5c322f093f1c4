package disruption

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// avoidance is what a node's marks.AvoidTaints say: that it takes no pods, or how much they should avoid it.
type avoidance struct {
	closed bool
	grade  int
}

func avoidanceOf(node *corev1.Node) (a avoidance) {
	for _, taint := range node.Spec.Taints {
		if slices.Contains(marks.AvoidTaints[:], taint.Key) {
			if taint.Effect == corev1.TaintEffectNoSchedule {
				return avoidance{closed: true}
			}
			a.grade++
		}
	}
	return a
}

// prepare gives the nodes the taints that a batch needs, and takes off those that the last one left.
func (c *Controller) prepare(ctx context.Context, snap *snapshot.Snapshot, next disruption.Batch) error {
	changes := map[*corev1.Node]avoidance{}
	for _, n := range snap.Nodes {
		wanted := avoidance{grade: next.Avoid[n]}
		if next.Close.Has(n) {
			wanted = avoidance{closed: true}
		}
		if staying(n) && n.Object != nil && avoidanceOf(n.Object) != wanted {
			changes[n.Object] = wanted
		}
	}
	return c.setAvoidTaints(ctx, changes)
}

// setAvoidTaints leaves a sealed node alone.
func (c *Controller) setAvoidTaints(ctx context.Context, changes map[*corev1.Node]avoidance) error {
	nodes := slices.SortedFunc(maps.Keys(changes), func(a, b *corev1.Node) int {
		return strings.Compare(a.Name, b.Name)
	})
	return parallel.Each(ctx, nodes, func(seen *corev1.Node) error {
		return editLatest(ctx, c.cluster, seen, state.Edit, func(node *corev1.Node) {
			if marks.Sealed(node, c.cluster.Clock.Now()) {
				return
			}
			for i, key := range marks.AvoidTaints {
				if eviction.RemoveTaint(node, key); i < changes[seen].grade {
					eviction.AddTaint(node, corev1.Taint{Key: key, Effect: corev1.TaintEffectPreferNoSchedule})
				}
			}
			if changes[seen].closed {
				eviction.AddTaint(node, corev1.Taint{Key: marks.AvoidTaint, Effect: corev1.TaintEffectNoSchedule})
			}
		})
	})
}
