package interruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/awsapi"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/instance"
	"github.com/berth-autoscaler/berth/pkg/internal/events"
)

const (
	// failureTolerance lets an instance reboot without being replaced.
	failureTolerance = 2 * time.Minute
	deniedPause      = time.Hour
)

// CheckStatus ends by force the nodes whose status checks keep failing, and drains those with maintenance scheduled.
// Under a policy that hides status checks it does nothing.
func (c *Controller) CheckStatus(ctx context.Context) error {
	now := c.cluster.Clock.Now()
	claims, err := c.claimsByInstance(ctx)
	if delete(claims, ""); len(claims) == 0 || now.Sub(c.statusDenied) < deniedPause {
		return err
	}
	troubles, err := c.provider.Instances().Troubles(ctx)
	if awsapi.Denied(err) {
		if c.statusDenied.IsZero() {
			log.FromContext(ctx).Info("EC2 status checks are not watched, because ec2:DescribeInstanceStatus is not allowed")
		}
		c.statusDenied = now
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading status checks: %w", err)
	}
	var errs []error
	since := map[instance.Trouble]time.Time{}
	for _, trouble := range troubles {
		since[trouble] = cmp.Or(trouble.Since, lo.ValueOr(c.failingSince, trouble, now))
		if claim := claims[trouble.InstanceID]; claim != nil && (trouble.Kind == instance.EventStatus || now.Sub(since[trouble]) >= failureTolerance) {
			errs = append(errs, c.replace(ctx, claim, trouble))
		}
	}
	c.failingSince = since
	return errors.Join(errs...)
}

func (c *Controller) replace(ctx context.Context, claim *v1.NodeClaim, trouble instance.Trouble) error {
	c.tell(ctx, claim, events.Event{Warning: true, Reason: "InstanceUnhealthy", Message: trouble.Detail, Repeat: 15 * time.Minute})
	if keeps, err := c.keepsData(ctx, claim, trouble.Detail); keeps {
		return err
	}
	if trouble.Kind != instance.EventStatus {
		if err := c.force(ctx, claim); err != nil {
			return err
		}
	}
	return c.end(ctx, claim, trouble.Kind, trouble.Detail)
}
