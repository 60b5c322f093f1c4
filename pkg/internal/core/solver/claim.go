package solver

import (
	"maps"
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// NodeClaim returns the NodeClaim that launches the node. The caller adds the finalizer and the hashes.
func (n *NewNode) NodeClaim(name, wave string) *v1.NodeClaim {
	pool := n.Pool.Object
	template := pool.Spec.Template.DeepCopy()
	annotations := map[string]string{
		marks.Plan: n.intent(wave).Encode(), v1.AnnotationMinValuesRelaxed: strconv.FormatBool(n.relaxed),
	}
	for key, value := range template.Metadata.Annotations {
		if _, own := annotations[key]; !own {
			annotations[key] = value
		}
	}
	requests := slices.Clone(n.Need)
	requests.Add(n.Template.Size(n.Offer).Base, 1)
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: maps.Clone(n.Template.Own), Annotations: annotations,
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1.Group + "/v1", Kind: "NodePool", Name: pool.Name, UID: pool.UID,
				BlockOwnerDeletion: new(true),
			}},
		},
		Spec: v1.NodeClaimSpec{
			NodeClassRef: template.Spec.NodeClassRef, Requirements: n.requirements(template.Spec.Requirements),
			Resources: v1.ResourceRequirements{Requests: n.space.List(requests)},
			Taints:    template.Spec.Taints, StartupTaints: template.Spec.StartupTaints,
			ExpireAfter: template.Spec.ExpireAfter, TerminationGracePeriod: template.Spec.TerminationGracePeriod,
		},
	}
}

func (n *NewNode) intent(wave string) marks.Intent {
	pods := slices.Concat(n.Pods, n.Chunks)
	intent := marks.Intent{
		Wave: wave, InstanceType: n.InstanceType, Zone: n.Zone, Price: n.Price, Pods: map[string]int{},
		For:    snapshot.Workloads(pods, 3),
		Beside: n.beside, Headroom: n.Headroom,
	}
	for _, pod := range pods {
		if pod.Shape.Devices != nil {
			intent.DeviceDrivers = lo.Union(intent.DeviceDrivers, pod.Shape.Devices.Drivers)
		}
		intent.Pods[pod.Key()]++
		intent.Drivers = append(intent.Drivers, pod.Drivers...)
		if len(pod.Volumes.Uses) > 0 {
			intent.Named = append(intent.Named, pod.NameHash())
		}
	}
	slices.Sort(intent.Drivers)
	intent.Drivers = slices.Compact(intent.Drivers)
	return intent
}

// mostBeside bounds the pods on older nodes that a claim records.
const mostBeside = 200

// beside records where the run put pods on older nodes, first those that have rules or preferences. The next plan
// could decide otherwise, and would buy for them.
func (r *run) beside() map[string][]uint32 {
	record, count := map[string][]uint32{}, 0
	for _, ruled := range [...]bool{true, false} {
		for _, p := range r.pods {
			if n := p.node; count < mostBeside && n != nil && n.Existing != nil && !p.pod.Spare() &&
				ruled == (!p.shape.Rules.Empty() || p.pod.Shape.Relaxed != nil) {
				record[n.Existing.Name], count = append(record[n.Existing.Name], p.pod.NameHash()), count+1
			}
		}
	}
	return record
}

// requirements narrows the pool's to the node's choice. Those that the choice replaces keep their minValues only
// where it meets them.
func (n *NewNode) requirements(ofPool []v1.Requirement) []v1.Requirement {
	var types []string
	for _, t := range n.choice.types {
		types = append(types, t.Name)
	}
	narrowed := []v1.Requirement{
		requirements.In(corev1.LabelInstanceTypeStable, types...),
		requirements.In(corev1.LabelTopologyZone, slices.Sorted(slices.Values(n.choice.zones))...),
		requirements.In(v1.LabelCapacityType, n.CapacityType),
	}
	narrowed = append(narrowed, requirements.FromMap(n.Template.Offers[n.Offer].Labels)...)
	var all []v1.Requirement
	for _, r := range ofPool {
		if n.relaxed || n.Template.Offers[n.Offer].Remaining != nil {
			r.MinValues = nil
		}
		at := slices.IndexFunc(narrowed, func(own v1.Requirement) bool { return own.Key == r.Key })
		value, chosen := n.Template.Own[r.Key]
		switch {
		case at >= 0 && r.MinValues != nil && *r.MinValues <= len(narrowed[at].Values):
			narrowed[at].MinValues = r.MinValues
		case at >= 0:
		case chosen:
			all = append(all, requirements.In(r.Key, value))
		default:
			all = append(all, r)
		}
	}
	return append(all, narrowed...)
}
