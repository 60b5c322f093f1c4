// Package drift keeps on each NodeClaim the facts that disruption goes by: the hashes of its pool and class, whether it
// has drifted from them, and when a pod last came to or left its node.
package drift

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/cloud"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/revision"
	"github.com/berth-autoscaler/berth/pkg/internal/input/state"
	"github.com/berth-autoscaler/berth/pkg/internal/output/conditions"
	"github.com/berth-autoscaler/berth/pkg/internal/output/logging"
)

// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims/status,verbs=patch

const (
	recheck = 5 * time.Minute
	// catalogLag is how much newer than the catalog an instance's type may be.
	catalogLag = time.Hour

	instanceTypeNotFound = "InstanceTypeNotFound"
)

// errUndecided means that the answer must wait for another object, whose change will bring the claim up again.
var errUndecided = errors.New("not known yet")

// Detector keeps the Drifted condition of NodeClaims.
type Detector struct {
	Cluster *state.Cluster
}

// Reconcile judges one claim. A look-up that fails changes nothing.
func (d Detector) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	claim, pool, err := claimAndPool(ctx, d.Cluster, request.Name)
	if pool == nil || !conditions.IsTrue(claim, v1.ConditionLaunched) {
		return reconcile.Result{}, err
	}
	reason, err := d.reason(ctx, claim, pool)
	if errors.Is(err, errUndecided) || errors.Is(err, cloud.ErrNotFound) {
		return reconcile.Result{RequeueAfter: recheck}, nil
	} else if err != nil {
		return reconcile.Result{}, fmt.Errorf("checking NodeClaim %s for drift: %w", claim.Name, err)
	}
	message := d.describe(ctx, reason, claim, pool)
	was := conditions.IsTrue(claim, v1.ConditionDrifted)
	_, err = state.EditStatus(ctx, d.Cluster, claim, func(claim *v1.NodeClaim) {
		if reason == "" {
			conditions.Remove(claim, v1.ConditionDrifted)
		} else {
			conditions.Set(claim, d.Cluster.Clock.Now(), v1.ConditionDrifted, metav1.ConditionTrue, reason, message)
		}
	})
	if err == nil && reason != "" && !was {
		log.FromContext(ctx).Info("marking drifted", "NodeClaim", logging.Ref(claim), "reason", reason,
			"cause", message)
	}
	return after(recheck, err)
}

// claimAndPool returns a nil pool unless the claim is berth's, is not being deleted and has one.
func claimAndPool(ctx context.Context, cluster *state.Cluster, name string) (*v1.NodeClaim, *v1.NodePool, error) {
	claim, err := state.Find[*v1.NodeClaim](ctx, cluster, name)
	if claim == nil || marks.Deleted(claim) || !awsv1.Manages(claim.Spec.NodeClassRef) ||
		claim.Labels[v1.LabelNodePool] == "" {
		return nil, nil, err
	}
	pool, err := state.Find[*v1.NodePool](ctx, cluster, claim.Labels[v1.LabelNodePool])
	return claim, pool, err
}

// after asks for another look after a wait, or very soon if a write met a newer object.
func after(wait time.Duration, err error) (reconcile.Result, error) {
	switch {
	case state.Stale(err):
		return reconcile.Result{RequeueAfter: time.Second}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: wait}, nil
	}
}

func (d Detector) reason(ctx context.Context, claim *v1.NodeClaim, pool *v1.NodePool) (string, error) {
	class, err := state.Find[*awsv1.EC2NodeClass](ctx, d.Cluster, claim.Spec.NodeClassRef.Name)
	if err != nil {
		return "", err
	}
	// Until both hashes are converted, the condition is evidence that the Stamper needs as Karpenter left it.
	poolStamp := revision.OfPool(pool)
	if !poolStamp.Comparable(claim) || class != nil && !revision.OfClass(class).Comparable(claim) {
		return "", errUndecided
	}
	switch {
	case poolStamp.Differs(claim):
		return revision.NodePoolDrifted, nil
	case !requirements.Matches(pool.Spec.Template.Spec.Requirements, claim.Labels):
		return revision.RequirementsDrifted, nil
	case class == nil || !conditions.IsCurrent(class, v1.ConditionReady):
		return "", errUndecided
	}
	offered, err := d.Cluster.Provider.Catalog(ctx, class)
	switch {
	case err != nil:
		return "", err
	case revision.OfClass(class).Differs(claim):
		return revision.NodeClassDrift, nil
	}
	reason, err := d.Cluster.Provider.Drift(ctx, class, claim)
	if reason == "" && err == nil && d.Cluster.Clock.Since(claim.CreationTimestamp.Time) > catalogLag &&
		!offers(offered, claim) {
		return instanceTypeNotFound, nil
	}
	return reason, err
}

// describe names the field that a claim has drifted from.
func (d Detector) describe(ctx context.Context, reason string, claim *v1.NodeClaim, pool *v1.NodePool) string {
	name := claim.Spec.NodeClassRef.Name
	switch reason {
	case revision.NodePoolDrifted:
		return revision.PoolChange(claim, pool)
	case revision.RequirementsDrifted:
		return revision.RequirementChange(claim, pool.Name, pool.Spec.Template.Spec.Requirements...)
	case revision.NodeClassDrift:
		if class, _ := state.Find[*awsv1.EC2NodeClass](ctx, d.Cluster, name); class != nil {
			return revision.ClassChange(name, claim.Annotations[revision.FieldsKey], revision.ClassFields(class))
		}
	case instanceTypeNotFound:
		return "EC2NodeClass " + name + " no longer offers its instance type in its zone"
	}
	if field := revision.SelectorFields[reason]; field != "" {
		return "what it was launched with is no longer what spec." + field + " of EC2NodeClass " + name + " selects"
	}
	return reason
}

// offers reports whether the claim's instance type is still sold in its zone, even if none is to be had just now.
func offers(c *catalog.Catalog, claim *v1.NodeClaim) bool {
	return slices.ContainsFunc(c.InstanceTypes, func(t catalog.InstanceType) bool {
		return t.Name == claim.Labels[corev1.LabelInstanceTypeStable] &&
			slices.ContainsFunc(t.Offerings, func(o catalog.Offering) bool {
				return o.Zone == claim.Labels[corev1.LabelTopologyZone]
			})
	})
}
