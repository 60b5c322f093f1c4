package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/liveread"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/conditions"
	"github.com/berth-autoscaler/berth/pkg/internal/output/metrics"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

const (
	// stallLimit is how long a move may go without being able to evict a pod.
	stallLimit = 10 * time.Minute
	// A node whose move was undone rests for a few rounds, and twice as long each time.
	firstRest   = 6
	longestRest = time.Hour
)

// setback is why a node's last move was undone, or not started.
type setback struct {
	why   string
	rest  time.Duration
	until time.Time
}

// advance checks every move against the cluster as it is now, and evicts the next batch once the last has come back.
func (c *Controller) advance(ctx context.Context) error {
	if waiting, err := c.awaitBatch(ctx); waiting || err != nil {
		return err
	}
	snap, err := c.snapshot(ctx, true)
	if err != nil {
		return err
	}
	c.busy = slices.ContainsFunc(snap.Nodes, marked)
	steps := disruption.Review(snap, c.config.Options, c.memory(snap))
	l := c.openLedger(snap)
	c.hold(l, steps)
	c.noteStalls(steps, snap.Now)

	c.endBatch(snap)
	errs := []error{c.recordArrivals(ctx, snap), c.sweep(ctx, snap), c.settleDetached(ctx, l)}
	for _, step := range steps {
		if step.Undo != "" {
			errs = append(errs, parallel.Contain(func() error { return c.undo(ctx, snap, step) }))
		} else if step.Extend != nil {
			errs = append(errs, parallel.Contain(func() error { return c.extend(ctx, snap, step) }))
		}
		for _, n := range step.Awaited {
			c.cluster.Events.Normal(n.NodeClaim,
				"DisruptionWaitingReadiness", "Waiting on readiness to continue disruption")
		}
		for _, n := range step.Delete {
			errs = append(errs, parallel.Contain(func() error { return c.finish(ctx, l, n, step.Move.Reason) }))
		}
	}
	return state.UnlessStale(errors.Join(append(errs, c.evictNext(ctx, l, steps))...))
}

// finish leaves a move's source to termination.
func (c *Controller) finish(ctx context.Context, l *ledger, n *snapshot.Node, reason string) error {
	if !lo.EveryBy(n.Pods(), l.allows) {
		return nil
	}
	if mayGo, err := liveread.Seal(ctx, c.cluster, l.snap, n); !mayGo {
		return err
	}
	l.add(n.Pods()...)
	if err := l.save(ctx); err != nil {
		return err
	}
	c.say(n, "DisruptionTerminating", "Disrupting: "+reason)
	return c.cluster.DeleteNodeClaim(ctx, n.NodeClaim, lo.SnakeCase(reason))
}

// noteStalls turns the steps of the moves that are getting nowhere into undoing them.
func (c *Controller) noteStalls(steps []disruption.Step, now time.Time) {
	progress := make(map[string]time.Time, len(steps))
	for i, step := range steps {
		last, known := c.progress[step.Move.ID]
		if !known || len(step.Awaited)+len(step.Delete) > 0 {
			last = now
		}
		if now.Sub(last) > stallLimit && step.Undo == "" {
			steps[i] = disruption.Step{
				Move: step.Move, Unused: step.Unused,
				Undo: fmt.Sprintf("none of its pods could be evicted for %s", stallLimit),
			}
		}
		progress[step.Move.ID] = last
	}
	c.progress = progress
}

// undo gives a move's nodes back, and deletes the replacements that nothing uses. The record goes last, so that a
// process that dies half way leaves the next one the same work.
func (c *Controller) undo(ctx context.Context, snap *snapshot.Snapshot, step disruption.Step) error {
	move := step.Move
	for _, n := range move.Sources {
		if err := c.restoreNode(ctx, n); err != nil {
			return err
		}
	}
	for _, n := range step.Unused {
		mayGo, err := liveread.Seal(ctx, c.cluster, snap, n)
		if mayGo {
			err = c.cluster.DeleteNodeClaim(ctx, n.NodeClaim, "move_undone")
		}
		if err != nil {
			return err
		}
	}
	for _, n := range move.Sources {
		if err := c.restoreClaim(ctx, n); err != nil {
			return err
		}
		c.rest(n, step.Undo, snap.Now)
		c.say(n, "DisruptionBlocked", "Stopped disrupting: "+step.Undo)
	}
	metrics.DisruptionFailures.WithLabelValues(moveLabels(disruption.Reason(move.Reason), len(move.Sources),
		len(move.Replacements))...).Inc()
	log.FromContext(ctx).Info("stopped disrupting node(s)", "decision-id", move.ID, "nodes", nodeNames(move.Sources),
		"cause", step.Undo)
	return nil
}

// rest leaves a node alone for a while.
func (c *Controller) rest(n *snapshot.Node, why string, now time.Time) {
	rest := min(max(2*c.setbacks[n.Name].rest, firstRest*c.config.Interval), longestRest)
	c.setbacks[n.Name] = setback{why, rest, now.Add(rest)}
}

// staying reports whether a node is berth's and has not been deleted.
func staying(n *snapshot.Node) bool {
	return n.NodeClaim != nil && !marks.Deleted(n.NodeClaim) && (n.Object == nil || n.Object.DeletionTimestamp == nil)
}

// marked reports whether a node has a detached pod, or has not been deleted and bears any other trace of a move.
func marked(n *snapshot.Node) bool {
	return slices.ContainsFunc(n.Pods(), (*snapshot.Pod).Detached) ||
		staying(n) && (chosen(n) || n.Object != nil && avoidanceOf(n.Object).closed)
}

func chosen(n *snapshot.Node) bool {
	return n.NodeClaim.Annotations[marks.Move] != "" ||
		conditions.Get(n.NodeClaim, v1.ConditionDisruptionReason) != nil ||
		n.Object != nil && (n.Object.Annotations[marks.Move] != "" || eviction.HasTaint(n.Object, v1.TaintDisrupted))
}

// sweep gives back the nodes that are marked for a move of which there is no record, as Karpenter's moves are.
func (c *Controller) sweep(ctx context.Context, snap *snapshot.Snapshot) error {
	var errs []error
	for _, n := range snap.Nodes {
		if !staying(n) || !chosen(n) {
			continue
		}
		if _, recorded := marks.RemovalOf(n.NodeClaim.Annotations); !recorded {
			errs = append(errs, c.restoreNode(ctx, n), c.restoreClaim(ctx, n))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) restoreNode(ctx context.Context, n *snapshot.Node) error {
	if n.Object == nil {
		return nil
	}
	return editLatest(ctx, c.cluster, n.Object, state.Edit, func(node *corev1.Node) {
		delete(node.Annotations, marks.Move)
		eviction.RemoveTaint(node, v1.TaintDisrupted)
		eviction.RejoinLoadBalancers(node)
	})
}

func (c *Controller) restoreClaim(ctx context.Context, n *snapshot.Node) error {
	err := editLatest(ctx, c.cluster, n.NodeClaim, state.EditStatus, func(claim *v1.NodeClaim) {
		if !marks.Deleted(claim) { // another loop may have deleted it since, and termination needs its reason
			conditions.Remove(claim, v1.ConditionDisruptionReason)
		}
	})
	if err != nil {
		return err
	}
	return editLatest(ctx, c.cluster, n.NodeClaim, state.Edit, func(claim *v1.NodeClaim) {
		delete(claim.Annotations, marks.Move)
	})
}
