package disruption

import (
	"context"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// endBatch forgets all of the last batch but its successors, some of which may still wait for a node.
func (c *Controller) endBatch(snap *snapshot.Snapshot) {
	if c.batch == nil {
		return
	}
	for _, pod := range snap.Pods {
		if c.batch.successor(pod) {
			c.arriving.Insert(pod.UID)
		}
	}
	c.batch = nil
}

// recordArrivals records the successors that have been bound on the claims of their nodes, so that they stay there.
func (c *Controller) recordArrivals(ctx context.Context, snap *snapshot.Snapshot) error {
	if len(c.arriving) == 0 {
		return nil
	}
	arrived := func(pod *snapshot.Pod) bool { return c.arriving.Has(pod.Object.UID) }
	destinations := lo.Filter(snap.Nodes, func(n *snapshot.Node, _ int) bool {
		return n.NodeClaim != nil && slices.ContainsFunc(n.Pods(), arrived)
	})
	err := parallel.Each(ctx, destinations, func(n *snapshot.Node) error {
		return editLatest(ctx, c.cluster, n.NodeClaim, state.Edit, func(claim *v1.NodeClaim) {
			arrivals := marks.ArrivalsOf(claim.Annotations, snap.Now)
			for _, pod := range n.Pods() {
				if arrived(pod) {
					arrivals[pod.NameHash()] = snap.Now.Unix()
				}
			}
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, marks.Received, arrivals.Encode())
		})
	})
	if err != nil {
		return err
	}
	unbound := sets.New[types.UID]()
	for _, pod := range snap.Pods {
		if pod.Spec.NodeName == "" && c.arriving.Has(pod.UID) {
			unbound.Insert(pod.UID)
		}
	}
	c.arriving = unbound
	return nil
}

// hasUnrecordedArrival reports whether a move has brought a node a pod that a round could not know of.
func (c *Controller) hasUnrecordedArrival(n *snapshot.Node) bool {
	return slices.ContainsFunc(n.Pods(), func(pod *snapshot.Pod) bool {
		return c.arriving.Has(pod.Object.UID) || c.batch != nil && c.batch.successor(pod.Object)
	})
}
