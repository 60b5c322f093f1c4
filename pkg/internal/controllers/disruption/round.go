package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/cloud"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/liveread"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/logging"
	"github.com/berth-autoscaler/berth/pkg/internal/output/metrics"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// round decides, and starts what the round before it foresaw.
func (c *Controller) round(ctx context.Context) error {
	snap, err := c.snapshot(ctx, false)
	if err != nil {
		return err
	}
	round := disruption.Decide(snap, c.config.Options, c.memory(snap))
	metrics.DisruptionDuration.WithLabelValues("", "").Observe(c.cluster.Clock.Since(snap.Now).Seconds())
	c.busy = c.busy || slices.ContainsFunc(snap.Nodes, marked)

	pods := lo.SumBy(snap.Nodes, func(n *snapshot.Node) int { return len(n.Pods()) })
	foreseen, calm := c.forecast, disruption.Calm(c.pods, pods)
	c.forecast, c.pods = round.Forecast, pods

	moves := lo.Filter(round.Moves, func(move *disruption.Move, _ int) bool {
		early := move.Reason == disruption.Underutilized && slices.ContainsFunc(move.Sources, c.hasUnrecordedArrival)
		return !early && move.Confirmed(foreseen, calm)
	})
	if !c.busy {
		err = c.prepare(ctx, snap, disruption.NextBatch(snap, nil, c.forecast, c.config.Steering, nil))
	}
	l := c.openLedger(snap)
	c.setDeletionCosts(ctx, snap)
	return state.UnlessStale(errors.Join(err, c.recordArrivals(ctx, snap), c.windDown(ctx, snap, round),
		l.save(ctx), c.act(ctx, l, round.Due, moves), c.report(ctx, snap, round), c.reportComebacks(ctx, l, round)))
}

// act removes the nodes that are due and starts the moves, unless the cloud does not answer or lists no instance.
func (c *Controller) act(ctx context.Context, l *ledger, dues []disruption.Due, moves []*disruption.Move) error {
	snap := l.snap
	going := slices.Concat(lo.Map(dues, func(due disruption.Due, _ int) *snapshot.Node { return due.Node }),
		lo.FlatMap(moves, func(move *disruption.Move, _ int) []*snapshot.Node { return move.Sources }))
	if n, found := lo.Find(going, func(n *snapshot.Node) bool { return n.NodeClaim != nil && n.Object != nil }); found {
		if _, err := liveread.Instance(ctx, c.cluster, n.NodeClaim); err != nil && !errors.Is(err, cloud.ErrNotFound) {
			return fmt.Errorf("holding off disruption: %w", err)
		}
	}
	var errs []error
	for _, due := range dues {
		errs = append(errs, parallel.Contain(func() error { return c.remove(ctx, l, due) }))
	}
	for _, move := range moves {
		errs = append(errs, parallel.Contain(func() error { return c.start(ctx, snap, move) }))
	}
	return errors.Join(errs...)
}

// remove deletes a node that is due.
func (c *Controller) remove(ctx context.Context, l *ledger, due disruption.Due) error {
	snap, claim := l.snap, due.Node.NodeClaim
	if claim == nil || disruption.AwaitsComeback(due.Node, due.Reason) && !lo.EveryBy(due.Node.Pods(), l.allows) {
		return nil
	}
	if mayGo, err := liveread.Seal(ctx, c.cluster, snap, due.Node); !mayGo {
		return err
	}
	if disruption.AwaitsComeback(due.Node, due.Reason) {
		l.add(due.Node.Pods()...)
		if err := l.save(ctx); err != nil {
			return err
		}
	}
	if err := c.cluster.DeleteNodeClaim(ctx, claim, lo.SnakeCase(string(due.Reason))); err != nil {
		return err
	}
	if due.Reason == disruption.Unhealthy {
		condition, _, _ := strings.Cut(due.Message, " ")
		metrics.ClaimsRepaired.WithLabelValues(lo.SnakeCase(condition), claim.Labels[v1.LabelNodePool],
			claim.Labels[v1.LabelCapacityType], claim.Status.ImageID).Inc()
	}
	c.say(due.Node, "DisruptionTerminating", fmt.Sprintf("Disrupting: %s: %s", due.Reason, due.Message))
	log.FromContext(ctx).Info("deleting nodeclaim", "NodeClaim", logging.Ref(claim),
		"reason", lo.SnakeCase(string(due.Reason)), "cause", due.Message)
	return nil
}

// windDown closes the nodes that the round has chosen for that, and opens those that it no longer does.
func (c *Controller) windDown(ctx context.Context, snap *snapshot.Snapshot, round *disruption.Round) error {
	var errs []error
	for _, n := range snap.Nodes {
		closed := c.forecast.Closed.Has(n.Name)
		if !staying(n) || n.Object == nil || closed == eviction.HasTaint(n.Object, marks.WindingDownTaint) ||
			!lo.HasKey(round.Kept, n.Name) { // one that starts to go must not open for a moment
			continue
		}
		errs = append(errs, editLatest(ctx, c.cluster, n.Object, state.Edit, func(node *corev1.Node) {
			if eviction.RemoveTaint(node, marks.WindingDownTaint); closed {
				eviction.AddTaint(node, corev1.Taint{Key: marks.WindingDownTaint, Effect: corev1.TaintEffectNoSchedule})
			}
		}))
	}
	return errors.Join(errs...)
}

// moveLabels are the values of the labels decision, reason and consolidation_type.
func moveLabels(reason disruption.Reason, sources, replacements int) []string {
	labels := []string{"delete", lo.SnakeCase(string(reason)), ""}
	if replacements > 0 {
		labels[0] = "replace"
	}
	switch {
	case reason == disruption.Empty:
		labels[2] = "empty"
	case reason == disruption.Underutilized && sources == 1:
		labels[2] = "single"
	case reason == disruption.Underutilized:
		labels[2] = "multi"
	}
	return labels
}

func nodeNames(nodes []*snapshot.Node) []string {
	return lo.Map(nodes, func(n *snapshot.Node, _ int) string { return n.Name })
}
