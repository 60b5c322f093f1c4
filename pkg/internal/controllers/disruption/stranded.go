package disruption

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const firstStrandPause = 10 * time.Minute

// strandings remembers, by owner, the workloads whose moved pods found their room taken and needed a new node. That
// node is soon worth consolidating in its turn, so without a pause the same pods could go round for ever.
type strandings map[types.UID]stranding

type stranding struct {
	// batch is when the last batch that stranded such a pod began.
	batch time.Time
	pause time.Duration
	until time.Time
}

// noteStranded looks for successors that the scheduler refuses while a node is being launched. The first is forgiven.
func (c *Controller) noteStranded(ctx context.Context, b *batch, pods []*corev1.Pod, now time.Time) error {
	owners := lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (types.UID, bool) {
		owner := ownerOf(pod)
		return owner, lo.HasKey(b.running, owner) && snapshot.SchedulerRefusal(pod) != nil && !pod.CreationTimestamp.Add(time.Second).Before(b.began)
	})
	if len(owners) == 0 || len(b.closed) > 0 {
		return nil
	}
	claims, err := c.cluster.Claims(ctx)
	if !slices.ContainsFunc(claims, func(claim *v1.NodeClaim) bool {
		return launchedForPods(claim) && claim.CreationTimestamp.After(b.began)
	}) {
		return err
	}
	maps.DeleteFunc(c.stranded, func(_ types.UID, s stranding) bool { return now.Sub(s.until) > longestRest })
	for _, owner := range owners {
		last, known := c.stranded[owner]
		if last.batch.Equal(b.began) {
			continue
		}
		if known {
			last.pause = min(max(2*last.pause, firstStrandPause), longestRest)
		}
		c.stranded[owner] = stranding{b.began, last.pause, now.Add(last.pause)}
	}
	return nil
}

// heldBack returns a pod of a consolidation whose workload is not to be moved for now, or nil.
func (s strandings) heldBack(move *disruption.Move, now time.Time) *snapshot.Pod {
	for _, n := range move.Sources {
		for _, pod := range n.Pods() {
			if move.Reason == disruption.Underutilized && now.Before(s[ownerOf(pod.Object)].until) {
				return pod
			}
		}
	}
	return nil
}

func ownerOf(pod *corev1.Pod) types.UID { return lo.FromPtr(metav1.GetControllerOfNoCopy(pod)).UID }

func launchedForPods(claim *v1.NodeClaim) bool {
	intent, _ := marks.IntentOf(claim.Annotations)
	return len(intent.Pods) > 0
}
