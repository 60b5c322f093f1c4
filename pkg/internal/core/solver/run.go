package solver

import (
	"cmp"
	"slices"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// run places one set of pods: the pending ones, a gang, or those of a move.
type run struct {
	*cluster
	// move is nil unless this is a what-if.
	move        *Move
	preferences bool
	// units and refused are the pods that have a shape and those that do not, by name.
	units   []*unit
	refused []*snapshot.Pod
	// targets are the hosts that may take pods, and fresh those of them that this run buys.
	targets, fresh []*host

	// foresight is dropped only for the pods that cannot be placed with it: see topology.State.Blocker.
	foresight bool
	// pinAll is set once it matters to some rule which zone every new node is in.
	pinAll bool
	// careful replays the plan after each purchase, for the few pods that are left at the end.
	careful bool
	// lastResort is set for those pods: each with a choice of volumes is tried alone, and a node may lose variety.
	lastResort bool
	// limited is set once a pool's limit has turned a purchase down.
	limited bool
	// anchors holds, for an affinity that no pod has begun, the domains in which most of its pods can run.
	anchors map[*topology.Counter][]int32
	packing map[*snapshot.Shape]*packing
	// spared are the zones in which nothing is to be launched.
	spared []string
}

func (c *cluster) newRun(pods []*snapshot.Pod, targets []*host, preferences bool) *run {
	r := &run{cluster: c, preferences: preferences, foresight: true, packing: map[*snapshot.Shape]*packing{}}
	block := make([]unit, len(pods))
	r.units = make([]*unit, 0, len(pods))
	for i, pod := range pods {
		if pod.Shape == nil {
			r.refused = append(r.refused, pod)
			continue
		}
		block[i].pod = pod
		r.units = append(r.units, &block[i])
	}
	r.restorePreferences(r.units)
	for _, h := range targets {
		if !h.closed {
			r.targets = append(r.targets, h)
		}
	}
	for _, daemon := range c.snap.Daemons {
		r.pinAll = r.pinAll || dependsOnSite(&topology.Rules{Member: daemon.Member})
	}
	return r
}

func (r *run) restorePreferences(units []*unit) {
	for _, u := range units {
		if u.shape, u.turn = u.pod.Shape, 0; !r.preferences {
			u.shape = u.shape.Hard
		}
	}
}

func (r *run) mayLaunch() bool { return r.move == nil || r.move.Launch }

func unplaced(units []*unit) []*unit {
	var left []*unit
	for _, u := range units {
		if u.host == nil {
			left = append(left, u)
		}
	}
	return left
}

// place runs every step. If a limit bites, it starts again and serves one priority at a time, the highest first.
func (r *run) place() {
	if r.move != nil && len(r.refused) > 0 {
		return
	}
	r.resume()
	r.certify()
	waiting := slices.DeleteFunc(unplaced(r.units), func(u *unit) bool { return u.pod.Selected != nil })
	r.restorePreferences(waiting)
	mark, resumed := r.mark(), slices.DeleteFunc(slices.Clone(r.units), func(u *unit) bool { return u.host == nil })
	r.placeAll(waiting)
	r.spareZones(waiting, mark)
	byPriority := func(a, b *unit) int { return cmp.Compare(b.shape.Priority, a.shape.Priority) }
	if r.limited && len(waiting) > 0 && byPriority(slices.MinFunc(waiting, byPriority), slices.MaxFunc(waiting, byPriority)) != 0 {
		r.rollBack(mark)
		r.restorePreferences(waiting)
		slices.SortStableFunc(waiting, byPriority)
		for end := 1; end <= len(waiting); end++ {
			if end == len(waiting) || byPriority(waiting[end-1], waiting[end]) != 0 {
				r.placeAll(unplaced(waiting[:end]))
			}
		}
	}
	// Newcomers may not turn a pod out of the node that was bought for it.
	if len(unplaced(resumed)) > 0 && len(waiting) <= mostReordered {
		r.rollBack(mark)
		r.restorePreferences(waiting)
		r.settle(waiting, r.placeSafely)
	}
	r.dissolveSmallNodes()
	r.shrink()
	r.placeLeftovers(waiting)
}

// placeLeftovers offers the pods without a place to the finished plan. Its smaller nodes may have left some of a limit,
// and its last pods may be what others were waiting for; the next plan would find the same.
func (r *run) placeLeftovers(units []*unit) {
	r.lastResort = true
	for left := unplaced(units); len(left) > 0 && r.mayLaunch(); left = unplaced(units) {
		mark := r.mark()
		r.settle(left, r.placeSafely)
		if len(unplaced(left)) == len(left) {
			r.rollBack(mark)
			return
		}
		r.shrink()
	}
}

// placeSafely is placeExactly, less the places that would turn another pod out.
func (r *run) placeSafely(q *queue, u *unit) bool {
	mark := r.mark()
	if r.placeOnTarget(q, u) && len(r.replay()) == 0 {
		return true
	}
	r.rollBack(mark)
	r.careful = true
	defer func() { r.careful = false }()
	return r.mayLaunch() && r.purchaseFor(u)
}

// mostRetries bounds how often pods that a replay has turned out are placed again.
const mostRetries = 3

func (r *run) placeAll(units []*unit) {
	if len(units) == 0 {
		return
	}
	r.findAnchors(units)
	r.placeCompanions(units)
	for todo := unplaced(units); len(todo) > 0 && r.mayLaunch(); {
		unpacked := r.pack(r.assignDomains(todo))
		// What no node could be bought for under a preference may yet be packed without it.
		todo = slices.DeleteFunc(unpacked, func(u *unit) bool { return u.shape.Relaxed == nil })
		for _, u := range todo {
			u.shape = u.shape.Relaxed
		}
	}
	r.certify()
	for range mostRetries {
		r.settle(unplaced(units), r.placeExactly)
		if r.certify() {
			break
		}
	}
}

// placeExactly puts one pod on a host that has room, or else on a grown or a new one.
func (r *run) placeExactly(q *queue, u *unit) bool {
	return r.placeOnTarget(q, u) || r.mayLaunch() && r.purchaseFor(u)
}

// resume places the pods whose node has been chosen already: by the scheduler, by steering, by the caller, or by the
// plan that a node was launched for. Spread and affinity are left to the replay, since the order is not known.
func (r *run) resume() {
	try := func(u *unit, h *host) bool {
		hard := u.shape.Hard
		if !h.hasRoom(h.needOf(hard)) || !r.admits(h, hard) || r.counts.Blocker(&topology.Rules{Avoid: hard.Rules.Avoid}, h.at, false) != nil {
			return false
		}
		bindings, unbound := r.bind(u, h)
		if unbound != nil {
			return false
		}
		u.shape = hard
		r.put(u, h, bindings)
		if h.node.Planned != nil {
			r.countResumed(h, u.pod.Key())
		}
		return true
	}
	for _, u := range r.units {
		if u.pod.Selected != nil {
			try(u, r.hostOf(u.pod.Selected))
		}
	}
	for _, u := range r.units {
		for _, node := range r.chosenNodes(u.pod) {
			if u.host == nil && u.pod.Selected == nil {
				try(u, r.hostOf(node))
			}
		}
	}
	if len(r.awaiting)+len(r.named) == 0 {
		return
	}
	// Twins differ only in their volumes. Those that a plan names go first, and then those that are tied down.
	rest := slices.DeleteFunc(unplaced(r.units), func(u *unit) bool { return u.pod.Selected != nil })
	slices.SortStableFunc(rest, func(a, b *unit) int { return len(b.shape.Where.Volumes) - len(a.shape.Where.Volumes) })
	isTarget := func(h *host) bool { return r.move == nil || slices.Contains(r.targets, h) }
	for _, u := range rest {
		for _, h := range r.named[u.pod.NameHash()] {
			if isTarget(h) && try(u, h) {
				break
			}
		}
	}
	for _, u := range unplaced(rest) {
		key := u.pod.Key()
		for _, h := range r.awaiting[key] {
			if h.resumed[key] < h.node.Planned[key] && isTarget(h) && try(u, h) {
				break
			}
		}
	}
}

func (r *run) chosenNodes(pod *snapshot.Pod) []*snapshot.Node {
	var nodes []*snapshot.Node
	if r.move != nil && r.move.Prefer[pod] != nil {
		nodes = append(nodes, r.move.Prefer[pod])
	}
	if pod.Node == nil {
		for _, claim := range pod.Holds() {
			if node := r.snap.Node(claim); node != nil {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

func (r *run) countResumed(h *host, key string) {
	if h.resumed == nil {
		h.resumed = map[string]int{}
	}
	h.resumed[key]++
	r.onRollBack(func() { h.resumed[key]-- })
}
