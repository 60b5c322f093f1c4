package instancetype

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
)

// OfferingLabels returns the labels that a node has beyond those of its type.
func OfferingLabels(region string, offering catalog.Offering) map[string]string {
	return lo.OmitByValues(lo.Assign(offering.Labels, map[string]string{
		corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: offering.Zone,
		awsv1.LabelZoneID: offering.ZoneID, v1.LabelCapacityType: offering.CapacityType,
	}), []string{""})
}

// Position is where an offering is in a catalog.
type Position struct{ Type, Offering int }

// Select lists the offerings that meet those of the requirements that an offering decides.
func Select(c *catalog.Catalog, all []v1.Requirement) []Position {
	decided := lo.Filter(all, func(r v1.Requirement, _ int) bool { return requirements.FromOffering(r.Key) })
	ofOffering, ofType := lo.FilterReject(decided, func(r v1.Requirement, _ int) bool {
		return requirements.VariesByOffering(r.Key)
	})
	var selected []Position
	for t := range c.InstanceTypes {
		if !requirements.Matches(ofType, c.InstanceTypes[t].Labels) {
			continue
		}
		for o, offering := range c.InstanceTypes[t].Offerings {
			if len(ofOffering) == 0 || requirements.Matches(ofOffering, OfferingLabels(c.Region, offering)) {
				selected = append(selected, Position{t, o})
			}
		}
	}
	return selected
}
