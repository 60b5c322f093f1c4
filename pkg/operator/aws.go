package operator

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/instancetype"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/provider"
	"github.com/berth-autoscaler/berth/pkg/internal/controllers/nodeclass"
)

func (p *process) connectAWS(ctx context.Context) (err error) {
	o := p.Options
	p.AWS, err = provider.New(ctx, provider.Options{
		ClusterName: o.ClusterName, ClusterEndpoint: o.ClusterEndpoint, ClusterCABundle: o.ClusterCABundle,
		InterruptionQueue: o.InterruptionQueue, IsolatedVPC: o.IsolatedVPC, EKSControlPlane: o.EKSControlPlane,
		DisableDryRun: o.DisableDryRun, ReservedCapacity: o.Gates.ReservedCapacity,
		Sizing:     instancetype.Settings{VMMemoryOverhead: o.VMMemoryOverheadPercent, ReservedENIs: o.ReservedENIs},
		AMIRefresh: o.AMIRefreshInterval, SubnetRefresh: o.SubnetRefreshInterval,
		Kube: p.Config, Clock: p.Clock,
	})
	p.Cluster.Provider = measured{p.AWS}
	return err
}

func (p *process) wireAWS() error {
	classes := nodeclass.New(p.Cluster, p.AWS, p.Clock, p.Cluster.Events)
	return errors.Join(
		p.Controller("nodeclass", &awsv1.EC2NodeClass{}).WithEventFilter(predicate.GenerationChangedPredicate{}).Complete(classes),
		p.Every("nodeclass.garbagecollection", nodeclass.CollectInterval, classes.Collect),
		p.Every("nodeclass.inventory", nodeclass.InventoryInterval, classes.RefreshInventory),
	)
}
