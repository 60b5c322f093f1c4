package disruption_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/controllertest"
)

func replica(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "1", Controller: new(true)},
	}
}

// newChase dates each object by the test's clock, from when berth first lists it.
func newChase(t *testing.T) *scene {
	s, created := newScene(t, replica), map[types.UID]time.Time{}
	s.restart(interceptor.NewClient(s.Kube, interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if err := c.List(ctx, list, opts...); err != nil {
				return err
			}
			return meta.EachListItem(list, func(item runtime.Object) error {
				object := item.(client.Object)
				created[object.GetUID()] = lo.ValueOr(created, object.GetUID(), s.Clock.Now())
				object.SetCreationTimestamp(metav1.NewTime(created[object.GetUID()]))
				return nil
			})
		},
	}))
	return s
}

// awaitMove returns the replacement of the next move, and how long that took to start.
func (s *scene) awaitMove() (*v1.NodeClaim, time.Duration) {
	s.t.Helper()
	for began := s.Clock.Now(); s.Clock.Since(began) < 2*time.Hour; s.step(time.Minute) {
		if claim, found := lo.Find(s.Claims(), func(c *v1.NodeClaim) bool { return c.Name != s.claim.Name }); found {
			return claim, s.Clock.Since(began)
		}
		// The pause is for where the rule against a second move gives way, so that rule is taken out.
		s.Refresh(s.claim)
		lo.Must(state.Edit(s.Ctx, s.Kube, s.claim, func(c *v1.NodeClaim) { delete(c.Annotations, marks.Received) }))
	}
	s.t.Fatal("no move started")
	return nil, 0
}

// chase has the pod moved, and its successor refused. If a node is bought for it, that is again too large.
func (s *scene) chase(buy bool) (waited time.Duration) {
	s.t.Helper()
	replacement, waited := s.awaitMove()
	s.Launch()
	s.Refresh(replacement)
	destination := s.Up(replacement)[0]
	s.step(0)
	s.Remove(s.pod)
	for _, gone := range append(s.Claims(), s.claim) {
		if s.Refresh(gone) {
			s.Remove(gone)
		}
	}
	for _, gone := range []*corev1.Node{s.node, destination} {
		s.Remove(gone)
	}
	s.pod = s.Pending(controllertest.Pods(fmt.Sprint("web-", s.Clock.Now().Unix()), 1, "1", replica))[0]
	if !buy {
		s.step(time.Second)
		s.step(time.Minute) // the batch is over
	}
	s.Clock.Step(time.Second)
	filler := s.Pending(controllertest.Pods("filler", 1, "2500m"))[0]
	s.claim = s.Provision()[0]
	s.step(time.Second)
	s.step(time.Second)
	s.node = s.Up(s.claim)[0]
	s.Remove(filler)
	s.Bind(s.pod, s.node)
	s.Refresh(s.pod)
	return waited
}

func TestWorkloadWhoseMovesKeepEndingInNewNodesIsLeftAloneEverLonger(t *testing.T) {
	s := newChase(t)
	for i, pause := range []time.Duration{0, 0, 10 * time.Minute, 20 * time.Minute} {
		// The node's own rest, which doubles with each refusal, can outlast the pause by as much again.
		if waited := s.chase(true); waited < pause || waited > 2*pause+5*time.Minute {
			t.Fatalf("move %d started after %s, want a pause of %s", i+1, waited, pause)
		}
	}
	s.ExpectEvent("DisruptionBlocked", "more than once ended in a new node")
}

func TestSuccessorThatWaitsWithoutALaunchCausesNoPause(t *testing.T) {
	s := newChase(t)
	for i := range 3 {
		if waited := s.chase(false); waited > 5*time.Minute {
			t.Fatalf("move %d started only after %s", i+1, waited)
		}
	}
}

func TestSuccessorThatBindsAfterItsBatchStillCountsAsMoved(t *testing.T) {
	s := newChase(t)
	s.chase(false)
	s.step(interval)
	s.Refresh(s.claim)
	if arrivals := marks.ArrivalsOf(s.claim.Annotations, s.Clock.Now()); len(arrivals) != 1 {
		t.Errorf("the successor's node records the arrivals %v, want one", arrivals)
	}
}

func TestDriftIsNotHeldBackByThePause(t *testing.T) {
	s := newChase(t)
	s.chase(true)
	s.chase(true)
	s.drift("m5.large")
	if _, waited := s.awaitMove(); waited > 5*time.Minute {
		t.Errorf("the drifted node was replaced only after %s", waited)
	}
}
