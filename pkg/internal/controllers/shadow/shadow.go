// Package shadow reports what berth would do in a cluster that Karpenter runs. It only reads.
package shadow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/logging"
	"github.com/berth-autoscaler/berth/pkg/internal/output/metrics"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

const (
	// LaunchInterval is how often to call Launches: well inside the time that a node takes to join.
	LaunchInterval = 5 * time.Second
	// RemovalInterval is how often to call Removals.
	RemovalInterval = time.Minute
)

// Reporter logs a finding when it changes. Launches and Removals may run beside each other, but not beside themselves.
type Reporter struct {
	Cluster    *state.Cluster
	Disruption disruption.Options

	compared                 map[types.UID]bool
	lastLaunch, lastRemovals string
}

// Launches compares Karpenter's newest launches with berth's plan for the same pods. It does so while their nodes are
// still starting, since only then can the cluster be seen as it was without them.
func (r *Reporter) Launches(ctx context.Context) error {
	snap, err := r.Cluster.Snapshot(ctx)
	if err != nil {
		return err
	}
	theirs := lo.Filter(snap.Nodes, func(n *snapshot.Node, _ int) bool {
		return n.NodeClaim != nil && n.Object == nil && !n.Leaving && !r.compared[n.NodeClaim.UID]
	})
	if slices.ContainsFunc(theirs, func(n *snapshot.Node) bool { return n.NodeClaim.Status.ProviderID == "" }) {
		return nil // what they cost is not known yet
	}
	r.compared = lo.SliceToMap(snap.NodeClaims, func(claim *v1.NodeClaim) (types.UID, bool) { return claim.UID, true })
	if len(theirs) > 0 {
		input := snap.Input
		input.NodeClaims = lo.Without(input.NodeClaims,
			lo.Map(theirs, func(n *snapshot.Node, _ int) *v1.NodeClaim { return n.NodeClaim })...)
		snap = snapshot.Build(input)
	}
	result := solver.Solve(snap)
	r.reportLaunch(ctx, result, theirs)
	return nil
}

func (r *Reporter) reportLaunch(ctx context.Context, result *solver.Result, theirs []*snapshot.Node) {
	pods := lo.FlatMap(result.New, func(n *solver.NewNode, _ int) []*snapshot.Pod { return n.Pods })
	ours := tally(lo.Map(result.New, func(n *solver.NewNode, _ int) string { return n.InstanceType }))
	logger := log.FromContext(ctx).WithValues("instance-types", ours, "price-per-hour", logging.Dollars(result.Cost()),
		"pods", len(pods), "for", snapshot.Workloads(pods, 5), "pods-unplaced", len(result.Unplaced))
	if len(theirs) == 0 {
		if finding := ours + snapshot.Workloads(pods, 5); finding != r.lastLaunch {
			if r.lastLaunch = finding; len(result.New) > 0 {
				logger.Info("would launch")
			}
		}
		return
	}
	paid := lo.SumBy(theirs, func(n *snapshot.Node) float64 { return n.Price })
	metrics.ShadowLaunchCost.WithLabelValues("berth").Add(result.Cost())
	metrics.ShadowLaunchCost.WithLabelValues("karpenter").Add(paid)
	logger.Info("would have launched", "karpenter-instance-types",
		tally(lo.Map(theirs, func(n *snapshot.Node, _ int) string { return n.InstanceType })),
		"karpenter-price-per-hour", logging.Dollars(paid),
		"saving-per-month", logging.Dollars((paid-result.Cost())*catalog.HoursPerMonth))
}

// Removals reports berth's next round of disruption, as if every pool had released its nodes to it.
func (r *Reporter) Removals(ctx context.Context) error {
	input, err := r.Cluster.Input(ctx)
	if err != nil {
		return err
	}
	input.ForMoves = true
	for i, pool := range input.NodePools {
		input.NodePools[i] = pool.DeepCopy()
		metav1.SetMetaDataAnnotation(&input.NodePools[i].ObjectMeta, marks.ConsolidateAdopted, "true")
	}
	round := disruption.Decide(snapshot.Build(input), r.Disruption, disruption.Memory{})
	whole := round.Plan()
	// Plan also lists the nodes that Karpenter is already removing.
	going := lo.SliceToMap(round.Due, func(due disruption.Due) (string, bool) { return due.Node.Name, true })
	var replacements []string
	for _, move := range round.Moves {
		for _, source := range move.Sources {
			going[source.Name] = true
		}
		replacements = append(replacements,
			lo.Map(move.New, func(n *solver.NewNode, _ int) string { return n.InstanceType })...)
	}
	removed := lo.Filter(whole.Removed, func(n plan.Removed, _ int) bool { return going[n.Name] })
	names := slices.Sorted(maps.Keys(going))
	saving := logging.Dollars(whole.SavingPerHour * catalog.HoursPerMonth)
	metrics.ShadowRemoved.WithLabelValues().Set(float64(len(names)))
	metrics.ShadowSaving.WithLabelValues().Set(saving)

	if finding := fmt.Sprint(names, tally(replacements)); finding != r.lastRemovals {
		r.lastRemovals = finding
		log.FromContext(ctx).Info("would remove", "count", len(names), "nodes", lo.Subset(names, 0, 10),
			"reasons", tally(lo.Map(removed, func(n plan.Removed, _ int) string { return n.Reason })),
			"replacements", tally(replacements), "saving-per-month", saving)
	}
	return nil
}

// tally gives "c5.large x2, m5.large x1".
func tally(words []string) string {
	counts := lo.CountValues(words)
	return strings.Join(lo.Map(slices.Sorted(maps.Keys(counts)), func(word string, _ int) string {
		return fmt.Sprintf("%s x%d", word, counts[word])
	}), ", ")
}
