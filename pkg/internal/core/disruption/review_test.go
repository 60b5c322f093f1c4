package disruption

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

// moving makes a node the source of a move that began a minute ago and sends pod on-a-0 to node b.
func moving(reason Reason, edits ...func(*marks.Removal)) nodeEdit {
	return func(n *corev1.Node, c *v1.NodeClaim) {
		record := marks.Removal{
			ID: "m", Reason: string(reason), Started: now.Add(-time.Minute),
			Destinations: map[string][]string{"b": {"default/on-a-0"}},
		}
		for _, edit := range edits {
			edit(&record)
		}
		c.Annotations[marks.Move], n.Annotations[marks.Move] = record.Encode(), record.ID
		eviction.AddTaint(n, eviction.Taint)
	}
}

func replacedByB(r *marks.Removal) { r.Replacements = []string{"b"} }
func draining(r *marks.Removal)    { r.Draining = true }
func long(r *marks.Removal)        { r.Started = now.Add(-16 * time.Minute) }

func closed(n *corev1.Node, _ *v1.NodeClaim) {
	n.Spec.Unschedulable, n.Annotations[marks.Cordoned] = true, "true"
}

func describe(step Step) string {
	var parts []string
	if step.Undo != "" {
		parts = append(parts, "undo: "+step.Undo)
	}
	for _, n := range step.Awaited {
		parts = append(parts, "await "+n.Name)
	}
	for _, n := range lo.FromPtr(step.Extend).New {
		parts = append(parts, "add "+n.InstanceType)
	}
	for _, gain := range step.Evict {
		parts = append(parts, fmt.Sprintf("evict %d to %s", len(gain.Pods), gain.Node.Name))
	}
	for _, n := range step.Delete {
		parts = append(parts, "delete "+n.Name)
	}
	return strings.Join(parts, ", ") + "."
}

func TestAMoveForPriceWaitsWhileASiblingAwaitsItsNode(t *testing.T) {
	sibling := fixture.Pod("sibling").With(inReplicaSet).Selects(corev1.LabelTopologyZone + "=zone-b")
	stranger := fixture.Pod("stranger").Selects(corev1.LabelTopologyZone + "=zone-b")
	hopeless := fixture.Pod("sibling", "cpu=999").With(inReplicaSet)
	rest := []any{pool(), node("b", "c.8"), pods(1, "a").With(inReplicaSet), pods(1, "b").With(inReplicaSet)}
	for name, tc := range map[string]roundCase{
		"a sibling waits":         {[]any{rest, node("a", "c.2", moving(Underutilized)), sibling}, "."},
		"another workload's does": {[]any{rest, node("a", "c.2", moving(Underutilized)), stranger}, "evict 1 to b."},
		"no node would help it":   {[]any{rest, node("a", "c.2", moving(Underutilized)), hopeless}, "evict 1 to b."},
		"drift does not wait":     {[]any{rest, node("a", "c.2", moving(Drifted)), sibling}, "evict 1 to b."},
	} {
		if got := describe(Review(build(tc.cluster...), defaults, Memory{})[0]); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestReview(t *testing.T) {
	a := func(edits ...func(*marks.Removal)) []any { return node("a", "c.2", moving(Underutilized, edits...)) }
	usedUp := pdb("on-a", 0)
	usedUp.Status.ExpectedPods, usedUp.Status.DesiredHealthy = 3, 2
	b, web := node("b", "c.2"), pods(1, "a")
	for name, tc := range map[string]roundCase{
		"all is as planned":  {[]any{pool(), a(), web, b, node("aa", "c.2")}, "evict 1 to b."},
		"the pods have gone": {[]any{pool(), a(draining), b}, "delete a."},
		"critical pods go with the node": {
			[]any{
				pool(), a(), b, pods(1, "a").With(func(p *corev1.Pod) {
					p.Spec.PriorityClassName = "system-node-critical"
				}),
			}, "delete a.",
		},
		"the room was taken": {
			[]any{pool(), a(draining), web, b, pods(1, "b")}, "undo: pod default/on-a-0 would have nowhere to go",
		},
		"there is other room": {
			[]any{pool(), a(draining), web, b, pods(1, "b"), node("c", "c.2")}, "evict 1 to c.",
		},
		"a pending pod wants the room": {
			[]any{pool(), a(), web, b, fixture.Pod("new")}, "undo: pod default/on-a-0 would have nowhere to go",
		},
		"a pod became protected": {
			[]any{pool(), a(draining), pods(1, "a").With(doNotDisrupt), b}, "undo: node a must stay: pod",
		},
		"a local volume was bound": {
			[]any{pool(), a(draining), web, b, localVolume("a")}, "undo: node a must stay: it holds the local volume",
		},
		"a pod budget closed for good": {
			[]any{pool(), a(), web, b, pdb("on-a", 0)}, "undo: node a must stay: pod default/on-a-0 cannot be evicted",
		},
		"or is only used up for now": {[]any{pool(), a(), web, b, usedUp}, "."},
		"a grace period does not wait": {
			[]any{pool(), node("a", "c.2", moving(Drifted), gracePeriod), web, b, pdb("on-a", 0)}, "delete a.",
		},
		"the pool's budget closed": {[]any{pool(budget("0")), a(), web, b}, "undo: the budgets"},
		"another node failed": {
			[]any{pool(budget("1")), a(), web, b, node("c", "c.2", notReadyFor(0))}, "undo: the budgets",
		},
		"disruption was paused": {[]any{pool(), a(draining), web, b, pausedEverywhere()}, "undo: disruption is paused"},
		"a pod landed on an empty node": {
			[]any{pool(), node("a", "c.2", moving(Empty)), web, b}, "undo: node a is no longer empty",
		},
		"the replacement lacks a driver": {[]any{pool(), a(replacedByB), web, node("b", "c.2", closed)}, "await b."},
		"for too long": {
			[]any{pool(), a(replacedByB, long), web, node("b", "c.2", closed)}, "undo: its replacement b was not ready",
		},
		"the replacement failed": {
			[]any{pool(), a(replacedByB), web, node("c", "c.2")}, "undo: its replacement b is gone",
		},
		"a static pool is still short": {
			[]any{pool(replicas(1)), node("a", "c.2", moving(Drifted)), node("b", "c.2", closed)}, ".",
		},
		"a static pool is whole again": {[]any{pool(replicas(1)), node("a", "c.2", moving(Drifted)), b}, "delete a."},
		"the taint was never written": {
			[]any{
				pool(), node("a", "c.2", moving(Empty), func(n *corev1.Node, _ *v1.NodeClaim) { n.Spec.Taints = nil }),
			}, "undo: node a is not tainted"},
	} {
		if steps := Review(build(tc.cluster...), defaults, Memory{}); len(steps) != 1 {
			t.Errorf("%s: %d steps, want one", name, len(steps))
		} else if got := describe(steps[0]); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestMoveThatLosesItsRoomBuysMore(t *testing.T) {
	taken := []any{pool(), pods(1, "a"), node("b", "c.2"), pods(1, "b")}
	late := func(r *marks.Removal) { r.Started = now.Add(-extendLimit - time.Second) }
	for name, tc := range map[string]roundCase{
		"if it still saves":        {[]any{taken, node("a", "c.8", moving(Underutilized, draining))}, "add c.2."},
		"not if it no longer does": {[]any{taken, node("a", "c.2", moving(Underutilized))}, "undo: pod"},
		"drift needs no saving":    {[]any{taken, node("a", "c.2", moving(Drifted))}, "add c.2."},
		"not for ever":             {[]any{taken, node("a", "c.8", moving(Underutilized, late))}, "undo: pod"},
		"not spot for spot": {
			[]any{taken, fixture.SpotCatalog(), node("a", "c.2", spot, moving(Underutilized))}, "undo: pod",
		},
	} {
		if got := describe(Review(build(tc.cluster...), defaults, Memory{})[0]); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestUndoingAMoveDeletesOnlyAReplacementThatNothingNeeds(t *testing.T) {
	move := []any{pool(), node("a", "c.2", moving(Underutilized, replacedByB)), pods(1, "a"), node("b", "c.2", closed)}
	for name, tc := range map[string]struct {
		cause  any
		unused int
	}{
		"a pause":                {pausedEverywhere(), 1},
		"a pod runs there":       {pods(1, "b"), 0},
		"a pod is planned there": {fixture.Pod("new"), 0},
	} {
		if step := Review(build(move, tc.cause), defaults, Memory{})[0]; step.Undo == "" ||
			len(step.Unused) != tc.unused {
			t.Errorf("%s: %s It deletes %d, want an undo that deletes %d",
				name, describe(step), len(step.Unused), tc.unused)
		}
	}
}

func TestABudgetKeepsAPodThatToleratesEveryTaint(t *testing.T) {
	tolerant := func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }
	cluster := []any{pool(), node("a", "c.2", drifted), pods(1, "a").With(tolerant)}
	expectRounds(t, defaults, map[string]roundCase{
		"closed": {[]any{cluster, pdb("on-a", 0)}, "a: PodDisruptionBudget"},
		"open":   {[]any{cluster, pdb("on-a", 1)}, "Drifted a -> c.2"},
	})
}

func TestAMoveUnderWayKeepsItsRoomAndItsReplacement(t *testing.T) {
	expectRounds(t, defaults, map[string]roundCase{
		"its room": {
			[]any{
				pool(), node("a", "c.2", moving(Drifted)), pods(1, "a"), node("b", "c.2", protected),
				node("c", "c.2", drifted), pods(1, "c"),
			}, "Drifted c -> c.2; b: DoNotDisrupt",
		},
		"its replacement": {
			[]any{pool(), node("a", "c.2", moving(Drifted, replacedByB)), node("b", "c.2")}, "b: Starting",
		},
	})
}

func TestNextBatch(t *testing.T) {
	names := func(nodes sets.Set[*snapshot.Node]) (all []string) {
		for n := range maps.Keys(nodes) {
			all = append(all, n.Name)
		}
		return slices.Sorted(slices.Values(all))
	}
	others := []any{
		pool(), node("a", "c.4", moving(Drifted)), node("b", "c.2"), node("c", "c.2"), node("full", "c.2"),
		pods(1, "full", "cpu=1900m"),
	}
	db := []any{
		pods(1, "a").Mounts("data"), fixture.Claim("data", "gp3").BoundIn("zone-a"), &storagev1.VolumeAttachment{
			Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "a", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv-data")},
			},
			Status: storagev1.VolumeAttachmentStatus{Attached: true},
		},
	}
	// A c.2 attaches four volumes, whatever its CSINode says.
	packed := func(promised int32) []any {
		n := fixture.Node("packed", "c.2", "zone-a").Of("general").Driver("ebs.csi.aws.com", promised)
		parts := []any{n, claimOf(n.Node)}
		for _, name := range []string{"w", "x", "y", "z"} {
			parts = append(parts, fixture.Claim(name, "gp3").BoundIn("zone-a"),
				fixture.Pod(name, "cpu=10m", "memory=1Mi").On("packed").Mounts(name))
		}
		return parts
	}
	foreign := fixture.Node("foreign", "c.2", "zone-a")
	for name, tc := range map[string]struct {
		cluster  []any
		steering bool
		want     string
	}{
		"one destination at a time": {
			[]any{others, pods(2, "a")}, true, "1 to b, avoid [c full], close []",
		},
		"without steering, all at once":       {[]any{others, pods(2, "a")}, false, "2 to b, avoid [], close []"},
		"a volume closes the nodes with room": {[]any{others, db}, true, "1 to b, avoid [c full], close [b c]"},
		"unless one of them is not berth's own ": {
			[]any{others, db, foreign}, true, "1 to b, avoid [c full], close []",
		},
		"a node without a free slot is left open": {
			[]any{others, db, packed(4)}, true, "1 to b, avoid [c full packed], close [b c]",
		},
		"unless its CSINode promises one": {
			[]any{others, db, packed(5)}, true, "1 to b, avoid [c full packed], close [b c packed]",
		},
		"and then even if no other is closed": {
			[]any{others, db, packed(5), foreign}, true, "1 to b, avoid [c full packed], close [packed]",
		},
	} {
		snap := build(tc.cluster...)
		batch := NextBatch(snap, Review(snap, defaults, Memory{}), Forecast{}, tc.steering, nil)
		got := fmt.Sprintf("%d to %s, avoid %v, close %v",
			len(batch.Evictions), batch.Evictions[0].To.Name, names(sets.KeySet(batch.Avoid)), names(batch.Close))
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
