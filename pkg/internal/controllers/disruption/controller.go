// Package disruption carries out what package core/disruption decides. Every move is recorded on its claims before
// anything else is done, so that any later process can finish it or undo it.
package disruption

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
)

// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims/status,verbs=patch
// +kubebuilder:rbac:groups=karpenter.sh,resources=nodepools;nodepools/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create

// poll is the least time between two looks at the moves under way.
const poll = 500 * time.Millisecond

// Config is how the controller decides and acts.
type Config struct {
	disruption.Options
	// Interval is the time between two rounds.
	Interval time.Duration
	// Steering lets it turn evicted pods away from the nodes that are not meant for them.
	Steering bool
}

// Controller starts moves and sees them through. It must be stepped by one goroutine at a time.
// All that it remembers serves to be thrifty; none of it is needed to be safe.
type Controller struct {
	cluster *state.Cluster
	config  Config

	nextRound time.Time
	forecast  disruption.Forecast
	// pods is how many pods were bound at the last round.
	pods int
	// busy is true while there may be a move under way, or a mark to take off.
	busy  bool
	batch *batch
	// arriving are the successors of earlier batches that no claim records yet.
	arriving sets.Set[types.UID]
	// progress is when each move, by ID, was last seen to get anywhere.
	progress map[string]time.Time
	setbacks map[string]setback
	// stranded are not on the ledger yet, and proven is when each workload's evicted pods last came back.
	stranded []stranding
	proven   map[marks.Workload]time.Time
	resting  atomic.Pointer[map[string]string]
	// downCounted is until when each workload's outage has been counted.
	downCounted map[marks.Workload]time.Time
	costsPaused time.Time
	// refused is when an eviction was last refused, by pod name.
	refused map[string]time.Time
}

// New returns a controller that picks up whatever moves the cluster's claims record.
func New(cluster *state.Cluster, config Config) *Controller {
	return &Controller{
		cluster: cluster, config: config, busy: true, proven: map[marks.Workload]time.Time{},
		downCounted: map[marks.Workload]time.Time{}, arriving: sets.New[types.UID](),
		progress: map[string]time.Time{}, setbacks: map[string]setback{}, refused: map[string]time.Time{},
	}
}

// Reconcile takes the moves under way one step further, and makes a round if one is due.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	start := c.cluster.Clock.Now()
	var err error
	if c.busy {
		err = c.advance(ctx)
	}
	// In a large cluster a look takes long enough to be worth spacing out.
	wait := max(poll, 2*c.cluster.Clock.Since(start))
	if !start.Before(c.nextRound) {
		err = errors.Join(err, c.round(ctx))
		c.nextRound = c.cluster.Clock.Now().Add(c.config.Interval)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	if !c.busy {
		wait = max(time.Millisecond, c.nextRound.Sub(c.cluster.Clock.Now()))
	}
	return reconcile.Result{RequeueAfter: wait}, nil
}

// snapshot holds no lock, so that no amount of thought here delays a launch.
func (c *Controller) snapshot(ctx context.Context, onlyUnderway bool) (*snapshot.Snapshot, error) {
	input, err := c.cluster.Input(ctx)
	if err != nil {
		return nil, err
	}
	input.ForMoves, input.Underway = true, onlyUnderway
	return snapshot.Build(input), nil
}

// memory returns what still holds of all that is remembered, and forgets the rest.
func (c *Controller) memory(snap *snapshot.Snapshot) disruption.Memory {
	memory := disruption.Memory{Resting: map[string]string{}, Forecast: c.forecast}
	for name, s := range c.setbacks {
		if snap.Node(name) == nil {
			delete(c.setbacks, name)
		} else if snap.Now.Before(s.until) {
			memory.Resting[name] = s.why
		}
	}
	c.resting.Store(&memory.Resting)
	return memory
}

// Resting returns the last round's Memory.Resting. Any goroutine may call it.
func (c *Controller) Resting() map[string]string { return lo.FromPtr(c.resting.Load()) }
