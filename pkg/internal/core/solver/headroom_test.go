package solver_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

func TestANewNodeHasRoomForMoreWhileItsPoolKeepsGrowing(t *testing.T) {
	now := time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	clock := func(in *snapshot.Input) { in.Now = now }
	// grown is nine nodes for 7 pods each, bought by so many plans, that take no more pods.
	grown := func(plans int, age time.Duration, podsEach int) (parts []any) {
		for i := range 9 {
			n := node(fmt.Sprint("n", i), "c.8", "zone-a").Of("p").Tainted("closed:NoSchedule")
			intent := marks.Intent{Wave: fmt.Sprint("wave", i%plans), Pods: map[string]int{"old": 7}}
			parts = append(parts, n, pod(n.Name, "cpu=1100m").On(n.Name).Times(podsEach), &v1.NodeClaim{
				ObjectMeta: metav1.ObjectMeta{
					Name: n.Name, Labels: n.Labels, Annotations: map[string]string{marks.Plan: intent.Encode()},
					CreationTimestamp: metav1.NewTime(now.Add(-age)),
				},
				Spec:   v1.NodeClaimSpec{NodeClassRef: v1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.Kind}},
				Status: v1.NodeClaimStatus{ProviderID: n.Spec.ProviderID, NodeName: n.Name},
			})
		}
		return parts
	}
	anyType := func() fixture.PoolBuilder { return pool("p", family+" In c", zone+" In zone-a") }
	p, web, growing := anyType(), pod("web"), grown(3, time.Minute, 7)
	for plans, want := range map[int]bool{2: false, 3: true} {
		claim := solve(clock, p, grown(plans, time.Minute, 7), web).New[0].NodeClaim("new", "wave")
		if intent, _ := marks.IntentOf(claim.Annotations); intent.Headroom != want {
			t.Errorf("after %d plans the claim records headroom as %t", plans, intent.Headroom)
		}
	}
	exact := then("+ p c.2 zone-a: web")
	checkOutcomes(t, map[string]outcome{
		"three plans in a row":     {given(clock, p, growing, web), then("+ p c.4 zone-a: web")},
		"two are not a trend":      {given(clock, p, grown(2, time.Minute, 7), web), exact},
		"nor are old ones":         {given(clock, p, grown(3, time.Hour, 7), web), exact},
		"nor nodes that have room": {given(clock, p, grown(3, time.Minute, 4), web), exact},
		"without a clock":          {given(p, growing, web), exact},
		"a pod that keeps others off": {
			given(clock, p, growing, pod("web").Apart("web", hostname)), exact,
		},
		"a limit leaves no room": {given(clock, anyType().Limits("cpu=74"), growing, web), exact},
	})
}
