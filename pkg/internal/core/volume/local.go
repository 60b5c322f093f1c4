package volume

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/quantity"
)

// Supply is the storage of one class that each node of a pool brings.
type Supply struct {
	// Disks is the number of volumes, each of Size. If it is zero, volumes of any number share Size.
	Disks int
	Size  int64
}

// Holds reports whether a claim of that size fits beside so many claims of so many bytes.
func (s Supply) Holds(claims int, bytes, size int64) bool {
	if s.Disks > 0 {
		return claims < s.Disks && size <= s.Size
	}
	return size <= s.Size-bytes
}

// ParseSupplies reads a list such as "scratch, nvme=2x900Gi, lvm=1800Gi": one disk of any size, two disks of
// 900Gi each, and 1800Gi to divide at will.
func ParseSupplies(text string) (map[string]Supply, error) {
	supplies := map[string]Supply{}
	for entry := range strings.SplitSeq(text, ",") {
		class, amount, sized := strings.Cut(entry, "=")
		class, amount = strings.TrimSpace(class), strings.TrimSpace(amount)
		if !sized {
			if class != "" {
				supplies[class] = Supply{Disks: 1, Size: math.MaxInt64}
			}
			continue
		}
		var supply Supply
		if count, size, ok := strings.Cut(amount, "x"); ok {
			disks, err := strconv.Atoi(count)
			if err != nil || disks < 1 {
				return nil, fmt.Errorf("%q: %q is not a number of disks", entry, count)
			}
			supply.Disks, amount = disks, size
		}
		size, err := quantity.Parse(amount)
		if err != nil || size.Sign() <= 0 || class == "" {
			return nil, fmt.Errorf("%q: want CLASS, CLASS=SIZE or CLASS=DISKSxSIZE, such as nvme=2x900Gi", entry)
		}
		supply.Size = size.Value()
		supplies[class] = supply
	}
	return supplies, nil
}

// isNodeLocal reports whether a volume looks tied to particular machines, rather than to a zone.
func isNodeLocal(pv *corev1.PersistentVolume) bool {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return false
	}
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, e := range term.MatchExpressions {
			if e.Operator == corev1.NodeSelectorOpIn && namesNode(e.Key) {
				return true
			}
		}
	}
	return pv.Spec.Local != nil || pv.Spec.HostPath != nil
}

func namesNode(key string) bool {
	switch strings.ToLower(path.Base(key)) {
	case "hostname", "host", "node", "nodename", "node-name", "nodeid", "node-id":
		return true
	}
	return false
}

// LocalVolumes lists, for each node by its place in nodes, the bound volumes whose data would be lost with it.
// A generic ephemeral volume is not among them, since it ends with its pod anyway.
func (x *Index) LocalVolumes(nodes []requirements.Labels) map[int][]string {
	if len(nodes) == 0 {
		return nil
	}
	byValue := map[string][]int{}
	for i, node := range nodes {
		byValue[node.Name] = append(byValue[node.Name], i)
		if hostname := node.Values[corev1.LabelHostname]; hostname != node.Name && hostname != "" {
			byValue[hostname] = append(byValue[hostname], i)
		}
	}
	held := map[int][]string{}
	for _, pv := range x.volumes {
		if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
			continue
		}
		named := namedNodes(pv, byValue)
		if named == nil && !isNodeLocal(pv) || !x.holdsLastingData(pv) {
			continue
		}
		selector := requirements.FromVolumeTerms(pv.Spec.NodeAffinity.Required.NodeSelectorTerms)
		for i := range nodes {
			if (named == nil || slices.Contains(named, i)) && selector.Matches(nodes[i]) {
				held[i] = append(held[i], pv.Name)
			}
		}
	}
	for _, names := range held {
		slices.Sort(names)
	}
	return held
}

// namedNodes finds the nodes whose name or hostname a volume's affinity gives, under whatever key.
func namedNodes(pv *corev1.PersistentVolume, byValue map[string][]int) []int {
	var named []int
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, expressions := range [...][]corev1.NodeSelectorRequirement{term.MatchExpressions, term.MatchFields} {
			for _, e := range expressions {
				for _, value := range e.Values {
					if e.Operator == corev1.NodeSelectorOpIn {
						named = append(named, byValue[value]...)
					}
				}
			}
		}
	}
	return named
}

func (x *Index) holdsLastingData(pv *corev1.PersistentVolume) bool {
	claim := x.claimOf(pv)
	if claim == nil {
		return pv.Status.Phase == corev1.VolumeBound
	}
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "Pod" {
		return false
	}
	return pv.Status.Phase != corev1.VolumeReleased && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name)
}

// Published reports whether a node's own storage of a class has appeared, as volumes or as capacity.
func (x *Index) Published(class string, node requirements.Labels) bool {
	for _, capacity := range x.capacities[class] {
		if capacity.NodeTopology != nil && requirements.FromLabelSelector(capacity.NodeTopology).Matches(node) {
			return true
		}
	}
	if x.classes[class] != nil && x.classes[class].Provisioner != volumehelper.NotSupportedProvisioner {
		return false
	}
	for _, pv := range x.volumes {
		if volumehelper.GetPersistentVolumeClass(pv) == class && isNodeLocal(pv) && requirements.MatchAll(reachOf(pv), node) {
			return true
		}
	}
	return false
}
