// Package convert turns Karpenter's v1alpha5 and v1beta1 objects into v1 objects that behave the same. The defaults
// that old files relied on are written out, and whatever has no equivalent gets a warning.
package convert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/validation"
	"github.com/berth-autoscaler/berth/pkg/internal/document"
)

// Converter gathers old objects. They are converted together, because a pool's kubelet settings move to its class.
type Converter struct {
	pools   []*pool
	classes []*awsv1.EC2NodeClass
}

// pool is a converted pool with the parts that have yet to move to a class.
type pool struct {
	*v1.NodePool
	doc     *document.Document
	kubelet *awsv1.KubeletConfiguration
	inline  *awsv1.EC2NodeClass
}

// Add takes an object if it is of an old kind, and reports whether it was.
func (c *Converter) Add(doc *document.Document) (bool, error) {
	var add func(*document.Document) error
	switch doc.APIVersion + " " + doc.Kind {
	case "karpenter.sh/v1alpha5 Provisioner":
		add = c.addProvisioner
	case "karpenter.k8s.aws/v1alpha1 AWSNodeTemplate":
		add = c.addNodeTemplate
	case "karpenter.sh/v1beta1 NodePool":
		add = c.addBetaPool
	case "karpenter.k8s.aws/v1beta1 EC2NodeClass":
		add = c.addBetaClass
	case "karpenter.sh/v1alpha5 Machine", "karpenter.sh/v1beta1 NodeClaim":
		doc.Warnf("", "left out: it stands for a running instance, which cannot be converted")
		return true, nil
	default:
		err := nearlyOld(doc)
		return err != nil, err
	}
	if doc.Name == "" {
		return true, doc.Errorf("metadata", "metadata.name is missing")
	}
	return true, add(doc)
}

// nearlyOld refuses an object that has only the kind, or only the version, of an old one.
func nearlyOld(doc *document.Document) error {
	for _, old := range [][2]string{{"karpenter.sh/v1alpha5", "Provisioner"}, {"karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate"}} {
		switch version, kind := old[0], old[1]; {
		case doc.APIVersion == version:
			return doc.Errorf("kind", "unknown kind; of %s, berth reads %s", version, kind)
		case doc.Kind == kind && strings.Contains(doc.APIVersion, "karpenter"):
			return doc.Errorf("apiVersion", "berth reads this kind as %s, not %s", version, doc.APIVersion)
		case doc.Kind == kind:
			doc.Warnf("apiVersion", "not converted: it is not of %s", version)
		}
	}
	if strings.HasPrefix(doc.APIVersion, "karpenter.") && strings.HasSuffix(doc.APIVersion, "/v1beta1") {
		return doc.Errorf("kind", "unknown kind of %s", doc.APIVersion)
	}
	return nil
}

func (c *Converter) addPool(p *pool) error {
	p.TypeMeta = metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: "NodePool"}
	renameInPool(p)
	if errs := validation.NodePoolSchema(p.NodePool); len(errs) > 0 {
		return p.doc.Errorf("", "as a v1 NodePool: %v", errs.ToAggregate())
	}
	c.pools = append(slices.DeleteFunc(c.pools, func(other *pool) bool { return other.Name == p.Name }), p)
	return nil
}

func (c *Converter) addClass(class *awsv1.EC2NodeClass) {
	c.classes = append(slices.DeleteFunc(c.classes, named(class.Name)), class)
}

func named(name string) func(*awsv1.EC2NodeClass) bool {
	return func(class *awsv1.EC2NodeClass) bool { return class.Name == name }
}

// Result is the v1 objects.
type Result struct {
	Pools   []*v1.NodePool
	Classes []*awsv1.EC2NodeClass
	// Partial classes hold only the kubelet settings of pools whose class was not given. They can size a plan, but
	// must not be applied. Unless Finish is asked for them, there are none.
	Partial []*awsv1.EC2NodeClass
}

// Finish gives each pool a class with its kubelet settings, copying a class where its pools differ. Current are the
// v1 classes that pools may refer to; they are not changed. It may be called once.
func (c *Converter) Finish(current []*awsv1.EC2NodeClass, partial bool) Result {
	f := &finisher{Result: Result{Classes: c.classes}, current: current, partial: partial, copies: map[string][]*awsv1.EC2NodeClass{}}
	f.pools = c.pools
	for _, p := range c.pools {
		f.Pools = append(f.Pools, p.NodePool)
		if p.inline != nil {
			p.inline.Name, p.inline.Spec.Kubelet = f.freeName(p.Name), p.kubelet
			p.Spec.Template.Spec.NodeClassRef.Name = p.inline.Name
			f.Classes = append(f.Classes, p.inline)
		} else if p.kubelet != nil {
			f.moveKubelet(p)
		}
	}
	return f.Result
}

type finisher struct {
	Result
	pools   []*pool
	current []*awsv1.EC2NodeClass
	partial bool
	// copies are the classes that have been given kubelet settings, by the name that pools knew them by.
	copies map[string][]*awsv1.EC2NodeClass
}

func (f *finisher) moveKubelet(p *pool) {
	ref := &p.Spec.Template.Spec.NodeClassRef
	for _, class := range f.copies[ref.Name] {
		if equality.Semantic.DeepEqual(class.Spec.Kubelet, p.kubelet) {
			ref.Name = class.Name
			return
		}
	}
	class := f.classFor(p, ref.Name)
	if class == nil {
		p.doc.Warnf("", "its kubelet settings are left out: they now belong in class %q, so convert the two together", ref.Name)
		return
	}
	class.Spec.Kubelet = p.kubelet
	f.copies[ref.Name] = append(f.copies[ref.Name], class)
	ref.Name = class.Name
}

// classFor returns a class like the named one that no pool with other kubelet settings uses, or nil.
func (f *finisher) classFor(p *pool, name string) *awsv1.EC2NodeClass {
	known := slices.Concat(f.Classes, f.current)
	i := slices.IndexFunc(known, named(name))
	shared := len(f.copies[name]) > 0 || slices.ContainsFunc(f.pools, func(other *pool) bool {
		return other.inline == nil && other.kubelet == nil && other.Spec.Template.Spec.NodeClassRef.Name == name
	})
	if i >= 0 && i < len(f.Classes) && !shared {
		return known[i]
	}
	class := newClass(metav1.ObjectMeta{Name: f.freeName(name + "-" + p.Name)})
	switch {
	case i >= 0:
		class.Labels, class.Spec = known[i].Labels, *known[i].Spec.DeepCopy()
		f.Classes = append(f.Classes, class)
		p.doc.Warnf("", "its kubelet settings need a class of their own: %q is a copy of %q", class.Name, name)
	case f.partial:
		f.Partial = append(f.Partial, class)
	default:
		return nil
	}
	return class
}

// freeName also avoids the names that pools refer to, since such a class may exist outside the input.
func (f *finisher) freeName(wanted string) string {
	name := wanted
	referred := func(p *pool) bool { return p.inline == nil && p.Spec.Template.Spec.NodeClassRef.Name == name }
	for n := 2; slices.ContainsFunc(slices.Concat(f.Classes, f.Partial, f.current), named(name)) || slices.ContainsFunc(f.pools, referred); n++ {
		name = fmt.Sprintf("%s-%d", wanted, n)
	}
	return name
}

func newClass(old metav1.ObjectMeta) *awsv1.EC2NodeClass {
	return &awsv1.EC2NodeClass{TypeMeta: metav1.TypeMeta{APIVersion: awsv1.GroupVersion.String(), Kind: awsv1.Kind}, ObjectMeta: keptMetadata(old)}
}

func classRef(name string) v1.NodeClassReference {
	return v1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.Kind, Name: name}
}

// oldKubelet is the kubelet block of both old versions.
type oldKubelet struct {
	awsv1.KubeletConfiguration `json:",inline"`
	// These were resource lists, in which a number needs no quotes.
	SystemReserved   corev1.ResourceList `json:"systemReserved"`
	KubeReserved     corev1.ResourceList `json:"kubeReserved"`
	ContainerRuntime string              `json:"containerRuntime"`
}

func (k *oldKubelet) convert(doc *document.Document) *awsv1.KubeletConfiguration {
	if k.ContainerRuntime != "" && k.ContainerRuntime != "containerd" {
		doc.Warnf("spec.kubeletConfiguration.containerRuntime", "containerRuntime %q is dropped: nodes run containerd", k.ContainerRuntime)
	}
	kubelet := k.KubeletConfiguration
	asText := func(name corev1.ResourceName, amount resource.Quantity) (string, string) {
		return string(name), amount.String()
	}
	kubelet.SystemReserved, kubelet.KubeReserved = lo.MapEntries(k.SystemReserved, asText), lo.MapEntries(k.KubeReserved, asText)
	if equality.Semantic.DeepEqual(kubelet, awsv1.KubeletConfiguration{}) {
		return nil
	}
	return &kubelet
}
