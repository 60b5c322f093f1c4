package disruption

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/internal/core/workload"
)

const (
	// startLimit is how long a move waits for its replacements, and extendLimit for how long it may ask for more.
	startLimit  = 15 * time.Minute
	extendLimit = 10 * time.Minute
)

// Step is what a move under way should do now. If it has nothing but the move, that is to wait.
type Step struct {
	Move *Underway
	// Undo says why the move must stop and give its nodes back.
	Undo string
	// Awaited are the replacements that cannot take pods yet.
	Awaited []*snapshot.Node
	// Extend is the move with further replacements, if other pods have taken room that it counted on.
	Extend *Move
	// Evict lists the pods that may go now, by the node that has room for them.
	Evict []solver.Gain
	// Delete are the sources whose remaining pods are left to termination.
	Delete []*snapshot.Node
	// Unused are the replacements that undoing the move deletes: nothing is on them, and no pod is planned for them.
	Unused []*snapshot.Node
}

// review is one look at the moves under way.
type review struct {
	*snapshot.Snapshot
	options Options
	session *solver.Session
	guard   *Guard
	budgets *Budgets
	going   sets.Set[string]
	// growing are the workloads that have a pod waiting for a node to start.
	growing sets.Set[*workload.Workload]
	// admitted counts the sources of the moves that have passed so far, by pool and reason.
	admitted map[*snapshot.Pool]map[Reason]int
}

// Review checks every move under way against the cluster as it is now. Pending pods come first, then the older moves.
// The snapshot must have been built ForMoves, if only for those Underway.
func Review(snap *snapshot.Snapshot, options Options, memory Memory) []Step {
	moves := MovesUnderway(snap)
	if len(moves) == 0 {
		return nil
	}
	r := &review{
		Snapshot: snap, options: options, session: solver.NewSession(snap), guard: NewGuard(snap),
		budgets: NewBudgets(snap),
		going:   memory.Forecast.Going, admitted: map[*snapshot.Pool]map[Reason]int{},
	}
	r.growing = growingWorkloads(snap, r.session.Base())
	r.guard.patient = true // the moves use PodDisruptionBudgets up themselves
	return lo.Map(moves, func(u *Underway, _ int) Step { return r.step(u) })
}

func growingWorkloads(snap *snapshot.Snapshot, pending *solver.Result) sets.Set[*workload.Workload] {
	waiting := lo.FlatMap(pending.New, func(n *solver.NewNode, _ int) []*snapshot.Pod { return n.Pods })
	for _, gain := range pending.Existing {
		if !open(gain.Node) {
			waiting = append(waiting, gain.Pods...)
		}
	}
	return sets.New(lo.FilterMap(waiting, func(pod *snapshot.Pod, _ int) (*workload.Workload, bool) {
		w := snap.Workloads.Of(pod.Object)
		return w, w != nil && pod.Node == nil
	})...)
}

func (r *review) step(u *Underway) Step {
	step := Step{Move: u, Unused: r.unused(u)}
	if step.Undo = r.objection(u); step.Undo != "" {
		return step
	}
	if step.Delete = lo.Filter(u.Sources, r.pastDeadline); len(step.Delete) > 0 {
		return step
	}
	if step.Awaited, step.Undo = r.awaited(u); step.Undo != "" {
		return step
	}
	if u.static() {
		if pool := u.Sources[0].Pool; lo.CountBy(pool.Nodes, open) >= int(*pool.Object.Spec.Replicas) {
			step.Delete = u.Sources
		} else if r.Now.Sub(u.Started) > startLimit {
			step.Undo = fmt.Sprintf("NodePool %s did not have a replacement ready within %s", pool.Name, startLimit)
		}
		return step
	}
	question := u.question(r.Snapshot, r.going)
	result := r.session.Try(question)
	if len(result.Unplaced) > 0 {
		r.session.Undo()
		if len(step.Awaited) > 0 && !u.Draining && slices.ContainsFunc(step.Awaited, unlaunched) {
			return step // what room there is will be known once it has a type
		}
		if step.Extend = r.extend(u, question); step.Extend == nil {
			step.Undo = doNotFit(result).Message
		}
		return step
	}
	r.session.Commit()
	if len(step.Awaited) == 0 || u.Draining {
		step.Evict, step.Delete = r.evictions(u, result)
	}
	if len(step.Awaited) > 0 {
		step.Delete = nil
	}
	return step
}

// pastDeadline reports whether a source has expired, and so goes without waiting for its move.
func (r *review) pastDeadline(n *snapshot.Node, _ int) bool {
	return hasExpired(n, r.Now) && !poolSays(n, marks.BudgetedExpiry) && hasGracePeriod(n)
}

// extend buys nodes for the pods of a move that have lost their room. Whatever took it would otherwise have needed a
// node, so a move for price goes on if those cost less than the nodes that it has yet to remove.
func (r *review) extend(u *Underway, question solver.Move) *Move {
	reason := Reason(u.Reason)
	if reason == Empty || r.Now.Sub(u.Started) > extendLimit {
		return nil
	}
	if question.Launch, question.Underway = true, true; reason == Underutilized {
		question.MaxPrice = (1 - r.options.MinSaving) * billOf(u.Sources)
		question.CapacityTypes = r.options.capacityTypes(u.Sources)
	}
	result := r.session.Try(question)
	if len(result.Unplaced) > 0 || len(result.New) == 0 ||
		reason == Underutilized && worstBill(result) >= question.MaxPrice {
		r.session.Undo()
		return nil
	}
	r.session.Commit()
	return &Move{reason, u.Sources, result.New, result.Existing, result}
}

func (r *review) unused(u *Underway) []*snapshot.Node {
	return lo.FilterMap(u.Replacements, func(name string, _ int) (*snapshot.Node, bool) {
		n := r.Node(name)
		return n, n != nil && n.NodeClaim != nil && !r.session.Gained(n) && !r.guard.Keeps(n, MoveUndone).keeps()
	})
}

// objection says what has come up that would have kept the move from starting.
func (r *review) objection(u *Underway) string {
	reason := Reason(u.Reason)
	for _, n := range u.Sources {
		switch {
		case r.guard.has(n, pause):
			return r.guard.check(n, pause).Message
		case n.Object == nil || n.Pool == nil:
			return fmt.Sprintf("the Node or NodePool of %s is gone", n.Name)
		case n.Object.Annotations[marks.Move] != u.ID || !eviction.HasTaint(n.Object, v1.TaintDisrupted):
			return fmt.Sprintf("node %s is not tainted", n.Name)
		case reason == Empty && loadOf(n, r.Now).cost > 0:
			return fmt.Sprintf("node %s is no longer empty", n.Name)
		}
		if verdict := r.guard.Keeps(n, reason); verdict.keeps() {
			return fmt.Sprintf("node %s must stay: %s", n.Name, verdict.Message)
		}
	}
	return r.overBudget(u, reason.budgeted())
}

// overBudget says if a budget has closed, or nodes have failed, between the start of a move and its first eviction.
func (r *review) overBudget(u *Underway, reason Reason) string {
	for _, n := range u.Sources {
		if r.admitted[n.Pool] == nil {
			failed := lo.CountBy(n.Pool.Nodes, func(n *snapshot.Node) bool {
				return counted(n) && !eviction.NodeReady(n.Object) && !eviction.HasTaint(n.Object, v1.TaintDisrupted)
			})
			r.admitted[n.Pool] = map[Reason]int{Empty: failed, Drifted: failed, Underutilized: failed}
		}
		r.admitted[n.Pool][reason]++
		if !u.Draining && r.admitted[n.Pool][reason] > r.budgets.pools[n.Pool].limits[reason] {
			return fmt.Sprintf("the budgets of NodePool %s no longer allow it", n.Pool.Name)
		}
	}
	return ""
}

// awaited returns the replacements that are not open yet, or why there is no point in waiting.
func (r *review) awaited(u *Underway) ([]*snapshot.Node, string) {
	var awaited []*snapshot.Node
	for _, name := range u.Replacements {
		switch n := r.Node(name); {
		case n == nil || n.Leaving:
			return nil, fmt.Sprintf("its replacement %s is gone", name)
		case open(n):
		case r.Now.Sub(u.Started) > startLimit:
			return nil, fmt.Sprintf("its replacement %s was not ready within %s", name, startLimit)
		default:
			awaited = append(awaited, n)
		}
	}
	return awaited, ""
}

func unlaunched(n *snapshot.Node) bool { return n.InstanceType == "" }

// open reports whether a node takes pods. berth keeps a new one closed until its CSI drivers have registered.
func open(n *snapshot.Node) bool {
	return serving(n) && !n.Object.Spec.Unschedulable && !eviction.HasTaint(n.Object, marks.HoldTaint)
}

// evictions returns the pods that can go now, and the sources that have none left to move.
func (r *review) evictions(u *Underway, result *solver.Result) (evict []solver.Gain, finished []*snapshot.Node) {
	for _, gain := range result.Existing {
		pods := lo.Filter(gain.Pods, func(pod *snapshot.Pod, _ int) bool {
			// A sibling that waits for a new node could take the successor's room, and leave it to wait instead.
			return r.evictable(pod) && (Reason(u.Reason) != Underutilized || !r.growing.Has(r.Workloads.Of(pod.Object)))
		})
		// A destination that is closed at its attach limit is about to be opened for these pods.
		if len(pods) > 0 && open(gain.Node) &&
			(!marks.AtAttachLimit(gain.Node.Object) || u.planned[pods[0].Name] != gain.Node.Name) {
			evict = append(evict, solver.Gain{Node: gain.Node, Pods: pods})
		}
	}
	for _, n := range u.Sources {
		// A deadline starts with the deletion, so a node that has one does not wait here for what protects its pods.
		deadline := !Reason(u.Reason).effects()[podBudget].keeps(n)
		waitsFor := func(pod *snapshot.Pod) bool {
			awaits := r.guided(pod) && r.guard.successors.Next(pod.Object) == Await
			return pod.Detached() || pod.Movable() && r.guided(pod) && (awaits || r.evictable(pod) || !deadline)
		}
		if !slices.ContainsFunc(n.Pods(), waitsFor) {
			finished = append(finished, n)
		}
	}
	return evict, finished
}

// guided reports whether a move takes a pod off its node itself: one of the first stage of a drain, or one whose
// successor must be ready first, since a move can still be undone.
func (r *review) guided(pod *snapshot.Pod) bool {
	return pod.Object.DeletionTimestamp == nil && eviction.Drainable(pod.Object) &&
		(eviction.StageOf(pod.Object) == eviction.Ordinary || r.guard.successors.Next(pod.Object) != Evict)
}

func (r *review) evictable(pod *snapshot.Pod) bool {
	refusal, _ := r.guard.pdbs().Refusal(pod.Object)
	next := r.guard.successors.Next(pod.Object)
	return (next == Detach || next == Evict && refusal == "") && r.guided(pod) && !eviction.Protected(pod.Object, r.Now)
}
