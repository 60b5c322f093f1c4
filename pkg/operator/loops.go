package operator

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/logging"
	"github.com/berth-autoscaler/berth/pkg/internal/metrics"
	"github.com/berth-autoscaler/berth/pkg/internal/parallel"
)

// workers is generous, because the provider merges the calls that are made at the same time.
const workers = 64

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// countPanics counts those of reconcilers, which controller-runtime contains itself and tells only these handlers of.
func countPanics() {
	panics := metrics.Panics.WithLabelValues() // served as 0 from the start: alerts need that to see the first, and to tell berth from Karpenter
	utilruntime.PanicHandlers = append(utilruntime.PanicHandlers, func(context.Context, any) { panics.Inc() })
}

// Controller begins a loop of the leader's that reconciles each object of a kind.
func (p *process) Controller(name string, kind client.Object) *builder.Builder {
	return p.builder(name, workers).For(kind)
}

// Singleton runs a reconciler of the leader's that has one key. It runs at the start, and whenever an object of one of
// the kinds changes.
func (p *process) Singleton(name string, r reconcile.Reconciler, kinds ...client.Object) error {
	return p.debounced(name, 0, r, kinds...)
}

// debounced is Singleton for a reconciler that can wait for more changes to gather.
func (p *process) debounced(name string, delay time.Duration, r reconcile.Reconciler, kinds ...client.Object) error {
	wake := func(q queue) { q.AddAfter(reconcile.Request{}, delay) }
	b := p.builder(name, 1).WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
		q.Add(reconcile.Request{})
		return nil
	}))
	for _, kind := range kinds {
		b = b.Watches(kind, handler.Funcs{
			CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { wake(q) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
				if !onlyPodActivity(e) {
					wake(q)
				}
			},
			DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { wake(q) },
		})
	}
	return b.Complete(r)
}

// onlyPodActivity is true of the change that a claim has whenever pods come or go. A large cluster has hundreds a
// second, and a singleton that woke for them would read every claim without rest.
func onlyPodActivity(e event.UpdateEvent) bool {
	was, ok := e.ObjectOld.(*v1.NodeClaim)
	if !ok {
		return false
	}
	rest := func(claim v1.NodeClaim) *v1.NodeClaim {
		claim.ResourceVersion, claim.Status.LastPodEventTime = "", metav1.Time{}
		claim.Status.Conditions = slices.DeleteFunc(slices.Clone(claim.Status.Conditions), func(c metav1.Condition) bool { return c.Type == v1.ConditionConsolidatable })
		return &claim
	}
	return equality.Semantic.DeepEqual(rest(*was), rest(*e.ObjectNew.(*v1.NodeClaim)))
}

func (p *process) builder(name string, workers int) *builder.Builder {
	logger := p.logger.WithValues("controller", name)
	return builder.ControllerManagedBy(p.Manager).Named(name).WithOptions(controller.Options{
		MaxConcurrentReconciles: workers,
		// The library's own backoff grows to a quarter of an hour, which is too long for a pod to wait.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 30*time.Second),
	}).WithLogConstructor(func(request *reconcile.Request) logr.Logger {
		if request == nil {
			return logging.Library(logger)
		}
		return logging.Reconciler(logger)
	})
}

// Every has the leader call step at the start, and again each interval after it ends.
func (p *process) Every(name string, interval time.Duration, step func(context.Context) error) error {
	return p.lead(name, func(ctx context.Context) { repeat(ctx, interval, step) })
}

// lead runs a function for as long as the process is the leader.
func (p *process) lead(name string, run func(context.Context)) error {
	return p.Manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		run(log.IntoContext(ctx, p.logger.WithValues("controller", name)))
		return nil
	}))
}

// always is Every for a step that standbys take too.
func (p *process) always(name string, interval time.Duration, step func(context.Context) error) error {
	return p.Manager.Add(everyReplica(func(ctx context.Context) {
		repeat(log.IntoContext(ctx, p.logger.WithValues("controller", name)), interval, step)
	}))
}

type everyReplica func(context.Context)

func (everyReplica) NeedLeaderElection() bool { return false }

func (run everyReplica) Start(ctx context.Context) error {
	run(ctx)
	return nil
}

// repeat logs an error when it differs from the last.
func repeat(ctx context.Context, interval time.Duration, step func(context.Context) error) {
	var last string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := parallel.Contain(func() error { return step(ctx) })
		if err == nil || ctx.Err() != nil {
			last = ""
		} else if err.Error() != last {
			last = err.Error()
			log.FromContext(ctx).Error(err, "step failed")
		}
	}, interval)
}
