package requirements

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// NodeName is the key under which a requirement on a node's name, rather than on a label, is kept.
const NodeName = "the node's name"

// Aliases maps a label key to the well-known key that has the same value.
type Aliases map[string]string

var standardAliases = Aliases{
	corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
	corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
	corev1.LabelInstanceType:            corev1.LabelInstanceTypeStable,
	"beta.kubernetes.io/arch":           corev1.LabelArchStable,
	"beta.kubernetes.io/os":             corev1.LabelOSStable,
	"topology.ebs.csi.aws.com/zone":     corev1.LabelTopologyZone,
}

// StandardAliases returns the legacy keys and the EBS driver's, in a map that the caller may extend.
func StandardAliases() Aliases { return maps.Clone(standardAliases) }

// Canonical returns the well-known key that key stands for, or key itself.
func (a Aliases) Canonical(key string) string {
	if canonical, ok := a[key]; ok {
		return canonical
	}
	return key
}

// Labels is a node as a requirement sees it.
type Labels struct {
	Values map[string]string
	Name   string
	// Aliases stand in for labels that the node lacks so far.
	Aliases Aliases
}

// Get returns a label's value.
func (l Labels) Get(key string) (string, bool) {
	if value, ok := l.Values[key]; ok {
		return value, true
	}
	if key == NodeName {
		return l.Name, true
	}
	canonical, ok := l.Aliases[key]
	if !ok {
		return "", false
	}
	value, ok := l.Values[canonical]
	return value, ok
}
