package revision

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
)

// FieldsKey is the annotation of a claim that holds ClassFields, so that a drift can be traced to a field.
const FieldsKey = "berth.sh/class-fields"

// SelectorFields are, by the reason for a drift, the fields of a class that no longer select what a node has.
var SelectorFields = map[string]string{
	"AMIDrift": "amiSelectorTerms", "SubnetDrift": "subnetSelectorTerms",
	"SecurityGroupDrift": "securityGroupSelectorTerms", "PlacementGroupDrift": "placementGroupSelector",
	"CapacityReservationDrift": "capacityReservationSelectorTerms",
}

// ClassFields returns a short hash of each field that Class hashes, as "name=hash,...".
func ClassFields(class *awsv1.EC2NodeClass) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(text(hashedSpec(class))), &fields) // it has just been encoded
	return strings.Join(lo.Map(slices.Sorted(maps.Keys(fields)), func(name string, _ int) string {
		return fmt.Sprintf("%s=%x", name, crc32.ChecksumIEEE(fields[name]))
	}), ",")
}

// ClassChange words the difference between two results of ClassFields. The first is empty if it is not known.
func ClassChange(name, before, after string) string {
	if before == "" {
		return "EC2NodeClass " + name + " has changed in a field other than its selectors"
	}
	gone, added := lo.Difference(strings.Split(before, ","), strings.Split(after, ","))
	return changed("EC2NodeClass "+name, lo.Map(append(gone, added...), func(pair string, _ int) string {
		field, _, _ := strings.Cut(pair, "=")
		return "spec." + field
	}))
}

// PoolChange words how a pool's template differs from what a claim was made with.
func PoolChange(claim *v1.NodeClaim, pool *v1.NodePool) string {
	is, was := pool.Spec.Template, claim.Spec
	has := func(all, some map[string]string) bool { return lo.Every(lo.Entries(all), lo.Entries(some)) }
	fields := lo.Keys(lo.OmitByValues(map[string]bool{
		"metadata.labels":      has(claim.Labels, is.Metadata.Labels),
		"metadata.annotations": has(claim.Annotations, is.Metadata.Annotations),
		"spec.nodeClassRef":    is.Spec.NodeClassRef.Name == was.NodeClassRef.Name,
		"spec.taints":          slices.Equal(taintSet(is.Spec.Taints), taintSet(was.Taints)),
		"spec.startupTaints":   slices.Equal(taintSet(is.Spec.StartupTaints), taintSet(was.StartupTaints)),
		"spec.expireAfter":     canonical(is.Spec.ExpireAfter) == canonical(was.ExpireAfter),
		"spec.terminationGracePeriod": canonical(is.Spec.TerminationGracePeriod) ==
			canonical(was.TerminationGracePeriod),
	}, []bool{true}))
	if len(fields) == 0 { // a claim cannot tell a label that was taken away from one that came from elsewhere
		fields = []string{"metadata"}
	}
	return changed("NodePool "+pool.Name, lo.Map(fields, func(f string, _ int) string { return "spec.template." + f }))
}

// RequirementChange words a requirement of a pool that a claim does not meet.
func RequirementChange(claim *v1.NodeClaim, pool string, all ...v1.Requirement) string {
	broken, _ := lo.Find(all,
		func(r v1.Requirement) bool { return !requirements.Matches([]v1.Requirement{r}, claim.Labels) })
	return fmt.Sprintf("spec.template.spec.requirements of NodePool %s no longer allow %s=%s", pool, broken.Key,
		claim.Labels[broken.Key])
}

func changed(owner string, fields []string) string {
	return owner + " has changed in " + strings.Join(slices.Sorted(slices.Values(lo.Uniq(fields))), ", ")
}
