package disruption

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

// now is a Monday.
var now = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

var defaults = Options{MinSaving: DefaultMinSaving}

type poolEdit = func(*v1.NodePool)

// pool is named general and has no budget.
func pool(edits ...poolEdit) fixture.PoolBuilder {
	b := fixture.Pool("general")
	b.Annotations = map[string]string{}
	b.Spec.Disruption = v1.Disruption{ConsolidateAfter: "0s", Budgets: []v1.Budget{}}
	for _, edit := range edits {
		edit(b.NodePool)
	}
	return b
}

func budget(nodes string, reasons ...v1.DisruptionReason) poolEdit {
	return func(p *v1.NodePool) {
		p.Spec.Disruption.Budgets = append(p.Spec.Disruption.Budgets, v1.Budget{Nodes: nodes, Reasons: reasons})
	}
}

func policy(policy v1.ConsolidationPolicy, after v1.Duration) poolEdit {
	return func(p *v1.NodePool) {
		p.Spec.Disruption.ConsolidationPolicy, p.Spec.Disruption.ConsolidateAfter = policy, after
	}
}

func says(annotation string) poolEdit {
	return func(p *v1.NodePool) { p.Annotations[annotation] = "true" }
}

func replicas(n int64) poolEdit { return func(p *v1.NodePool) { p.Spec.Replicas = &n } }

type nodeEdit = func(*corev1.Node, *v1.NodeClaim)

// node is a node of the pool in zone-a, and its claim of the same name, a day old.
func node(name, instanceType string, edits ...nodeEdit) []any {
	b := fixture.Node(name, instanceType, "zone-a").Of("general")
	b.Annotations = map[string]string{}
	claim := claimOf(b.Node)
	for _, edit := range edits {
		edit(b.Node, claim)
	}
	return []any{b, claim}
}

func claimOf(node *corev1.Node) *v1.NodeClaim {
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, Labels: node.Labels, Annotations: map[string]string{},
			CreationTimestamp: metav1.NewTime(now.Add(-24 * time.Hour)),
		},
		Spec: v1.NodeClaimSpec{
			NodeClassRef: v1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.Kind, Name: "default"},
		},
		Status: v1.NodeClaimStatus{ProviderID: node.Spec.ProviderID, NodeName: node.Name},
	}
}

func annotated(key string) nodeEdit {
	return func(n *corev1.Node, _ *v1.NodeClaim) { n.Annotations[key] = "true" }
}

func labelled(key, value string) nodeEdit {
	return func(n *corev1.Node, _ *v1.NodeClaim) { n.Labels[key] = value }
}

func driftedFor(d time.Duration) nodeEdit {
	return func(_ *corev1.Node, c *v1.NodeClaim) {
		c.Status.Conditions = append(c.Status.Conditions,
			metav1.Condition{
				Type: v1.ConditionDrifted, Status: metav1.ConditionTrue,
				LastTransitionTime: metav1.NewTime(now.Add(-d)),
			})
	}
}

func notReadyFor(d time.Duration) nodeEdit {
	return func(n *corev1.Node, _ *v1.NodeClaim) {
		n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = corev1.ConditionUnknown,
			metav1.NewTime(now.Add(-d))
	}
}

var (
	drifted   = driftedFor(time.Hour)
	protected = annotated(v1.AnnotationDoNotDisrupt)
	spot      = labelled(v1.LabelCapacityType, v1.CapacityTypeSpot)
)

func expired(_ *corev1.Node, c *v1.NodeClaim)     { c.Spec.ExpireAfter = "24h" }
func deleting(_ *corev1.Node, c *v1.NodeClaim)    { c.DeletionTimestamp = &metav1.Time{Time: now} }
func gracePeriod(_ *corev1.Node, c *v1.NodeClaim) { c.Spec.TerminationGracePeriod = "1h" }
func karpenters(_ *corev1.Node, c *v1.NodeClaim) {
	c.Annotations[v1.AnnotationNodePoolHashVersion] = "v3"
}
func busy(_ *corev1.Node, c *v1.NodeClaim) {
	c.Status.LastPodEventTime = metav1.NewTime(now.Add(-time.Minute))
}

// pods are so many ready pods of 1 CPU on a node, named after it.
func pods(n int, node string, requests ...string) fixture.PodBuilder {
	b := fixture.Pod("on-"+node, requests...).Times(n).On(node)
	b.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return b
}

func inReplicaSet(p *corev1.Pod) {
	p.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web", Controller: new(true)}}
}

func doNotDisrupt(p *corev1.Pod) {
	p.Annotations = map[string]string{v1.AnnotationDoNotDisrupt: "true"}
}

func pdb(app string, allowed int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		},
		Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
}

func localVolume(node string) fixture.ClaimBuilder {
	return fixture.Claim("disk-"+node, "local").BoundTo(fixture.LocalVolume("pv-"+node, "local", node))
}

func pausedEverywhere() *corev1.Namespace {
	return &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{
			Name: "kube-system", Annotations: map[string]string{"berth.sh/pause-disruption": "true"},
		},
	}
}

func build(parts ...any) *snapshot.Snapshot {
	return fixture.Snapshot(func(in *snapshot.Input) { in.ForMoves, in.Now = true, now }, parts)
}

// summary has a line for each move, as "Underutilized a b -> c.4", each node that is due and each that is kept.
func summary(round *Round) []string {
	var lines []string
	for _, move := range round.Moves {
		names := lo.Map(move.Sources, func(n *snapshot.Node, _ int) string { return n.Name })
		line := fmt.Sprintf("%s %s", move.Reason, strings.Join(slices.Sorted(slices.Values(names)), " "))
		if len(move.New) > 0 {
			line += " -> " + strings.Join(lo.Map(move.New, func(n *solver.NewNode, _ int) string {
				return n.InstanceType
			}), " ")
		}
		lines = append(lines, line)
	}
	for _, due := range round.Due {
		lines = append(lines, fmt.Sprintf("%s %s now", due.Reason, due.Node.Name))
	}
	for _, name := range slices.Sorted(maps.Keys(round.Kept)) {
		lines = append(lines, name+": "+round.Kept[name].Reason)
	}
	return lines
}

type roundCase struct {
	cluster []any
	want    string
}

func expectRounds(t *testing.T, options Options, cases map[string]roundCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			round := Decide(build(tc.cluster...), options, Memory{})
			if diff := cmp.Diff(tc.want, strings.Join(summary(round), "; ")); diff != "" {
				t.Errorf("round (-want +got):\n%s\n%v", diff, round.Kept)
			}
		})
	}
}
