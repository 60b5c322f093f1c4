package interruption

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/firsthand"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/events"
	"github.com/berth-autoscaler/berth/pkg/internal/state"
)

const snapshotLife = 5 * time.Second

// What a person can do about a node that is kept for its data.
const (
	moveOrRelease = "move the data, or annotate the node with " + marks.ReleaseLocalVolumes + "=true"
	startOrDelete = "start the instance again, or delete its NodeClaim"
)

// recentSnapshot lets the nodes of one burst of trouble share a snapshot. What it lacks, the seal finds out.
type recentSnapshot struct {
	mu   sync.Mutex
	snap *snapshot.Snapshot
}

func (r *recentSnapshot) get(ctx context.Context, cluster *state.Cluster) (snap *snapshot.Snapshot, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.snap == nil || cluster.Clock.Since(r.snap.Now) > snapshotLife {
		r.snap, err = cluster.Snapshot(ctx)
	}
	return r.snap, err
}

func (r *recentSnapshot) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.snap = nil
}

// keepsData reports whether a node must stay for its local volumes, and says so. It is asked where the disks may well
// outlive the trouble, as they do a reboot.
func (c *Controller) keepsData(ctx context.Context, snap *snapshot.Snapshot, claim *v1.NodeClaim, why, remedy string) bool {
	node := snap.Node(claim.Name)
	if claim.DeletionTimestamp != nil || node == nil || len(node.LocalVolumes) == 0 || released(node) {
		return false
	}
	c.tell(ctx, claim, events.Event{Warning: true, Reason: "DisruptionBlocked", Repeat: 15 * time.Minute, Message: fmt.Sprintf(
		"%s, but the node holds the local volume %s; %s", why, node.LocalVolumes[0], remedy)})
	return true
}

func released(n *snapshot.Node) bool {
	return n.Object != nil && n.Object.Annotations[marks.ReleaseLocalVolumes] == "true" ||
		n.Pool != nil && n.Pool.Object.Annotations[marks.ReleaseLocalVolumes] == "true"
}

// endSealed is end for a node that keepsData has let go.
func (c *Controller) endSealed(ctx context.Context, snap *snapshot.Snapshot, claim *v1.NodeClaim, reason, why string) error {
	if node := snap.Node(claim.Name); claim.DeletionTimestamp == nil && node != nil && !released(node) {
		if mayGo, err := firsthand.Seal(ctx, c.cluster, snap, node); !mayGo {
			return cmp.Or(err, fmt.Errorf("node %s is gaining a pod or a volume, and is looked at again", node.Name))
		}
	}
	return c.end(ctx, claim, reason, why)
}
