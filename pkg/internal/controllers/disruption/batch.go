package disruption

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
)

const (
	// returnLimit is how long evicted pods have to come back and bind, beside the time that they take to stop.
	returnLimit = 30 * time.Second
	longestStop = 2 * time.Minute
	// detachLimit is the longest that a stopped pod's successor is kept from binding while volumes detach.
	detachLimit = 20 * time.Second
	// detachLag is how long the controller manager may take to notice that an attachment has gone.
	detachLag = 2 * time.Second
)

// batch is the pods that were evicted last. Until their successors are bound, no snapshot shows what room is left.
type batch struct {
	began, deadline time.Time
	evicted         sets.Set[types.UID]
	// running is how many pods each of their owners had on nodes before.
	running map[types.UID]int
	// pools names, by owner, the pool that its pods were evicted from.
	pools map[types.UID]string

	// closed are the nodes that take no pods for now. The destination, if it is one of them, opens first.
	closed      []*corev1.Node
	destination string
	volumes     sets.Set[string]
	// opens is when the destination opens, whatever the volumes do. It is zero until the first pod has stopped.
	opens time.Time
}

func (b *batch) add(e disruption.Eviction, before map[types.UID]int, now time.Time) {
	pod, wait := e.Pod.Object, returnLimit
	b.evicted.Insert(pod.UID)
	b.volumes.Insert(e.Volumes...)
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner != nil {
		b.running[owner.UID], b.pools[owner.UID] = before[owner.UID], e.Pod.Node.Pool.Name
	}
	if e.Volumes != nil || owner != nil && owner.Kind != "ReplicaSet" { // the successor waits for the old pod to stop
		wait += min(eviction.GracePeriod(pod), longestStop)
	}
	b.deadline = lo.Latest(b.deadline, now.Add(wait))
}

// runningByOwner counts the pods that are bound and not on their way out.
func runningByOwner(pods []*corev1.Pod, evicted sets.Set[types.UID]) map[types.UID]int {
	running := map[types.UID]int{}
	for _, pod := range pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !eviction.Finished(pod) &&
			!evicted.Has(pod.UID) {
			running[owner.UID]++
		}
	}
	return running
}

// back reports whether every evicted pod is seen to be going, and has a successor on a node unless its ReplicaSet has
// been scaled down meanwhile.
func (b *batch) back(pods []*corev1.Pod, sets []*appsv1.ReplicaSet) bool {
	running, wanted := runningByOwner(pods, b.evicted), maps.Clone(b.running)
	for _, set := range sets {
		if before, evicted := wanted[set.UID]; evicted && set.Spec.Replicas != nil {
			wanted[set.UID] = min(before, int(*set.Spec.Replicas))
		}
	}
	for owner, count := range wanted {
		if running[owner] < count {
			return false
		}
	}
	return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return b.evicted.Has(pod.UID) && pod.DeletionTimestamp == nil && !marks.Detached(pod)
	})
}

// awaitBatch reports whether the last batch is still worth waiting for.
func (c *Controller) awaitBatch(ctx context.Context) (bool, error) {
	b, now := c.batch, c.cluster.Clock.Now()
	if b == nil {
		return false, nil
	}
	pods, err := state.All[*corev1.Pod](ctx, c.cluster)
	if err != nil {
		return false, err
	}
	replicaSets, err := state.All[*appsv1.ReplicaSet](ctx, c.cluster)
	if err != nil {
		return false, err
	}
	if !now.Before(b.deadline) || b.back(pods, replicaSets) {
		return false, nil
	}
	return true, state.UnlessStale(errors.Join(c.noteStranded(ctx, b, pods), c.reopen(ctx, b, pods, now)))
}

// reopen opens the batch's destination once its volumes are free, and every closed node as soon as another pod waits.
func (c *Controller) reopen(ctx context.Context, b *batch, pods []*corev1.Pod, now time.Time) error {
	if len(b.closed) == 0 {
		return nil
	}
	opening := b.closed
	if !slices.ContainsFunc(pods, b.newcomer) {
		attachments, err := state.All[*storagev1.VolumeAttachment](ctx, c.cluster)
		if err != nil || !b.detached(pods, attachments, now) {
			return err
		}
		opening = lo.Filter(b.closed, func(node *corev1.Node, _ int) bool { return node.Name == b.destination })
	}
	changes := lo.SliceToMap(opening, func(node *corev1.Node) (*corev1.Node, avoidance) {
		return node, avoidance{grade: lo.Ternary(node.Name == b.destination, 0, 1)}
	})
	if err := c.setAvoidTaints(ctx, changes); err != nil {
		return err
	}
	b.closed = lo.Without(b.closed, opening...)
	return nil
}

// successor reports whether a pod may have been created in place of an evicted one.
func (b *batch) successor(pod *corev1.Pod) bool {
	return lo.HasKey(b.running, ownerOf(pod)) && !pod.CreationTimestamp.Add(time.Second).Before(b.began)
}

// newcomer reports whether a pod that is no successor has come to wait for a node since the batch began.
func (b *batch) newcomer(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.CreationTimestamp.Add(time.Second).Before(b.began) {
		return false
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner == nil || !lo.HasKey(b.running, owner.UID)
}

func (b *batch) detached(pods []*corev1.Pod, attachments []*storagev1.VolumeAttachment, now time.Time) bool {
	if b.opens.IsZero() && lo.CountBy(pods, func(pod *corev1.Pod) bool {
		return b.evicted.Has(pod.UID)
	}) < len(b.evicted) {
		b.opens = now.Add(detachLimit)
	}
	attached := slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
		return b.volumes.Has(lo.FromPtr(a.Spec.Source.PersistentVolumeName))
	})
	if b.opens.IsZero() {
		return false
	}
	if !attached {
		b.opens = lo.Earliest(b.opens, now.Add(detachLag))
	}
	return !now.Before(b.opens)
}
