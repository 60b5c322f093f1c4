package loops

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/conditions"
)

// Queue is a reconciler's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Watch wakes a reconciler for the changes to objects of one kind.
type Watch struct {
	Kind client.Object
	// handler is nil for a singleton, and matters is nil if every update does.
	handler handler.EventHandler
	matters func(event.UpdateEvent) bool
}

// Matters reports whether an update is passed to the handler. Creations and deletions always are.
func (w Watch) Matters(e event.UpdateEvent) bool { return w.matters == nil || w.matters(e) }

// Handler turns the changes that one of the loop's watches sees into requests.
func (l Loop) Handler(w Watch) handler.EventHandler {
	if w.handler != nil {
		return w.handler
	}
	wake := func(q Queue) { q.AddAfter(reconcile.Request{}, l.Delay) }
	return handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q Queue) { wake(q) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q Queue) { wake(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q Queue) { wake(q) },
	}
}

// each makes a request for the object that changed.
func each(kind client.Object) Watch {
	return Watch{Kind: kind, handler: &handler.EnqueueRequestForObject{}}
}

// mapped makes requests for the objects that depend on the one that changed.
func mapped(kind client.Object, to handler.MapFunc) Watch {
	return Watch{Kind: kind, handler: handler.EnqueueRequestsFromMapFunc(to)}
}

// anyOf wakes a singleton.
func anyOf(kinds ...client.Object) []Watch {
	return lo.Map(kinds, func(kind client.Object, _ int) Watch {
		return Watch{Kind: kind, matters: func(e event.UpdateEvent) bool { return !onlyPodActivity(e) }}
	})
}

func (w Watch) when(matters func(event.UpdateEvent) bool) Watch {
	w.matters = matters
	return w
}

func specChanged(e event.UpdateEvent) bool {
	return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration()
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
		claim.Status.Conditions = lo.Reject(claim.Status.Conditions, func(c metav1.Condition, _ int) bool {
			return c.Type == v1.ConditionConsolidatable
		})
		return &claim
	}
	return reflect.DeepEqual(rest(*was), rest(*e.ObjectNew.(*v1.NodeClaim)))
}

// bearsOnDrift passes over the frequent changes of a claim's status, since a check for drift calls the cloud.
func bearsOnDrift(e event.UpdateEvent) bool {
	old, claim := e.ObjectOld.(*v1.NodeClaim), e.ObjectNew.(*v1.NodeClaim)
	return !maps.Equal(old.Labels, claim.Labels) || !maps.Equal(old.Annotations, claim.Annotations) ||
		conditions.IsTrue(old, v1.ConditionLaunched) != conditions.IsTrue(claim, v1.ConditionLaunched)
}

// selectionChanged compares a class's status without the order of its subnets, which follows their free addresses.
func selectionChanged(e event.UpdateEvent) bool {
	selected := func(class client.Object) awsv1.EC2NodeClassStatus {
		status := class.(*awsv1.EC2NodeClass).Status
		byID := func(a, b awsv1.Subnet) int { return strings.Compare(a.ID, b.ID) }
		status.Subnets = slices.SortedFunc(slices.Values(status.Subnets), byID)
		return status
	}
	return !equality.Semantic.DeepEqual(selected(e.ObjectOld), selected(e.ObjectNew))
}

// claimsOf names the claims of a pool or a class.
func (c Config) claimsOf(ctx context.Context, owner client.Object) []reconcile.Request {
	_, isPool := owner.(*v1.NodePool)
	claims, _ := state.All[*v1.NodeClaim](ctx, c.Cluster) // every claim comes up again by itself
	var requests []reconcile.Request
	for _, claim := range claims {
		if lo.Ternary(isPool, claim.Labels[v1.LabelNodePool], claim.Spec.NodeClassRef.Name) == owner.GetName() {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)})
		}
	}
	return requests
}
