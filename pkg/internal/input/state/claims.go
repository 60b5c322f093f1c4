package state

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/output/conditions"
	"github.com/berth-autoscaler/berth/pkg/internal/output/logging"
	"github.com/berth-autoscaler/berth/pkg/internal/output/metrics"
	"github.com/berth-autoscaler/berth/pkg/internal/support/parallel"
)

// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims,verbs=get;create;delete
// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims/status,verbs=patch

// NewDecisionID names a decision. The logs of its batch, claims, instances and pods carry it.
func NewDecisionID() string {
	return rand.String(10)
}

// DecisionOf returns the ID of the decision that made a claim, or "".
func DecisionOf(claim *v1.NodeClaim) string {
	intent, _ := marks.IntentOf(claim.Annotations)
	return intent.Wave
}

// CreateAll creates claims that NewClaim made, as one batch. The reason is that of the metric.
func (c *Cluster) CreateAll(ctx context.Context, claims []*v1.NodeClaim, reason string) error {
	if len(claims) == 0 {
		return nil
	}
	term, err := c.Term(ctx)
	if err != nil {
		return err
	}
	c.creating.Lock()
	defer c.creating.Unlock()
	return parallel.Each(ctx, claims, func(claim *v1.NodeClaim) error {
		marks.EditIntent(claim.Annotations, func(intent *marks.Intent) { intent.Term = term })
		if err := c.Create(ctx, claim); err != nil {
			return fmt.Errorf("creating NodeClaim %s: %w", claim.Name, err)
		}
		pool := claim.Labels[v1.LabelNodePool]
		intent, _ := marks.IntentOf(claim.Annotations)
		metrics.ClaimsCreated.WithLabelValues(reason, pool,
			cmp.Or(claim.Annotations[v1.AnnotationMinValuesRelaxed], "false")).Inc()
		log.FromContext(ctx).Info("created nodeclaim", "decision-id", intent.Wave, "NodeClaim", logging.Ref(claim),
			"NodePool", logging.Named(pool), "reason", reason, "instance-type", intent.InstanceType,
			"zone", intent.Zone, "headroom", intent.Headroom,
			"price-per-hour", intent.Price, "pods", lo.Sum(lo.Values(intent.Pods)), "for", intent.For)
		return nil
	})
}

// NodeClaims returns berth's shared NodeClaims, by name. It waits for a batch that is being created, so that the whole
// batch can be launched together.
func (c *Cluster) NodeClaims(ctx context.Context) ([]*v1.NodeClaim, error) {
	c.creating.Lock()
	defer c.creating.Unlock()
	claims, err := All[*v1.NodeClaim](ctx, c)
	claims = slices.DeleteFunc(claims, func(claim *v1.NodeClaim) bool {
		return !awsv1.Manages(claim.Spec.NodeClassRef)
	})
	slices.SortFunc(claims, func(a, b *v1.NodeClaim) int { return strings.Compare(a.Name, b.Name) })
	return claims, err
}

// DeleteNodeClaim starts the end of a claim and its node. The reason is that of the metric. In PascalCase it is a
// disruption.Reason, which a launched claim records first: it tells termination what may still keep the node.
func (c *Cluster) DeleteNodeClaim(ctx context.Context, claim *v1.NodeClaim, reason string) error {
	if marks.Deleted(claim) {
		return nil
	}
	latest := claim
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if latest == nil {
			latest = &v1.NodeClaim{}
			if err := c.Client.Get(ctx, client.ObjectKeyFromObject(claim), latest); err != nil {
				return err
			}
		}
		defer func() { latest = nil }()
		if latest.UID != claim.UID || marks.Deleted(latest) {
			return nil
		}
		return c.deleteClaim(ctx, latest, reason)
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting NodeClaim %s: %w", claim.Name, err)
	}
	return nil
}

// deleteClaim fails if the claim changes on the way, since its reason may then have been taken off again.
func (c *Cluster) deleteClaim(ctx context.Context, claim *v1.NodeClaim, reason string) error {
	claim, err := EditStatus(ctx, c, claim, func(claim *v1.NodeClaim) {
		now, why := c.Clock.Now(), lo.PascalCase(reason)
		if claim.Status.ProviderID != "" {
			conditions.Set(claim, now, v1.ConditionDisruptionReason, metav1.ConditionTrue, why, why)
		}
		if claim.DeletionTimestamp != nil {
			conditions.SetFalse(claim, now, marks.TerminationCanceled, why, "")
		}
	})
	if err == nil && claim.DeletionTimestamp == nil {
		unchanged := client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}
		err = c.Delete(ctx, claim.DeepCopy(), unchanged)
	}
	if err == nil {
		pool, capacityType := claim.Labels[v1.LabelNodePool], claim.Labels[v1.LabelCapacityType]
		metrics.ClaimsDisrupted.WithLabelValues(reason, pool, capacityType).Inc()
	}
	return err
}

// ForceDrain makes a claim's deadline now, for a node whose pods cannot shut down in good order. Delete the claim
// first: a deadline that was left on a node that then recovers would cut short a later, ordinary drain.
func (c *Cluster) ForceDrain(ctx context.Context, claim *v1.NodeClaim) error {
	now := c.Clock.Now()
	if deadline, err := time.Parse(time.RFC3339, claim.Annotations[v1.AnnotationTerminationTimestamp]); err == nil &&
		!deadline.After(now) {
		return nil
	}
	next := claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, v1.AnnotationTerminationTimestamp, now.UTC().Format(time.RFC3339))
	if err := c.Patch(ctx, next, client.MergeFrom(claim)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("setting the drain deadline of NodeClaim %s: %w", claim.Name, err)
	}
	return nil
}

// MissingDrivers lists those of the CSI drivers that have not registered on a node.
func (c *Cluster) MissingDrivers(ctx context.Context, node *corev1.Node, drivers []string) ([]string, error) {
	if len(drivers) == 0 {
		return nil, nil
	}
	csiNode, err := Find[*storagev1.CSINode](ctx, c, node.Name)
	if csiNode == nil {
		return drivers, err
	}
	// Node names come back with their addresses, and a CSINode can outlive its node for a moment.
	for _, owner := range csiNode.OwnerReferences {
		if owner.Kind == "Node" && owner.UID != node.UID {
			return drivers, nil
		}
	}
	return lo.Without(drivers,
		lo.Map(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver, _ int) string { return d.Name })...), nil
}
