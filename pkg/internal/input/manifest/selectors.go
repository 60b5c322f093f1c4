package manifest

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/revision"
)

// selection is what the changed selectors of a class would find, as far as can be told without AWS.
type selection struct {
	class string
	// Each of these is nil if its selector drifts nothing, or it cannot be told what it drifts.
	keepsImage, keepsZone func(string) bool
	groupsChange          bool
	unknown               []string
}

// reselect also takes the subnets that are no longer selected out of the class's status.
func reselect(old, class *awsv1.EC2NodeClass) selection {
	s, was, is := selection{class: class.Name}, old.Spec, class.Spec
	differ := func(a, b any) bool { return !equality.Semantic.DeepEqual(a, b) }
	cannotJudge := func(field, doubt string) {
		s.unknown = append(s.unknown, "spec."+field+" of EC2NodeClass "+class.Name+" changes, and "+doubt)
	}
	if differ(was.AMISelectorTerms, is.AMISelectorTerms) {
		_, version, aliased := class.Alias()
		ids := lo.Map(is.AMISelectorTerms, func(t awsv1.AMISelectorTerm, _ int) string { return t.ID })
		switch {
		case !slices.Contains(ids, ""):
			s.keepsImage = func(id string) bool { return slices.Contains(ids, id) }
		case aliased && version != "latest":
			s.keepsImage = func(id string) bool {
				return slices.ContainsFunc(old.Status.AMIs, func(a awsv1.AMI) bool {
					return a.ID == id && strings.Contains(a.Name, version)
				})
			}
			cannotJudge("amiSelectorTerms", "only AWS knows whether "+version+" exists")
		default:
			s.keepsImage = func(string) bool { return false }
			cannotJudge("amiSelectorTerms", "only AWS knows what it selects; it is taken to be a new image")
		}
	}
	if differ(was.SubnetSelectorTerms, is.SubnetSelectorTerms) {
		kept := lo.Filter(old.Status.Subnets, func(subnet awsv1.Subnet, _ int) bool {
			return slices.ContainsFunc(is.SubnetSelectorTerms,
				func(t awsv1.SubnetSelectorTerm) bool { return t.ID == subnet.ID })
		})
		if len(kept) < len(is.SubnetSelectorTerms) {
			cannotJudge("subnetSelectorTerms",
				"only AWS knows what it selects; nodes in other subnets will be replaced")
		} else {
			class.Status.Subnets = kept
			s.keepsZone = func(zone string) bool {
				return slices.ContainsFunc(kept, func(subnet awsv1.Subnet) bool { return subnet.Zone == zone })
			}
			if slices.ContainsFunc(lo.Without(old.Status.Subnets, kept...), func(subnet awsv1.Subnet) bool {
				return s.keepsZone(subnet.Zone)
			}) {
				cannotJudge("subnetSelectorTerms", "only AWS knows which of a zone's subnets each node is in")
			}
		}
	}
	if differ(was.SecurityGroupSelectorTerms, is.SecurityGroupSelectorTerms) {
		ids := lo.Map(is.SecurityGroupSelectorTerms,
			func(t awsv1.SecurityGroupSelectorTerm, _ int) string { return t.ID })
		s.groupsChange = !lo.ElementsMatch(lo.Uniq(ids),
			lo.Map(old.Status.SecurityGroups, func(g awsv1.SecurityGroup, _ int) string { return g.ID }))
		if slices.Contains(ids, "") {
			cannotJudge("securityGroupSelectorTerms",
				"only AWS knows what it selects; they are taken to be other groups")
		}
	}
	if differ(was.CapacityReservationSelectorTerms, is.CapacityReservationSelectorTerms) {
		cannotJudge("capacityReservationSelectorTerms", "only AWS knows what it selects")
	}
	return s
}

func (s selection) driftOf(claim *v1.NodeClaim) (reason, message string) {
	switch {
	case s.keepsImage != nil && !s.keepsImage(claim.Status.ImageID):
		reason = "AMIDrift"
	case s.groupsChange:
		reason = "SecurityGroupDrift"
	case s.keepsZone != nil && !s.keepsZone(claim.Labels[corev1.LabelTopologyZone]):
		reason = "SubnetDrift"
	default:
		return "", ""
	}
	return reason, "EC2NodeClass " + s.class + " has changed in spec." + revision.SelectorFields[reason]
}
