package operator

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	dto "github.com/prometheus/client_model/go"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/conditions"
	"github.com/berth-autoscaler/berth/pkg/internal/logging"
	"github.com/berth-autoscaler/berth/pkg/internal/metrics"
)

func TestSingletonsWakeForAllButPodActivity(t *testing.T) {
	now := time.Unix(1, 0)
	for name, tc := range map[string]struct {
		edit  func(*v1.NodeClaim)
		wakes bool
	}{
		"a pod event":      {func(c *v1.NodeClaim) { c.Status.LastPodEventTime = metav1.NewTime(now) }, false},
		"a quiet node":     {func(c *v1.NodeClaim) { conditions.SetTrue(c, now, v1.ConditionConsolidatable) }, false},
		"a launch":         {func(c *v1.NodeClaim) { c.Status.ProviderID = "id" }, true},
		"a node that's up": {func(c *v1.NodeClaim) { conditions.SetTrue(c, now, v1.ConditionInitialized) }, true},
		"an annotation":    {func(c *v1.NodeClaim) { c.Annotations = map[string]string{"a": "b"} }, true},
		"a deletion":       {func(c *v1.NodeClaim) { c.DeletionTimestamp = new(metav1.NewTime(now)) }, true},
	} {
		after := &v1.NodeClaim{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "2"}}
		tc.edit(after)
		if wakes := !onlyPodActivity(event.UpdateEvent{ObjectOld: &v1.NodeClaim{}, ObjectNew: after}); wakes != tc.wakes {
			t.Errorf("%s: wakes is %t", name, wakes)
		}
	}
}

func panicsCounted() float64 {
	var sample dto.Metric
	lo.Must0(metrics.Panics.WithLabelValues().Write(&sample))
	return sample.GetCounter().GetValue()
}

func TestALoopThatPanicsIsCountedAndRunsAgain(t *testing.T) {
	handlers := utilruntime.PanicHandlers
	t.Cleanup(func() { utilruntime.PanicHandlers = handlers })
	utilruntime.PanicHandlers = nil // they would print the stack
	countPanics()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	for name, add := range map[string]func(*process, func()) error{
		"a reconciler": func(p *process, step func()) error {
			return p.Singleton("odd", reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				step()
				return reconcile.Result{}, nil
			}))
		},
		"a periodic step": func(p *process, step func()) error {
			return p.Every("odd", time.Millisecond, func(context.Context) error {
				step()
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := &process{logger: &logging.Logger{Logger: funcr.New(func(_, _ string) {}, funcr.Options{})}, Manager: lo.Must(manager.New(&rest.Config{Host: server.URL}, manager.Options{
				Logger: logr.Discard(), Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
			}))}
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			before, steps := panicsCounted(), 0
			lo.Must0(add(p, func() {
				if steps++; steps == 1 {
					panic("odd object")
				}
				stop()
			}))
			lo.Must0(p.Manager.Start(ctx))
			if counted := panicsCounted() - before; counted != 1 || steps < 2 {
				t.Errorf("%v panics were counted in %d steps, want 1, and a step after it", counted, steps)
			}
		})
	}
}
