package solver

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// attempt is one way to place all the waiting pods. It is never changed: a retry makes another.
type attempt struct {
	place func(*run, []*podInfo)
	// gatherReplicas lets the packer put all the replicas of a PodDisruptionBudget on one node.
	gatherReplicas bool
	// avoidZones get no new node.
	avoidZones []string
	// surcharges are those of its first packing.
	surcharges surcharges
	// mostPods, unless it is zero, limits the pods that the packer puts on one node.
	mostPods int
	// nodeCost is added to the price of each node when the packer chooses, so that fewer and larger ones win.
	nodeCost float64
	// funds is the multiple of the unused commitments that the packer may spend.
	funds float64
}

// retry looks for one flaw in the plan. If it finds it, it returns the last attempt with the change that avoids it.
type retry struct {
	next func(r *run, last attempt, resumed, waiting []*podInfo) (attempt, bool)
	// better, if set, must hold of the new plan, or else the last attempt is made again.
	better func(last, next outcome) bool
}

// outcome is what an attempt has come to.
type outcome struct {
	unplaced int
	price    float64
}

// retries come in this order, each at most once.
var retries = []retry{
	{next: withReplicasGathered},
	{next: withoutStrandingZones, better: func(last, next outcome) bool { return next.unplaced < last.unplaced }},
	{next: byPriority},
	{next: aroundResumedPods},
	withFunds(0), withFunds(0.7), withFunds(1.15), withFunds(1.4), withFunds(2), withFunds(4),
	{next: withSmallerNodes, better: func(last, next outcome) bool {
		return next.unplaced <= last.unplaced && next.price < last.price*(1+smallerNodesPremium)
	}},
}

// makeAttempts places the waiting pods, and starts over for each flaw that the plan turns out to have.
func (r *run) makeAttempts(resumed, waiting []*podInfo) {
	mark := r.mark()
	try := func(a attempt) outcome {
		r.rollBack(mark)
		r.restorePreferences(waiting)
		r.attempt, r.packing, r.surcharges = a, map[*snapshot.Shape]*packing{}, a.surcharges
		a.place(r, waiting)
		r.useCommitments()
		return outcome{len(unplaced(r.pods)), r.cost()}
	}
	current := try(attempt{place: (*run).placeAll, funds: 1, nodeCost: lo.FromPtr(r.move).NodeCost})
	for _, retry := range retries {
		if next, flawed := retry.next(r, r.attempt, resumed, waiting); flawed {
			last, before := r.attempt, current
			if current = try(next); retry.better != nil && !retry.better(before, current) {
				current = try(last)
			}
		}
	}
}

// withReplicasGathered is for pods that got no node, perhaps because second nodes for replicas used up a limit.
func withReplicasGathered(r *run, a attempt, _, waiting []*podInfo) (attempt, bool) {
	a.gatherReplicas = true
	unpacked := func(p *podInfo) bool { return p.node == nil && p.allowed != nil }
	return a, len(r.replicas) > 0 && slices.ContainsFunc(waiting, unpacked)
}

// withoutStrandingZones is for a plan that strands pods by buying a zone's first node. That makes the zone a domain of
// every spread, and replicas whose volumes all lie elsewhere can never even it out.
func withoutStrandingZones(r *run, a attempt, _, _ []*podInfo) (attempt, bool) {
	a.avoidZones = r.strandingZones(r.pods)
	avoided := func(n *nodeInfo) bool { return slices.Contains(a.avoidZones, n.template.Offers[n.offer].Zone) }
	return a, slices.ContainsFunc(r.fresh, avoided)
}

// byPriority is for a limit that ran out, which must go to the pods of the highest priority first.
func byPriority(r *run, a attempt, _, waiting []*podInfo) (attempt, bool) {
	a.surcharges = r.surcharges // so that the first pods leave some of the limit to the others
	a.place = func(r *run, pods []*podInfo) {
		slices.SortStableFunc(pods, func(a, b *podInfo) int { return cmp.Compare(b.shape.Priority, a.shape.Priority) })
		for end := 1; end <= len(pods); end++ {
			if end == len(pods) || pods[end-1].shape.Priority != pods[end].shape.Priority {
				r.placeAll(unplaced(pods[:end]))
			}
		}
	}
	differs := func(p *podInfo) bool { return p.shape.Priority != waiting[0].shape.Priority }
	return a, r.limited && slices.ContainsFunc(waiting, differs)
}

// aroundResumedPods is for a plan whose newcomers turn a pod out of the node that was bought for it. They are placed
// one at a time, each with a replay.
func aroundResumedPods(_ *run, a attempt, resumed, waiting []*podInfo) (attempt, bool) {
	a.place = func(r *run, pods []*podInfo) { r.settle(pods, r.lookAhead(pods), r.placeSafely) }
	return a, len(unplaced(resumed)) > 0 && len(waiting) <= mostReordered
}

// In a cluster of largeCluster pods or more, smallerNodesPremium is paid to keep each node under largestShare of them.
const (
	largeCluster        = 200
	largestShare        = 0.15
	smallerNodesPremium = 0.01
	// nodeShare is the share of such a plan's price that it is worth to have one node fewer.
	nodeShare = 0.0015
)

// withSmallerNodes is for a plan with a node so large that its loss would be an outage.
func withSmallerNodes(r *run, a attempt, _, _ []*podInfo) (attempt, bool) {
	a.mostPods = int(largestShare * float64(r.snap.WorkloadPods))
	// Small nodes have the most pod slots for their price, so under this limit the packer would buy many.
	a.nodeCost = max(a.nodeCost, nodeShare*r.price())
	return a, r.snap.WorkloadPods >= largeCluster && slices.ContainsFunc(r.fresh, a.tooLarge)
}

func (a attempt) tooLarge(n *nodeInfo) bool { return a.mostPods > 0 && len(n.pods) > a.mostPods }

// search says how a node is sought for one pod. It is passed down by value.
type search struct {
	// futureDomains makes a spread hold whichever nodes come later: see topology.State.Blocker.
	futureDomains bool
	// anchors holds, for an affinity that no pod has begun, the domains in which most of its pods can run.
	anchors map[*topology.Counter][]int32
	// replay refuses a purchase that would turn another pod out. It is too slow for more than a few pods.
	replay bool
	// lastResort tries each pod with a choice of volumes alone, and lets a node that grows lose its spot variety.
	lastResort bool
}

// lastResort is the search for the few pods that the finished plan has not served.
var lastResort = search{futureDomains: true, lastResort: true}
