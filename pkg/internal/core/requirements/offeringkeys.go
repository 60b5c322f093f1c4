package requirements

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
)

var (
	typeKeys = sets.New(corev1.LabelInstanceTypeStable, corev1.LabelArchStable, corev1.LabelOSStable,
		corev1.LabelWindowsBuild, awsv1.LabelNitroSandbox)
	offeringKeys = sets.New(
		corev1.LabelTopologyRegion, corev1.LabelTopologyZone, awsv1.LabelZoneID, v1.LabelCapacityType,
		awsv1.LabelPlacementGroupID,
		awsv1.LabelCapacityReservationID, awsv1.LabelCapacityReservationType,
		awsv1.LabelCapacityReservationInterruptible)
)

// VariesByOffering reports whether a label can differ between the offerings of one instance type.
func VariesByOffering(key string) bool { return offeringKeys.Has(standardAliases.Canonical(key)) }

// FromOffering reports whether a label's value follows from the offering that is bought, and not from the pool.
func FromOffering(key string) bool {
	return VariesByOffering(key) || typeKeys.Has(standardAliases.Canonical(key)) ||
		strings.HasPrefix(key, awsv1.Group+"/instance-")
}
