package disruption

import (
	"strings"
	"testing"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

func TestBeingPastACapCountsOnceAgainstTheMovesUnderWay(t *testing.T) {
	// Three nodes cost $0.72, and each move frees $0.32 and needs $0.08 more.
	source := func(name string) []any {
		return []any{node(name, "c.8", moving(Drifted, func(r *marks.Removal) { r.ID = name })), pods(1, name)}
	}
	full := []any{node("full", "c.2"), pods(1, "full")}
	for most, want := range map[float64]string{0.6: "add c.2.add c.2.", 0.4: "undo"} {
		snap := build(snapshot.Settings{MaxHourlyCost: most}, pool(), source("a"), source("aa"), full)
		var got string
		for _, step := range Review(snap, defaults, Memory{}) {
			got += describe(step)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("under a cap of $%g: got %q, want %q", most, got, want)
		}
	}
}

func TestMovesKeepWithinTheCaps(t *testing.T) {
	nodes := func(most int) snapshot.Settings { return snapshot.Settings{MaxNodes: most} }
	// Two small nodes hold these pods for less than one of middle size does.
	large := func(name string) []any {
		return []any{node(name, "c.32"), pods(3, name, "cpu=3")}
	}
	// This node is too small for its pod, so its replacement costs more.
	outgrown := []any{node("a", "c.2", drifted), pods(1, "a", "cpu=3")}
	expectRounds(t, defaults, map[string]roundCase{
		"with room, one node becomes two": {[]any{nodes(2), pool(), large("a")}, "Underutilized a -> c.8 c.4"},
		"at the cap, it becomes one":      {[]any{nodes(1), pool(), large("a")}, "Underutilized a -> c.16"},
		"a dearer replacement needs room": {
			[]any{snapshot.Settings{MaxHourlyCost: 0.09}, pool(), outgrown}, "a: PodsDoNotFit"},
		"and starts if it has it": {
			[]any{snapshot.Settings{MaxHourlyCost: 0.2}, pool(), outgrown}, "Drifted a -> c.4"},
		"past a cap, like replaces like": {
			[]any{snapshot.Settings{MaxHourlyCost: 0.01}, pool(), node("a", "c.2", drifted), pods(1, "a")},
			"Drifted a -> c.2"},
		"a move does not spend what another may free": {
			[]any{snapshot.Settings{MaxHourlyCost: 0.17}, pool(), outgrown, node("b", "c.2")},
			"Empty b; a: PodsDoNotFit"},
	})
}
