package provider

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/cloud"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/awsapi"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/fleet"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/instancetype"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/network"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/template"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/userdata"
)

const (
	// maxClassTags is EC2's 50, less the seven that berth sets.
	maxClassTags = 43
	// dryRunPool is the pool in a dry run's tags. No real one can have the name, so its template is its own.
	dryRunPool = "DryRun"
)

// Validate checks that a class whose status is filled in could launch a node. Unless dry runs are off, that makes a
// launch template and deletes it again.
func (p *Provider) Validate(ctx context.Context, class *awsv1.EC2NodeClass) error {
	if err := validateTags(class.Spec.Tags); err != nil {
		return err
	}
	w, err := p.newPreparation(ctx, class)
	if err != nil {
		return err
	}
	_, err = userdata.Render(class, w.details, userdata.Node{})
	switch {
	case errors.Is(err, userdata.ErrTooLarge):
		return fault("UserDataSizeLimitExceeded", "%v", err)
	case err != nil:
		return fault("UserDataInvalid", "%v", err)
	case len(w.catalog.InstanceTypes) == 0:
		return fault("NoInstanceTypes", "no instance type in the subnets' zones suits the class's images, interfaces and CPU options")
	}
	if err := w.validateNetwork(ctx); err != nil || p.options.DisableDryRun {
		return err
	}
	key := awsapi.Key(class.UID, class.Spec, class.Status.AMIs, class.Status.SecurityGroups, class.Status.InstanceProfile)
	_, err = p.dryRuns.Get(key, func() (struct{}, error) { return struct{}{}, w.dryRun(ctx) })
	return err
}

func validateTags(tags map[string]string) error {
	if len(tags) > maxClassTags {
		return fault("TagValidationFailed", "spec.tags has %d tags; EC2 leaves room for %d", len(tags), maxClassTags)
	}
	for _, tag := range awsapi.EC2Tags(tags) {
		switch key := *tag.Key; {
		case strings.HasPrefix(strings.ToLower(key), "aws:"), key == awsapi.TagLaunchToken:
			return fault("TagValidationFailed", "spec.tags: the key %q is reserved", key)
		case len([]rune(key)) > 127 || len([]rune(*tag.Value)) > 256:
			return fault("TagValidationFailed", "spec.tags: %.40q is too long; a key may have 127 characters and a value 256", key)
		}
	}
	return nil
}

// validateNetwork finds what would fail every launch, and what a dry run does not look at.
func (w *preparation) validateNetwork(ctx context.Context) error {
	spec := w.class.Spec
	subnets, err := w.network.Subnets(ctx, spec.SubnetSelectorTerms)
	if err != nil {
		return err
	}
	groups, err := w.network.Groups(ctx, spec.SecurityGroupSelectorTerms)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if !slices.ContainsFunc(subnets, func(s network.Subnet) bool { return s.VPC == group.VPC }) && group.VPC != "" {
			return fault("NetworkMismatch", "security group %s is in %s, where the class has no subnet", group.ID, group.VPC)
		}
	}
	if aws.ToBool(spec.AssociatePublicIPAddress) && len(spec.NetworkInterfaces) > 1 {
		return fault("NetworkMismatch", "EC2 gives no public address to an instance with several network interfaces")
	}
	return nil
}

// dryRun asks for a fleet and for a single instance, as EC2 checks a real fleet as both.
func (w *preparation) dryRun(ctx context.Context) (err error) {
	d := demand{Labels: map[string]string{v1.LabelNodePool: dryRunPool}}
	chosen, found := w.dryRunOption()
	if !found {
		return nil // every subnet is full, which launches will report
	}
	order := w.newOrder(d, []option{chosen})
	if order.Configs, err = w.configs(d, order, []option{chosen}); err != nil {
		return err
	}
	config := &order.Configs[0]
	if config.Template, err = w.ensureTemplate(ctx, d, order, *config); err != nil {
		return w.dryRunResult("CreateLaunchTemplate", err)
	}
	defer func() {
		if errors.Is(err, cloud.ErrRetry) { // the next try needs it, unless it has gone
			w.templates.Forget(config.Template)
		} else {
			_ = w.templates.Delete(ctx, config.Template) // or else it is collected later
		}
	}()

	input := order.Input(rand.Text(), 1)
	input.DryRun = aws.Bool(true)
	_, err = w.clients.EC2.CreateFleet(ctx, input)
	if err := w.dryRunResult("CreateFleet", err); err != nil {
		return err
	}
	_, err = w.clients.EC2.RunInstances(ctx, &ec2.RunInstancesInput{
		DryRun: aws.Bool(true), MinCount: aws.Int32(1), MaxCount: aws.Int32(1), InstanceType: types.InstanceType(chosen.Name),
		LaunchTemplate:    &types.LaunchTemplateSpecification{LaunchTemplateName: &config.Template, Version: aws.String("$Latest")},
		TagSpecifications: input.TagSpecifications[:2], // the instance's and the volumes'
		NetworkInterfaces: []types.InstanceNetworkInterfaceSpecification{
			{DeviceIndex: aws.Int32(0), SubnetId: &config.Overrides[0].Subnet, Groups: template.GroupIDs(w.class)},
		},
	})
	return w.dryRunResult("RunInstances", err)
}

// dryRunOption prefers an ordinary type, which a policy that limits instance types is least likely to forbid.
func (w *preparation) dryRunOption() (option, bool) {
	zones := w.network.Best(w.class.Status.Subnets, w.catalog.market.closed.Subnet)
	var options []option
	for _, at := range instancetype.Select(w.catalog.Catalog, nil) {
		t := &w.catalog.InstanceTypes[at.Type]
		if o := (option{t, &t.Offerings[at.Offering]}); o.CapacityType == v1.CapacityTypeOnDemand && zones[o.Zone] != "" {
			options = append(options, o)
		}
	}
	ordinary := func(o option) bool { return o.Name == "m5.large" || o.Name == "m6g.large" }
	return lo.MinBy(options, func(a, b option) bool {
		return first(ordinary(a), ordinary(b)) < 0 || (ordinary(a) == ordinary(b) && a.Price < b.Price)
	}), len(options) > 0
}

func (w *preparation) dryRunResult(action string, err error) error {
	code, message := awsapi.CodeAndMessage(err)
	failure := fleet.Failure{Code: code, Message: message}
	switch {
	case err == nil, code == "DryRunOperation":
		return nil
	case !awsapi.Refused(err):
		return awsapi.Wrap(err)
	case awsapi.Denied(err):
		return fault(action+"AuthCheckFailed", "the controller's role may not call ec2:%s for this class (%s); "+
			"mend its policy, or set DISABLE_DRY_RUN if only dry runs are refused", action, explain(failure))
	case failure.Class() == awsapi.StaleProfile:
		return w.unknownProfile(w.class.Status.InstanceProfile, failure)
	case failure.Class() == awsapi.StaleTemplate:
		return fmt.Errorf("%w: EC2 does not show the dry run's launch template yet", cloud.ErrRetry)
	case failure.Class() != awsapi.Configuration:
		return nil // capacity and quotas are no fault of the class
	}
	return fault(action+"Failed", "EC2 refuses a dry run of %s: %s", action, explain(failure))
}
