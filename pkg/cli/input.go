package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/classcatalog"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/instancetype"
	"github.com/berth-autoscaler/berth/pkg/internal/aws/overlay"
	"github.com/berth-autoscaler/berth/pkg/internal/core/buffer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/validation"
	"github.com/berth-autoscaler/berth/pkg/internal/input/manifest"
	"github.com/berth-autoscaler/berth/pkg/internal/input/options"
	"github.com/berth-autoscaler/berth/pkg/internal/input/published"
	"github.com/berth-autoscaler/berth/pkg/internal/output/conditions"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// inputFlags say what to plan for, and by which settings. Every command that plans has them.
type inputFlags struct {
	files     []string
	catalog   string
	namespace string
	kube      *liveFlags
	options   *options.Options
}

func newInputFlags(cmd *cobra.Command) *inputFlags {
	f := &inputFlags{kube: newLiveFlags(cmd.Flags()), options: options.Default()}
	addFileFlag(cmd, &f.files)
	cmd.Flags().StringVar(&f.catalog,
		"catalog", "", "a catalog of instance types and prices to use instead of the controller's or the built-in one")
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "the namespace of objects that name none")
	lo.Must0(cmd.MarkFlagFilename("catalog", "json"))
	f.options.AddDecisionFlags(cmd.Flags())
	return f
}

func addFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVarP(files, "filename", "f", nil,
		"a YAML or JSON file, a folder of them, or - for standard input; may be repeated")
	lo.Must0(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}

// input is all that the solver needs, and what there is to say of it.
type input struct {
	snapshot.Input
	classes           []*awsv1.EC2NodeClass
	events            []*corev1.Event
	drifted           []plan.Kept
	unknown, warnings []string
	estimatedPrices   bool
	memory            disruption.Memory
}

// load reads the cluster if live is set, then applies the files to it. args are the rest of what -f *.yaml expands to.
func (f *inputFlags) load(cmd *cobra.Command, live bool, args []string) (*input, error) {
	f.files = append(f.files, args...)
	if err := f.options.ValidateDecisions(); err != nil {
		return nil, badInput(err)
	}
	cluster := &manifest.Cluster{Namespace: f.namespace}
	if live {
		if err := f.kube.read(cmd.Context(), cluster); err != nil {
			return nil, err
		}
		cluster.Namespace = cmp.Or(f.namespace, f.kube.namespace())
	}
	if err := cluster.ReadFiles(f.files, cmd.InOrStdin()); err != nil {
		return nil, badInput(err)
	}
	settled, err := cluster.Settle()
	if err != nil {
		return nil, badInput(err)
	}
	if err := f.options.Inherit(lo.FromPtr(cluster.Controller).Flags); err != nil {
		cluster.Warn("some of the controller's settings are not used: " + err.Error())
	}
	base, controllers, err := f.readCatalogs(cluster)
	if err = cmp.Or(err, f.options.ValidateDecisions()); err != nil {
		return nil, badInput(err)
	}
	in := &input{
		Input:   snapshot.Input{Objects: settled.Objects, Settings: f.options.Settings()},
		classes: settled.Classes, events: cluster.Events,
		unknown: settled.Unknown, drifted: settled.Drifted, estimatedPrices: base.EstimatedPrices,
		warnings: slices.Concat(f.options.Unserved(), cluster.Warnings()),
	}
	in.addBuffers(settled.Buffers)
	in.checkPools(settled.Classes)
	in.checkRegion(base)
	f.addClasses(in, settled, base, controllers)
	if cluster.Controller != nil {
		in.followController(cluster)
	}
	return in, nil
}

// readCatalogs returns the region's catalog and, if that is the controller's, all that the controller has.
func (f *inputFlags) readCatalogs(cluster *manifest.Cluster) (*catalog.Catalog, *published.Catalogs, error) {
	switch {
	case f.catalog != "":
		base, err := catalog.ReadFile(f.catalog)
		return base, &published.Catalogs{}, err
	case cluster.Controller == nil:
	case len(cluster.Controller.Catalogs) == 0:
		cluster.Warn("the controller has published no prices yet, so the built-in ones are used")
	default:
		all, err := published.DecodeCatalogs(cluster.Controller.Catalogs)
		if err != nil {
			return nil, nil, fmt.Errorf("the controller's prices cannot be read, so pass --catalog: %w", err)
		}
		for _, name := range all.Incomplete {
			cluster.Warn("EC2NodeClass " + name + " is planned without its reservations and placement group, " +
				"which the controller had no room to publish")
		}
		return all.Region.Catalog, all, nil
	}
	return instancetype.Embedded(), &published.Catalogs{}, nil
}

func (in *input) warnf(format string, args ...any) {
	in.warnings = append(in.warnings, fmt.Sprintf(format, args...))
}

func (in *input) addBuffers(buffers []*buffer.Buffer) {
	if !in.Settings.Buffers && len(buffers) > 0 {
		in.warnf("CapacityBuffers get no room without --feature-gates CapacityBuffer=true")
		return
	}
	for _, b := range buffers {
		if b.Problem != "" {
			in.warnf("CapacityBuffer %s gets no room: %s", b.Name, b.Problem)
		}
	}
	in.Virtual = append(in.Virtual, buffer.VirtualPods(buffers)...)
}

// checkPools only warns of a class that is absent or not ready, since the input may be the very thing that mends it.
func (in *input) checkPools(classes []*awsv1.EC2NodeClass) {
	in.PoolProblems = map[string]string{}
	byName := lo.KeyBy(classes, (*awsv1.EC2NodeClass).GetName)
	for _, pool := range in.NodePools {
		ref := pool.Spec.Template.Spec.NodeClassRef
		switch class, err := byName[ref.Name], validation.NodePool(pool); {
		case !awsv1.Manages(ref):
			in.warnf("NodePool %s is not berth's: its nodeClassRef is a %s of %s", pool.Name, ref.Kind, ref.Group)
		case err != nil:
			in.PoolProblems[pool.Name] = err.Error()
			in.warnf("NodePool %s launches nothing: %v", pool.Name, err)
		case class == nil && len(classes) > 0:
			in.warnf("NodePool %s is planned with a default class: EC2NodeClass %s is not in the input",
				pool.Name, ref.Name)
		case class != nil && conditions.IsFalse(class, v1.ConditionReady):
			in.warnf("NodePool %s is planned for, but cannot launch until EC2NodeClass %s is ready: %s",
				pool.Name, ref.Name, conditions.Get(class, v1.ConditionReady).Message)
		case class != nil && class.Spec.PlacementGroupSelector != nil && len(class.Status.Conditions) == 0:
			in.warnf("NodePool %s is planned as if its placement group took any zone and type: "+
				"only the status of EC2NodeClass %s tells a cluster group", pool.Name, ref.Name)
		}
	}
}

func (in *input) checkRegion(base *catalog.Catalog) {
	for _, node := range in.Nodes {
		if region := node.Labels[corev1.LabelTopologyRegion]; region != "" && region != base.Region {
			in.warnf("the cluster is in %s, but the catalog is of %s: save `berth catalog` to a file and pass it "+
				"with --catalog", region, base.Region)
			return
		}
	}
}

// addClasses gives each class its catalog. A pool whose class is not in the input gets that of a default class.
func (f *inputFlags) addClasses(in *input, settled *manifest.Settled, base *catalog.Catalog,
	controllers *published.Catalogs,
) {
	overlays := settled.Overlays
	if len(overlays) > 0 && !f.options.Gates.NodeOverlay {
		in.warnf("NodeOverlays are not applied without --feature-gates NodeOverlay=true")
		overlays = nil
	}
	problems := overlay.Check(base, overlays, in.NodePools...)
	for _, name := range slices.Sorted(maps.Keys(problems)) {
		in.warnf("NodeOverlay %s is not applied: %s", name, problems[name].Message)
	}
	source := classcatalog.Source{Region: base, Sizing: f.options.Sizing()}
	source.Sizing.CNI = instancetype.ReadCNI(in.DaemonSets)
	indexes := map[*catalog.Catalog]*offerings.Index{}
	index := func(class *awsv1.EC2NodeClass) *offerings.Index {
		c := controllers.Correct(lo.FromPtr(class).Name, source.For(class), f.options.Gates.ReservedCapacity)
		if indexes[c] == nil {
			indexes[c] = offerings.NewIndex(classcatalog.WithVariants(c, overlays))
		}
		return indexes[c]
	}
	in.DefaultClass, in.Classes = &snapshot.Class{Offerings: index(nil)}, map[string]snapshot.Class{}
	for _, class := range settled.Classes {
		in.Classes[class.Name] = snapshot.Class{
			Offerings: index(class), Revision: manifest.ClassRevision(class),
			ExtraDiskBytes: instancetype.ExtraDiskBytes(class),
			Fittings:       instancetype.FittingsPrice(class, base.Region),
		}
	}
}
