package disruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-autoscaler/berth/pkg/internal/controllers/termination"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=patch;delete

const (
	// mostCostsSet bounds the pods that one round annotates, and costPause is the wait after a refusal.
	mostCostsSet = 200
	costPause    = 10 * time.Minute
)

// settleDetached ends the handovers that can end, one way or the other. Termination sees to those on deleted nodes.
func (c *Controller) settleDetached(ctx context.Context, l *ledger) error {
	var errs []error
	for _, n := range l.snap.Nodes {
		for _, pod := range n.Pods() {
			if !pod.Detached() {
				continue
			}
			var err error
			switch next := l.successors.Next(pod.Object); {
			case next == disruption.Delete:
				err = c.cluster.Delete(ctx, pod.Object.DeepCopy(), client.Preconditions{UID: &pod.Object.UID})
			case n.NodeClaim != nil && !staying(n):
			case next == disruption.Reattach:
				if _, err = state.Edit(ctx, c.cluster, pod.Object, marks.Reattach); err == nil {
					c.cluster.Events.Normal(pod.Object, "SuccessorCanceled", "The pod stays, and so does its node")
				}
			case next == disruption.Evict && !disruption.Paused(l.snap):
				record, _ := marks.RemovalOf(lo.FromPtr(n.NodeClaim).Annotations)
				err = termination.Evict(ctx, c.cluster, pod.Object, record.Reason, record.Reason)
			}
			if err != nil && !errors.Is(err, termination.ErrRefused) {
				errs = append(errs, fmt.Errorf("handing over from pod %s: %w", pod.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// setDeletionCosts has scale-downs take the pods of the nodes that should empty.
func (c *Controller) setDeletionCosts(ctx context.Context, snap *snapshot.Snapshot) {
	if !c.config.Steering || snap.Now.Before(c.costsPaused) {
		return
	}
	costs := disruption.DeletionCosts(snap, c.forecast)
	var changes []*snapshot.Pod
	for _, n := range snap.Nodes {
		for _, pod := range n.Pods() {
			outdated := pod.Object.Annotations[marks.DeletionCost] != costs[pod]
			if len(changes) < mostCostsSet && outdated && pod.Movable() {
				changes = append(changes, pod)
			}
		}
	}
	err := parallel.Each(ctx, changes, func(pod *snapshot.Pod) error {
		return state.UnlessStale(c.cluster.SetDeletionCost(ctx, pod.Object, costs[pod]))
	})
	if err != nil { // it only saves evictions
		c.costsPaused = snap.Now.Add(costPause)
		log.FromContext(ctx).Info("could not set pod deletion costs", "cause", err.Error(), "retry-in", costPause)
	}
}
