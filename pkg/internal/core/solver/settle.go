package solver

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/fit"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// queue holds the waiting pods of one shape, and how far the search for a node has come.
type queue struct {
	search
	shape *snapshot.Shape
	pods  []*podInfo
	// hopeful are the nodes before next that may yet take such a pod.
	hopeful []*nodeInfo
	next    int
	rank    float64
	// ruledOut are the existing nodes that take no pod of the shape. It is nil unless one has a choice of volumes.
	ruledOut bitset.Set
}

// settle offers each pod to step until no more can be placed. Those that are left give up one preference at a time,
// and at last stop looking ahead to later pods and nodes.
func (r *run) settle(pods []*podInfo, s search, step func(*queue, *podInfo) bool) {
	for len(pods) > 0 {
		before := len(pods)
		pods = drain(r.queues(pods, s), step)
		r.pinAll = r.pinAll || !s.futureDomains && len(pods) < before
		switch {
		case r.relax(pods, s):
		case s.futureDomains && (len(s.anchors) > 0 || slices.ContainsFunc(pods, spreads)):
			s.futureDomains, s.anchors = false, nil
		default:
			return
		}
	}
}

func spreads(p *podInfo) bool { return len(p.shape.Rules.Spread) > 0 }

func hasOneVolume(p *podInfo) bool {
	return slices.ContainsFunc(p.pod.Volumes.Unbound, func(claim *volume.UnboundPVC) bool {
		return claim.Available != nil && len(claim.Available.Volumes) == 1
	})
}

// relax drops one preference of each pod that has any. A move that buys nothing may not drop one that a new node
// would honour, or it would undo what the next launch buys again.
func (r *run) relax(pods []*podInfo, s search) (relaxed bool) {
	for _, p := range pods {
		if p.shape.Relaxed != nil && (r.mayLaunch() || !r.couldPurchaseFor(s, p)) {
			p.shape, relaxed = p.shape.Relaxed, true
		}
	}
	return relaxed
}

// queues groups pods by shape: higher priorities first, then those with least choice, then the larger.
func (r *run) queues(pods []*podInfo, s search) []*queue {
	var queues []*queue
	byShape := map[*snapshot.Shape]*queue{}
	ruledOut := map[*snapshot.Shape]bitset.Set{}
	var q *queue
	for _, p := range pods {
		if len(p.pod.Volumes.Unbound) > 0 && r.move == nil && ruledOut[p.shape] == nil {
			ruledOut[p.shape] = bitset.New(len(r.nodes))
		}
		// A pod that has no choice of volume may have to wait for its spread, and must not hold up the others.
		if len(p.pod.Volumes.Unbound) > 0 && (s.lastResort || spreads(p) && hasOneVolume(p)) {
			queues = append(queues, &queue{search: s, shape: p.shape, pods: []*podInfo{p}, rank: r.rankOf(p.shape)})
			continue
		}
		if q == nil || q.shape != p.shape {
			if q = byShape[p.shape]; q == nil {
				q = &queue{search: s, shape: p.shape, rank: r.rankOf(p.shape)}
				byShape[p.shape], queues = q, append(queues, q)
			}
		}
		q.pods = append(q.pods, p)
	}
	for _, q := range queues {
		q.ruledOut = ruledOut[q.shape]
		// Ordinals take their zones in turn, so that a StatefulSet's volumes are still spread after it has shrunk.
		if len(q.shape.Rules.Spread) > 0 {
			slices.SortStableFunc(q.pods, func(a, b *podInfo) int { return len(a.pod.Name) - len(b.pod.Name) })
		}
	}
	slices.SortStableFunc(queues, func(a, b *queue) int {
		return cmp.Or(cmp.Compare(b.shape.Priority, a.shape.Priority), cmp.Compare(b.rank, a.rank))
	})
	return queues
}

// rankOf is a pod's size in cores, with 4 GiB counted as one, raised above all sizes for each thing that ties it down.
func (r *run) rankOf(shape *snapshot.Shape) float64 {
	const tied = 1e9
	rank := float64(shape.FullRequests[resources.CPU])/1000 + float64(shape.FullRequests[resources.Memory])/(4<<30)
	if len(shape.Constraints.Volumes) > 0 {
		rank += tied
	}
	if len(r.targets) > 0 && !r.snap.AnyHolds(r.Offerings(shape), shape.FullRequests) {
		rank += 2 * tied
	}
	return rank
}

// drain steps through the queues until none moves, and returns the pods that are left. Queues under one spread take
// turns, so that pods free to go anywhere do not use up the skew that others need.
func drain(queues []*queue, step func(*queue, *podInfo) bool) []*podInfo {
	var teams [][]*queue
	bySpread := map[*topology.Counter]int{}
	for i, q := range queues {
		if spread := q.shape.Rules.Spread; len(spread) > 0 {
			if team, ok := bySpread[spread[0].Counter]; ok {
				teams[team] = append(teams[team], q)
				continue
			}
			bySpread[spread[0].Counter] = len(teams)
		}
		teams = append(teams, queues[i:i+1:i+1])
	}
	var left []*podInfo
	for progress := true; progress; {
		progress = false
		for _, team := range teams {
			for moved := true; moved; {
				moved = false
				for _, q := range team {
					for len(q.pods) > 0 {
						p := q.pods[0]
						if step(q, p) {
							q.pods, moved, progress = q.pods[1:], true, true
						} else if len(p.pod.Volumes.Unbound) > 0 && !q.shape.Rules.Asks() {
							// The other pods of the shape have other claims, and may do better.
							q.pods, left = q.pods[1:], append(left, p)
							continue
						}
						break
					}
				}
			}
		}
	}
	for _, q := range queues {
		left = append(left, q.pods...)
	}
	return left
}

// nodesCompared bounds how many nodes a move weighs for one pod.
const nodesCompared = 48

// placeOnTarget puts a pod on a node that has room as it is. Pending pods take the first; those of a move take the
// one whose free room is most like them, so that the nodes that stay fill evenly.
func (r *run) placeOnTarget(q *queue, p *podInfo) bool {
	if q.ruledOut != nil {
		if r.placeNearVolumes(q, p) {
			return true
		}
		q.next = max(q.next, len(r.targets)-len(r.fresh)) // only the planned nodes are left
		if !r.NewNodeMayHaveVolumes(p.offered(q.futureDomains)) {
			return false
		}
	}
	var best *nodeInfo
	var bestAllocation fit.Allocation
	bestScore, found := math.Inf(-1), 0
	for at := 0; found < nodesCompared && (found == 0 || r.move != nil); {
		if at == len(q.hopeful) && !r.findHopeful(q) {
			break
		}
		n := q.hopeful[at]
		allocation, rejection := r.Check(n.Node, p.offered(q.futureDomains))
		if !rejection.Fits() && !rejection.Transient {
			q.hopeful = slices.Delete(q.hopeful, at, at+1)
			continue
		}
		if at++; !rejection.Fits() || !r.suitsAnchors(q.search, p.shape, n.At) {
			continue
		}
		if found++; r.move == nil {
			best, bestAllocation = n, allocation
		} else if score := r.appeal(n, p.shape.FullRequests); score > bestScore {
			best, bestAllocation, bestScore = n, allocation, score
		}
	}
	if best != nil {
		r.put(p, best, bestAllocation)
	}
	return best != nil
}

// placeNearVolumes puts a pod on the first existing node that takes it, passing over those without volumes for it.
func (r *run) placeNearVolumes(q *queue, p *podInfo) bool {
	for i := 0; ; i++ {
		if i = r.NextWithVolumes(p.pod, q.ruledOut.NextAbsent(i)); i >= len(r.nodes) {
			return false
		}
		n := r.nodes[i]
		if allocation, rejection := r.Check(n.Node, p.offered(q.futureDomains)); !rejection.Fits() {
			if !rejection.Transient {
				q.ruledOut.Add(i)
			}
		} else if r.suitsAnchors(q.search, p.shape, n.At) {
			r.put(p, n, allocation)
			return true
		}
	}
}

func (r *run) findHopeful(q *queue) bool {
	for q.next < len(r.targets) {
		n := r.targets[q.next]
		if q.next++; n.HasRoom(q.shape) {
			q.hopeful = append(q.hopeful, n)
			return true
		}
	}
	return false
}

// tryPut places a pod on a node if it fits.
func (c *cluster) tryPut(p *podInfo, n *nodeInfo, as fit.Pod) bool {
	allocation, rejection := c.Check(n.Node, as)
	if rejection.Fits() {
		p.shape = as.Shape
		c.put(p, n, allocation)
	}
	return rejection.Fits()
}

// appeal is likeness, which is from 0 to 1, less 1 if the move shuns the node, and 2 if the pod would add to its
// surplus CPU credits.
func (r *run) appeal(n *nodeInfo, need resources.Vector) float64 {
	appeal := n.likeness(need)
	if n.Existing != nil && r.move.Shunned.Has(n.Existing.Name) {
		appeal--
	}
	if n.extrasWith(need.At(resources.CPU)) > n.extrasWith(0) {
		appeal -= 2
	}
	return appeal
}

// likeness is the cosine between a pod and the node's free room, each as shares of the node's size.
func (n *nodeInfo) likeness(need resources.Vector) float64 {
	size := n.Sizes[0]
	var dot, needLength, freeLength float64
	for dim, total := range size.Total {
		unasked := dim > resources.Memory && need.At(dim) == 0
		if total <= 0 || total >= resources.Unlimited || unasked || dim == resources.Pods {
			continue
		}
		share, free := float64(need.At(dim))/float64(total), float64(size.Room[dim]-n.Used.At(dim))/float64(total)
		dot, needLength, freeLength = dot+share*free, needLength+share*share, freeLength+free*free
	}
	return dot / math.Sqrt(needLength*freeLength+1e-18)
}
