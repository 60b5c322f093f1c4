package operator

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
)

const logLevelInterval = 5 * time.Second

// followLogLevel takes the level from an annotation on the Lease. Every replica reads that object, and RBAC already
// says who may change it.
func (p *process) followLogLevel(ctx context.Context) error {
	var lease coordinationv1.Lease
	err := p.Cluster.Get(ctx, p.leaseKey(), &lease)
	if err != nil && !apierrors.IsNotFound(err) {
		log.FromContext(ctx).V(1).Info("could not read the log level", "cause", err.Error())
		return nil
	}
	level := cmp.Or(lease.Annotations[marks.LogLevel], p.Options.LogLevel)
	changed, err := p.logger.SetLevel(level)
	if changed {
		log.FromContext(ctx).Info("changed the log level", "log-level", level)
	}
	return err
}
