package solver

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// lookAhead returns a search in which no pod spoils the place of a later one. The first pod of an affinity fixes the
// domain for all the rest, so it is anchored to those that suit most of them.
func (r *run) lookAhead(infos []*podInfo) search {
	s := search{futureDomains: true}
	pods := map[*snapshot.Shape]int{}
	votes := map[*topology.Counter]map[int32]int{}
	for _, p := range infos {
		if p.shape.Rules.Empty() {
			continue
		}
		pods[p.shape]++
		for _, affinity := range p.shape.Rules.Affinity {
			for _, c := range affinity.Counters {
				if c.Key >= topology.Zone && r.Counts.Unused(c) && votes[c] == nil {
					votes[c] = map[int32]int{}
				}
			}
		}
	}
	if len(votes) == 0 || !r.mayLaunch() {
		return s
	}
	for shape, count := range pods {
		for _, c := range shape.Rules.Counters() {
			if votes[c] != nil {
				for _, domain := range r.domainsOf(shape, r.Offerings(shape), c.Key) {
					votes[c][domain] += count
				}
			}
		}
	}
	s.anchors = map[*topology.Counter][]int32{}
	for c, tally := range votes {
		most := 0
		for domain, count := range tally {
			if count > most {
				most, s.anchors[c] = count, nil
			}
			if count == most {
				s.anchors[c] = append(s.anchors[c], domain)
			}
		}
	}
	return s
}

// domainsOf lists the domains of a key in which one of the allowed offerings could hold the shape.
func (r *run) domainsOf(shape *snapshot.Shape, allowed *snapshot.OfferingSet, key int) []int32 {
	var domains []int32
	for _, template := range r.snap.Templates {
		for _, class := range template.TopologyClasses() {
			domain := class.Location.Domains[key]
			if domain != topology.NoDomain && !slices.Contains(domains, domain) &&
				template.Cheapest(class.Offers.And(allowed.ByTemplate[template.ID]), shape.FullRequests) >= 0 {
				domains = append(domains, domain)
			}
		}
	}
	return domains
}

func (r *run) suitsAnchors(s search, shape *snapshot.Shape, at topology.Location) bool {
	if len(s.anchors) == 0 {
		return true
	}
	for _, c := range shape.Rules.Member {
		domains := s.anchors[c]
		if domains != nil && r.Counts.Unused(c) && !slices.Contains(domains, at.Domains[c.Key]) {
			return false
		}
	}
	return true
}

// placeColocated places the pods that must share a node with other pending pods, before the rest take the room.
// It keeps the first way that places a whole group, or else the way that places most.
func (r *run) placeColocated(pods []*podInfo, s search) {
	for _, group := range r.colocated(pods) {
		ways := []func(){
			func() {
				takesAll := func(n *nodeInfo) bool { return r.putAll(s, group, n) }
				if !slices.ContainsFunc(r.targets, takesAll) && r.mayLaunch() {
					r.purchaseFor(s, group...)
				}
			},
			func() { drain(r.queues(group, s), r.placeExactly) },
			// A leader that takes the last room on an existing node strands its followers.
			func() {
				drain(r.queues(group, s), func(q *queue, p *podInfo) bool {
					return r.mayLaunch() && r.purchaseFor(s, p) || r.placeOnTarget(q, p)
				})
			},
		}
		best, fewest := 0, len(group)
		for i, way := range ways {
			mark := r.mark()
			way()
			left := len(unplaced(group))
			if left < fewest {
				best, fewest = i, left
			}
			if left == 0 {
				break
			}
			r.rollBack(mark)
		}
		if fewest > 0 && fewest < len(group) {
			ways[best]()
		}
	}
}

// colocated groups the pods that seek one another on a node, with no more leaders than they have followers.
func (r *run) colocated(pods []*podInfo) [][]*podInfo {
	followers := map[*topology.Counter]int{}
	sought := func(p *podInfo) []*topology.Counter {
		var counters []*topology.Counter
		for _, affinity := range p.shape.Rules.Affinity {
			for _, c := range affinity.Counters {
				if c.Key == topology.Host && !r.daemonsMeet(affinity) {
					counters = append(counters, c)
				}
			}
		}
		return counters
	}
	for _, p := range pods {
		for _, c := range sought(p) {
			followers[c]++
		}
	}
	if len(followers) == 0 {
		return nil
	}
	var members []*podInfo
	links := partition[*topology.Counter]{}
	first := map[*podInfo]*topology.Counter{}
	for _, p := range pods {
		counters := sought(p)
		for _, c := range p.shape.Rules.Member {
			if wanted, ok := followers[c]; ok && (wanted > 0 || len(counters) > 0) {
				followers[c], counters = wanted-1, append(counters, c)
			}
		}
		if len(counters) > 0 {
			members, first[p] = append(members, p), counters[0]
			links.join(counters...)
		}
	}
	groups := lo.PartitionBy(members, func(p *podInfo) *topology.Counter { return links.root(first[p]) })
	slices.SortStableFunc(groups, func(a, b []*podInfo) int {
		return cmp.Compare(b[0].shape.Priority, a[0].shape.Priority)
	})
	return groups
}

// daemonsMeet reports whether some DaemonSet's pod is what an affinity seeks.
func (r *run) daemonsMeet(affinity topology.Affinity) bool {
	return slices.ContainsFunc(r.snap.Daemons, func(d *snapshot.Daemon) bool {
		return slices.Contains(d.Member, affinity.Counters[0])
	})
}
