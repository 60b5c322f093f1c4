package disruption

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// Underway is a move that has started, as its claims record it.
type Underway struct {
	marks.Removal
	// Sources are the nodes that record the move and are not deleted yet.
	Sources []*snapshot.Node
	// planned names the destination of each pod.
	planned map[string]string
}

// Record returns what a source's claim stores of the move. replacements names the claims of m.New, in order.
func (m *Move) Record(source *snapshot.Node, replacements []string) marks.Removal {
	record := marks.Removal{Reason: string(m.Reason), Replacements: replacements, Destinations: map[string][]string{}}
	for _, n := range m.Sources {
		record.Sources = append(record.Sources, n.NodeClaim.Name)
	}
	add := func(destination string, pods []*snapshot.Pod) {
		for _, pod := range pods {
			if pod.Node == source {
				record.Destinations[destination] = append(record.Destinations[destination], pod.Name)
			}
		}
	}
	for _, gain := range m.Existing {
		add(gain.Node.Name, gain.Pods)
	}
	for i, node := range m.New {
		add(replacements[i], node.Pods)
	}
	return record
}

// MovesUnderway returns the moves that claims record, the oldest first.
func MovesUnderway(snap *snapshot.Snapshot) []*Underway {
	var moves []*Underway
	byID := map[string]*Underway{}
	for _, n := range snap.Nodes {
		if n.NodeClaim == nil || marks.Deleted(n.NodeClaim) || n.Object != nil && n.Object.DeletionTimestamp != nil {
			continue
		}
		record, recorded := marks.RemovalOf(n.NodeClaim.Annotations)
		if !recorded {
			continue
		}
		u := byID[record.ID]
		if u == nil {
			u = &Underway{Removal: record, planned: map[string]string{}}
			byID[record.ID], moves = u, append(moves, u)
		}
		u.Sources, u.Draining = append(u.Sources, n), u.Draining || record.Draining
		u.Replacements = lo.Union(u.Replacements, record.Replacements)
		for destination, pods := range record.Destinations {
			for _, pod := range pods {
				u.planned[pod] = destination
			}
		}
	}
	slices.SortFunc(moves, func(a, b *Underway) int {
		return cmp.Or(a.Started.Compare(b.Started), strings.Compare(a.ID, b.ID))
	})
	return moves
}

func (u *Underway) static() bool { return u.Sources[0].Pool != nil && u.Sources[0].Pool.Static }

// question asks where the pods that are still on the sources go: where they were planned if they can, and otherwise to
// any node that stays.
func (u *Underway) question(snap *snapshot.Snapshot, going sets.Set[string]) solver.Move {
	move := solver.Move{Remove: u.Sources, Prefer: map[*snapshot.Pod]*snapshot.Node{}, Quick: true}
	if Reason(u.Reason).budgeted() == Drifted {
		move.Urgency = solver.Needed
	}
	usable := sets.New[*snapshot.Node]()
	for _, n := range snap.Nodes {
		replacement := n.NodeClaim != nil && !n.Leaving && slices.Contains(u.Replacements, n.NodeClaim.Name)
		if (replacement || serving(n) && !going.Has(n.Name)) && !slices.Contains(u.Sources, n) {
			move.Targets = append(move.Targets, n)
			usable.Insert(n)
		}
	}
	for _, n := range u.Sources {
		for _, pod := range n.Pods() {
			if destination := snap.Node(u.planned[pod.Name]); usable.Has(destination) {
				move.Prefer[pod] = destination
			}
		}
	}
	return move
}

// Calm reports whether the number of bound pods has held steady from one round to the next. While workloads are still
// shrinking or growing, the nodes that look best to keep are not those that will be.
func Calm(before, after int) bool {
	return max(after-before, before-after) <= max(5, before/10)
}

// Confirmed reports whether a move may start, given what the round before foresaw. In a cluster that churns two rounds
// seldom agree, so only an empty node waits for that there, unless it was meant to empty: its next pod may be on the
// way.
func (m *Move) Confirmed(before Forecast, calm bool) bool {
	for _, n := range m.Sources {
		waits := m.Reason == Empty && before.Avoid[n.Name] == 0 || m.Reason == Underutilized && !before.churn.busy()
		if n.NodeClaim == nil || waits && !before.Going.Has(n.Name) {
			return false
		}
	}
	return calm || m.Reason != Underutilized
}
