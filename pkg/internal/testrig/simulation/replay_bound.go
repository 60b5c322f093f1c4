package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// unitPrice is dollars an hour for a millicore and for a byte, such that no node is worth more than it costs.
type unitPrice struct{ cpu, memory float64 }

func (p unitPrice) of(r resources) float64 { return p.cpu*float64(r.cpu) + p.memory*float64(r.memory) }

// unitPrices returns the corners of the set of such prices. By duality, the most that a demand is worth at any of them
// is the cost of the cheapest fractions of nodes that cover it. It shares no code with the solver's own bound.
func unitPrices(types *catalog.Catalog, pools []*v1.NodePool, daemons resources) ([]unitPrice, error) {
	var terms []corev1.NodeSelectorTerm
	for _, pool := range pools {
		term := []corev1.NodeSelectorRequirement{{Key: v1.LabelCapacityType, Operator: corev1.NodeSelectorOpExists}}
		for _, r := range pool.Spec.Template.Spec.Requirements {
			term = append(term, corev1.NodeSelectorRequirement{Key: r.Key, Operator: r.Operator, Values: r.Values})
		}
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: term})
	}
	allowed, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms})
	if err != nil {
		return nil, fmt.Errorf("the requirements of the NodePools: %w", err)
	}
	type yield struct{ cpu, memory float64 } // what a dollar buys
	var yields []yield
	for _, t := range types.InstanceTypes {
		room := resourcesOf(t.Allocatable).minus(daemons)
		for _, o := range t.Offerings {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: lo.Assign(t.Labels)}}
			node.Labels[corev1.LabelTopologyZone], node.Labels[v1.LabelCapacityType] = o.Zone, o.CapacityType
			if min(room.cpu, room.memory) > 0 && o.Price > 0 && allowed.Match(node) {
				yields = append(yields, yield{float64(room.cpu) / o.Price, float64(room.memory) / o.Price})
			}
		}
	}
	if len(yields) == 0 {
		return nil, errors.New("no NodePool allows an instance type of the catalog")
	}
	through := func(a, b yield) unitPrice {
		determinant := a.cpu*b.memory - b.cpu*a.memory
		return unitPrice{(b.memory - a.memory) / determinant, (a.cpu - b.cpu) / determinant}
	}
	// The corners are the edges of the convex hull, from the best buy for CPU to the best for memory.
	slices.SortFunc(yields, func(a, b yield) int {
		return cmp.Or(cmp.Compare(b.cpu, a.cpu), cmp.Compare(b.memory, a.memory))
	})
	hull := yields[:1:1]
	for _, y := range yields {
		if y.memory <= hull[len(hull)-1].memory {
			continue
		}
		for n := len(hull); n > 1; n-- {
			if edge := through(hull[n-2], hull[n-1]); edge.cpu*y.cpu+edge.memory*y.memory < 1 {
				break
			}
			hull = hull[:n-1]
		}
		hull = append(hull, y)
	}
	corners := []unitPrice{{cpu: 1 / hull[0].cpu}, {memory: 1 / hull[len(hull)-1].memory}}
	for i := range len(hull) - 1 {
		corners = append(corners, through(hull[i], hull[i+1]))
	}
	return corners, nil
}

// freshPlan is the cost of berth's plan for the present pods in a cluster without nodes. Volumes keep their zones.
func (r *replay) freshPlan() (float64, error) {
	p := r.w.processes[0]
	input, err := p.cluster.Input(p.ctx)
	if err != nil {
		return 0, err
	}
	input.Pods = lo.FilterMap(input.Pods, func(pod *corev1.Pod, _ int) (*corev1.Pod, bool) {
		unbound := *pod
		unbound.Spec.NodeName, unbound.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		return &unbound, pod.DeletionTimestamp == nil && r.pods[pod.Name].app.kind != kindDaemonSet
	})
	for i, claim := range input.PVCs {
		input.PVCs[i] = claim.DeepCopy()
		delete(input.PVCs[i].Annotations, selectedNode)
	}
	input.Nodes, input.NodeClaims, input.CSINodes, input.Attachments = nil, nil, nil, nil
	input.Memo, input.LaunchBackoffs, input.Live = nil, nil, false
	result := solver.Solve(snapshot.Build(input))
	if len(result.Unplaced) > 0 { // it is then too cheap, which errs against berth
		r.meter.result.IncompleteFreshPlans++
	}
	return result.Cost(), nil
}
