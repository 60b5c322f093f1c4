package disruption

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/termination"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/events"
)

// refusalPause lets other pods go first after an eviction was refused.
const refusalPause = 5 * time.Second

// evictNext evicts one batch, with the nodes that are not meant for it tainted to be avoided.
func (c *Controller) evictNext(ctx context.Context, l *ledger, steps []disruption.Step) error {
	snap := l.snap
	maps.DeleteFunc(c.refused, func(_ string, at time.Time) bool { return snap.Now.Sub(at) >= refusalPause })
	skip := sets.KeySet(c.refused)
	for _, step := range steps {
		for _, gain := range step.Evict {
			for _, pod := range gain.Pods {
				if !l.allows(pod) {
					skip.Insert(pod.Name)
				}
			}
		}
	}
	next := disruption.NextBatch(snap, steps, c.forecast, c.config.Steering, skip)
	handovers := map[*snapshot.Pod]disruption.Handover{}
	next.Evictions = lo.Filter(next.Evictions, func(e disruption.Eviction, _ int) bool {
		// It may have siblings in this batch, which use up its budget or its surge.
		handovers[e.Pod] = l.successors.Next(e.Pod.Object)
		allowed := l.allows(e.Pod) && handovers[e.Pod] != disruption.Await
		if allowed && handovers[e.Pod] == disruption.Detach {
			l.successors.Detached(e.Pod.Object)
		}
		if allowed {
			l.add(e.Pod)
		}
		return allowed
	})
	if err := l.save(ctx); err != nil {
		return err
	}
	if err := c.prepare(ctx, snap, next); err != nil || len(next.Evictions) == 0 {
		return err
	}
	before := runningByOwner(snap.Pods, nil)
	c.batch = &batch{
		began: snap.Now, evicted: sets.New[types.UID](), running: map[types.UID]int{},
		destination: next.Evictions[0].To.Name, volumes: sets.New[string](), pools: map[types.UID]string{},
	}
	for n := range next.Close {
		c.batch.closed = append(c.batch.closed, n.Object)
	}
	draining := sets.New[*snapshot.Node]()
	for _, e := range next.Evictions {
		if !draining.Has(e.Pod.Node) {
			if err := c.beginDrain(ctx, e.Pod.Node); err != nil {
				return err
			}
			draining.Insert(e.Pod.Node)
		}
		var err error
		if handovers[e.Pod] == disruption.Detach {
			err = termination.Detach(ctx, c.cluster, e.Pod.Object, e.Move.Reason)
		} else {
			err = termination.Evict(ctx, c.cluster, e.Pod.Object, e.Move.Reason, e.Move.Reason)
		}
		switch {
		case state.Stale(err): // the pod has changed, so the next look decides again
			l.retract(e.Pod)
		case errors.Is(err, termination.ErrRefused):
			c.refused[e.Pod.Name] = snap.Now
			l.retract(e.Pod)
			c.cluster.Events.Publish(events.Event{
				Object: e.Pod.Node.Object, Reason: "DisruptionBlocked", Message: err.Error(), Key: "refused",
			})
		case err != nil:
			return err
		default:
			c.batch.add(e, before, c.cluster.Clock.Now())
			c.progress[e.Move.ID] = snap.Now
		}
	}
	return l.save(ctx)
}

// beginDrain takes a node out of its load balancers, and records that its move has begun to evict.
func (c *Controller) beginDrain(ctx context.Context, n *snapshot.Node) error {
	if err := editLatest(ctx, c.cluster, n.Object, state.Edit, eviction.LeaveLoadBalancers); err != nil {
		return err
	}
	return editLatest(ctx, c.cluster, n.NodeClaim, state.Edit, func(claim *v1.NodeClaim) {
		if record, recorded := marks.RemovalOf(claim.Annotations); recorded {
			record.Draining = true
			claim.Annotations[marks.Move] = record.Encode()
		}
	})
}
