package solver

import (
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// strandingZones lists the zones that have no node yet, and that the volumes of a stranded spread
// keep all its pods out of.
func (r *run) strandingZones(pods []*podInfo) []string {
	reached := map[*topology.Counter][]int32{}
	for _, p := range unplaced(pods) {
		for _, spread := range p.shape.Hard.Rules.Spread {
			if spread.Counter.Key == topology.Zone && len(p.shape.Constraints.Volumes)+len(p.pod.Volumes.Unbound) > 0 {
				reached[spread.Counter] = nil
			}
		}
	}
	if len(reached) == 0 {
		return nil
	}
	type reach struct {
		shape   *snapshot.Shape
		allowed *snapshot.OfferingSet
	}
	reaches := lo.Map(pods, func(p *podInfo, _ int) reach { return reach{p.shape.Hard, r.OfferingsWithVolumes(p.pod)} })
	for _, pod := range lo.Uniq(reaches) {
		for _, c := range pod.shape.Rules.Member {
			if domains, stranded := reached[c]; stranded {
				reached[c] = lo.Union(domains, r.domainsOf(pod.shape, pod.allowed, topology.Zone))
			}
		}
	}
	var zones []string
	for _, template := range r.snap.Templates {
		for _, class := range template.TopologyClasses() {
			zone := template.Offers[class.Offers.First()].Zone
			staysThere := func(n *snapshot.Node) bool { return n.Zone == zone && !n.Leaving }
			if slices.Contains(zones, zone) || slices.ContainsFunc(r.snap.Nodes, staysThere) {
				continue
			}
			for _, domains := range reached {
				if !slices.Contains(domains, class.Location.Domains[topology.Zone]) {
					zones = append(zones, zone)
					break
				}
			}
		}
	}
	return zones
}
