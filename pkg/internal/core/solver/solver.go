// Package solver decides where pods go and which nodes to buy. It is a pure function of a snapshot: deterministic,
// and bounded by counted work.
//
// Pods first resume the plans that their nodes were launched for, then fill the nodes that exist. What spread and
// affinity tie down gets a zone, and the packer buys nodes for the rest. The rules between pods are then replayed in
// order, and whatever the packer could not express, or got wrong, is placed one pod at a time by package fit.
package solver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/berth-autoscaler/berth/pkg/internal/core/fit"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// Solve plans for a snapshot's pending pods.
func Solve(snap *snapshot.Snapshot) *Result { return NewSession(snap).Base() }

// Session holds a cluster with its pending pods placed, and tries out the removal of nodes from it.
type Session struct {
	*cluster
	base *Result
}

// NewSession places the pending pods, which then keep their room.
func NewSession(snap *snapshot.Snapshot) *Session {
	if snap.Settings.Preferences != snapshot.WhenFree || !slices.ContainsFunc(snap.Pending, hasPreferences) {
		return placePending(snap, true)
	}
	with, without := placePending(snap, true), placePending(snap, false)
	if with.base.Bill() <= without.base.Bill()+priceTolerance && len(with.base.Unplaced) <= len(without.base.Unplaced) {
		return with
	}
	return without
}

func hasPreferences(pod *snapshot.Pod) bool { return pod.Shape != nil && pod.Shape.Relaxed != nil }

// Base is the plan for the pending pods.
func (s *Session) Base() *Result { return s.base }

// placePending gives each gang a run of its own, so that it can be withdrawn whole and shares no new node.
func placePending(snap *snapshot.Snapshot, preferences bool) *Session {
	s := &Session{cluster: newCluster(snap), base: &Result{snap: snap}}
	var ordinary []*snapshot.Pod
	gangs := map[*snapshot.Gang][]*snapshot.Pod{}
	for _, pod := range snap.Pending {
		if pod.Gang == nil {
			ordinary = append(ordinary, pod)
		} else {
			gangs[pod.Gang] = append(gangs[pod.Gang], pod)
		}
	}
	var underWay, waiting [][]*snapshot.Pod
	for gang, pods := range gangs {
		awaited := func(pod *snapshot.Pod) bool { return len(s.awaiting[pod.Key()]) > 0 }
		if gang.Booked || slices.ContainsFunc(pods, awaited) {
			underWay = append(underWay, pods)
		} else {
			waiting = append(waiting, pods)
		}
	}
	if len(underWay) > 0 {
		// The scheduler already holds the room of a pod whose claims are binding, so no gang can have it.
		var binding []*snapshot.Pod
		binding, ordinary = lo.FilterReject(ordinary, func(pod *snapshot.Pod, _ int) bool {
			return pod.Selected != nil
		})
		r := s.newRun(binding, s.nodes, preferences)
		r.place()
		r.report(s.base)
	}
	s.placeGangs(underWay, preferences)
	r := s.newRun(ordinary, s.nodes, preferences)
	r.fillStaticPools()
	r.place()
	if len(waiting) > 0 {
		r.report(s.base)
		s.placeGangs(waiting, preferences)
		r = s.newRun(nil, s.nodes, preferences)
	}
	r.placeChunks(s.base)
	r.addHeadroom()
	r.report(s.base)
	s.base.finish()
	s.base.LowerBound = s.lowerBound(s.base.New)
	s.journal = nil
	return s
}

func (s *Session) placeGangs(gangs [][]*snapshot.Pod, preferences bool) {
	priority := func(pods []*snapshot.Pod) int32 { return ptr.Deref(pods[0].Object.Spec.Priority, 0) }
	slices.SortFunc(gangs, func(a, b []*snapshot.Pod) int {
		return cmp.Or(cmp.Compare(priority(b), priority(a)), strings.Compare(a[0].Gang.Name, b[0].Gang.Name))
	})
	for _, pods := range gangs {
		gang, mark := pods[0].Gang, s.mark()
		r := s.newRun(pods, s.nodes, preferences)
		r.place()
		failures := r.failures()
		if len(failures) == 0 || gang.Booked {
			r.report(s.base)
			continue
		}
		s.rollBack(mark)
		first := failures[0]
		for _, pod := range pods {
			if len(failures) > 0 && failures[0].Pod == pod {
				s.base.Unplaced, failures = append(s.base.Unplaced, failures[0]), failures[1:]
				continue
			}
			s.base.Unplaced = append(s.base.Unplaced, Unplaced{
				Pod: pod, Reason: plan.RequestIncomplete, Subject: gang.Kind + " " + gang.Name,
				Message: "its request is met whole or not at all, and " + first.Pod.Name + " has no place: " +
					first.Message,
			})
		}
	}
}

// Urgency is how much a move may ask of the replicas under a PodDisruptionBudget.
type Urgency int

const (
	// ForPrice never gathers replicas that were apart onto one node.
	ForPrice Urgency = iota
	// Needed gathers them if no second node can be had.
	Needed
	// Due is for nodes that go without waiting, so that their pods are placed as pending ones are.
	Due
)

// Move is a what-if: take these nodes away and place their pods again.
type Move struct {
	Remove  []*snapshot.Node
	Urgency Urgency
	// Targets are the existing nodes that may take pods. Among those that suit a pod alike, the earlier wins.
	Targets []*snapshot.Node
	// Shunned names the targets that take a pod only if no other does.
	Shunned sets.Set[string]
	// Prefer puts pods on these nodes first, where the rules allow.
	Prefer map[*snapshot.Pod]*snapshot.Node
	// Launch allows new nodes, of any capacity type unless CapacityTypes lists some.
	Launch        bool
	CapacityTypes []string
	// MaxPrice, if positive, trims the new nodes' alternatives so that their worst prices add up to less.
	MaxPrice float64
	// NodeCost is added to the price of each new node when they are chosen, so that fewer and larger ones win.
	NodeCost float64
	// Underway is for a move whose first replacements exist, and have taken its leave to pass a cap.
	Underway bool
	// Quick packs with little effort and seeks no second zone for replicas. It is for screening and checking moves.
	Quick bool
}

// Gained reports whether pending pods or a committed move have put pods on a node, which then cannot be removed.
func (s *Session) Gained(node *snapshot.Node) bool {
	return slices.ContainsFunc(s.infoOf(node).pods, func(p *podInfo) bool { return !p.pod.Spare() })
}

// Fits reports whether a pod fits a node as it is now.
func (s *Session) Fits(node *snapshot.Node, pod fit.Pod) bool {
	_, rejection := s.Check(s.infoOf(node).Node, pod)
	return rejection.Fits()
}

// Try makes a move, which is feasible if the result has no unplaced pod. The snapshot must have been built ForMoves.
// Commit or Undo must follow.
func (s *Session) Try(move Move) *Result {
	s.ledger.beginMove(move.Underway)
	idle := s.ledger.idle(nil)
	var pods []*snapshot.Pod
	for _, node := range move.Remove {
		s.remove(s.infoOf(node))
		pods = append(pods, s.Chunks(node)...)
		for _, pod := range node.Pods() {
			if pod.Movable() && !node.Leaving {
				pods = append(pods, pod)
			}
		}
	}
	slices.SortFunc(pods, func(a, b *snapshot.Pod) int { return strings.Compare(a.Name, b.Name) })
	targets := make([]*nodeInfo, len(move.Targets))
	for i, node := range move.Targets {
		targets[i] = s.infoOf(node)
	}
	r := s.newRun(pods, targets, s.snap.Settings.Preferences != snapshot.WhenFree)
	r.move = &move
	r.place()
	result := &Result{snap: s.snap, Unplaced: r.gatheredReplicas(), Covered: idle - r.idleAtFirst}
	r.report(result)
	result.finish()
	return result
}

// Commit keeps the last move.
func (s *Session) Commit() { s.journal = nil }

// Undo takes the last move back.
func (s *Session) Undo() { s.rollBack(0) }
