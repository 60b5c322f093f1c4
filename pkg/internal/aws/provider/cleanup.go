package provider

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
)

// Release deletes what was made in AWS for a class that has no nodes left. It keeps the profiles that are in use.
func (p *Provider) Release(ctx context.Context, class *awsv1.EC2NodeClass, profilesInUse sets.Set[string]) error {
	p.catalogs.Forget(class.Name)
	return errors.Join(p.profiles.Release(ctx, class, profilesInUse), p.templates.Release(ctx, class.Name))
}

// CollectTemplates deletes the launch templates that have not been used lately, and returns their names.
func (p *Provider) CollectTemplates(ctx context.Context) ([]string, error) {
	return p.templates.Collect(ctx)
}

// CollectProfiles deletes the instance profiles that have long been out of use, and returns their names.
func (p *Provider) CollectProfiles(ctx context.Context, inUse sets.Set[string]) ([]string, error) {
	if p.options.IsolatedVPC {
		return nil, nil
	}
	return p.profiles.Collect(ctx, inUse)
}
