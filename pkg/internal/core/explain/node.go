package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// NodeQuestion names a Node, a NodeClaim, or a node of the plan.
type NodeQuestion struct {
	Name string
	// Versus are instance types or families to compare it with, beside the runners-up.
	Versus     []string
	Disruption disruption.Options
	Memory     disruption.Memory
	// Today is from when budgets' schedules are read, if the input has no clock.
	Today time.Time
}

// NotFoundError says that a name stands for nothing, and lists those that do.
type NotFoundError struct {
	Kind, Name string
	Known      []string
}

func (e *NotFoundError) Error() string { return fmt.Sprintf("there is no %s %q", e.Kind, e.Name) }

// Node explains a node.
func Node(in snapshot.Input, q NodeQuestion) (*NodeReport, error) {
	in.ForMoves = true
	snap := snapshot.Build(in)
	node := snap.Node(q.Name)
	if node == nil {
		return plannedNode(snap, q)
	}
	r := &NodeReport{NodeSummary: *summarise(node), Waits: disruption.NewGuard(snap).Waits(node)}
	r.Disruption = &Disruption{true, "NotManaged", "it belongs to none of berth's NodePools"}
	if node.Pool != nil || node.NodeClaim != nil {
		round := disruption.Decide(snap, q.Disruption, q.Memory)
		r.Disruption, r.Outdated = disruptionOf(round, node), round.Outdated[node].Message
	}
	var intent marks.Intent
	if node.NodeClaim != nil {
		intent, _ = marks.IntentOf(node.NodeClaim.Annotations)
		r.LaunchedFor, r.Decision = intent.For, intent.Wave
	}
	pods := lo.Reject(node.Pods(), func(pod *snapshot.Pod, _ int) bool { return pod.Daemon })
	if isStarting(node) {
		for _, gain := range solver.Solve(snap).Existing {
			if gain.Node == node {
				pods = append(pods, gain.Pods...)
			}
		}
	}
	return r, r.compare(snap, templateOf(node), pods, intent.Headroom, q.Versus)
}

func plannedNode(snap *snapshot.Snapshot, q NodeQuestion) (*NodeReport, error) {
	names := lo.Map(snap.Nodes, func(n *snapshot.Node, _ int) string { return n.Name })
	for _, node := range solver.Solve(snap).New {
		if names = append(names, node.Name); node.Name == q.Name {
			r := &NodeReport{NodeSummary: *summarisePlanned(node)}
			return r, r.compare(snap, node.Template, slices.Concat(node.Pods, node.Chunks), node.Headroom, q.Versus)
		}
	}
	return nil, &NotFoundError{"node", q.Name, names}
}

// templateOf returns the template whose own labels the node has, or nil if its pool launches nothing.
func templateOf(node *snapshot.Node) *snapshot.NodeTemplate {
	if node.Pool == nil || len(node.Pool.Templates) == 0 {
		return nil
	}
	return lo.FindOrElse(node.Pool.Templates, node.Pool.Templates[0], func(t *snapshot.NodeTemplate) bool {
		return lo.Every(lo.Entries(node.Labels), lo.Entries(t.Own))
	})
}

// PlannedProgress is the Progress of a node that is only in the plan.
const PlannedProgress = "planned, and not launched yet"

func summarisePlanned(n *solver.NewNode) *NodeSummary {
	return &NodeSummary{
		Name: n.Name, NodePool: n.Pool.Name, InstanceType: n.InstanceType, Zone: n.Zone, CapacityType: n.CapacityType,
		PricePerHour: n.Price, Progress: PlannedProgress,
	}
}

func summarise(n *snapshot.Node) *NodeSummary {
	s := &NodeSummary{
		Name: n.Name, InstanceType: n.InstanceType, Zone: n.Zone, CapacityType: n.CapacityType, PricePerHour: n.Price,
		Progress: progress(n),
	}
	if n.Pool != nil {
		s.NodePool = n.Pool.Name
	}
	if n.NodeClaim != nil {
		s.NodeClaim = n.NodeClaim.Name
	}
	return s
}

func isStarting(n *snapshot.Node) bool {
	return n.Object == nil || !n.Initialized || marks.Closed(n.Object)
}

func progress(n *snapshot.Node) string {
	detail := func(condition string) string {
		if n.NodeClaim != nil {
			if c := meta.FindStatusCondition(n.NodeClaim.Status.Conditions, condition); c != nil &&
				c.Status != metav1.ConditionTrue && c.Message != "" {
				return " (" + c.Message + ")"
			}
		}
		return ""
	}
	switch {
	case n.Leaving:
		return "being removed"
	case n.Object == nil && n.NodeClaim.Status.ProviderID == "":
		return "step 1 of 4: waiting for EC2 to launch its instance" + detail(v1.ConditionLaunched)
	case n.Object == nil:
		return "step 2 of 4: launched, and waiting for it to join the cluster" + detail(v1.ConditionRegistered)
	case !n.Initialized || n.Object.Annotations[marks.Cordoned] != "":
		return "step 3 of 4: joined, and waiting for it to be ready with its drivers" + detail(v1.ConditionInitialized)
	case marks.HoldOn(n.Object) != nil:
		return "step 4 of 4: ready, and held for the pods planned for it"
	case !eviction.NodeReady(n.Object):
		return "not ready"
	}
	return "ready"
}

func disruptionOf(round *disruption.Round, node *snapshot.Node) *Disruption {
	if verdict, ok := round.Kept[node.Name]; ok {
		return &Disruption{true, verdict.Reason, verdict.Message}
	}
	for _, due := range round.Due {
		if due.Node == node {
			return &Disruption{false, string(due.Reason), due.Message}
		}
	}
	for _, move := range round.Moves {
		if slices.Contains(move.Sources, node) {
			return &Disruption{false, string(move.Reason), describeMove(move)}
		}
	}
	why := "it was deleted"
	if node.NodeClaim != nil {
		if c := meta.FindStatusCondition(node.NodeClaim.Status.Conditions, v1.ConditionDisruptionReason); c != nil {
			why = "berth removes it as " + c.Reason
		}
	}
	return &Disruption{false, "Leaving", why}
}

func describeMove(move *disruption.Move) string {
	text := "once demand is steady, berth removes it"
	if others := len(move.Sources) - 1; others > 0 {
		text += fmt.Sprintf(" with %d more", others)
	}
	if len(move.New) > 0 {
		types := lo.Map(move.New, func(n *solver.NewNode, _ int) string { return n.InstanceType })
		if len(types) > 3 {
			types = append(types[:3], fmt.Sprintf("%d more", len(types)-3))
		}
		text += " and launches " + strings.Join(types, ", ")
	}
	if saving := move.Saving(); saving > 0 {
		text += fmt.Sprintf(", which saves $%.4f/hour", saving)
	}
	return text
}
