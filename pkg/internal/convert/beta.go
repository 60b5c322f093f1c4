package convert

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/validation"
	"github.com/berth-autoscaler/berth/pkg/internal/document"
)

type betaPoolSpec struct {
	Template struct {
		Metadata v1.TemplateMetadata `json:"metadata"`
		Spec     struct {
			NodeClassRef  oldReference     `json:"nodeClassRef"`
			Requirements  []v1.Requirement `json:"requirements"`
			Taints        []corev1.Taint   `json:"taints"`
			StartupTaints []corev1.Taint   `json:"startupTaints"`
			Kubelet       oldKubelet       `json:"kubelet"`
			Resources     document.Ignored `json:"resources"`
		} `json:"spec"`
	} `json:"template"`
	Disruption struct {
		v1.Disruption `json:",inline"`
		ExpireAfter   v1.Duration `json:"expireAfter"`
	} `json:"disruption"`
	Limits corev1.ResourceList `json:"limits"`
	Weight *int32              `json:"weight"`
}

func (c *Converter) addBetaPool(doc *document.Document) error {
	var old object[betaPoolSpec]
	if err := doc.DecodeStrict(&old); err != nil {
		return err
	}
	spec, disruption := &old.Spec.Template.Spec, old.Spec.Disruption.Disruption
	if disruption.ConsolidationPolicy == "" || disruption.ConsolidationPolicy == "WhenUnderutilized" {
		disruption.ConsolidationPolicy = v1.ConsolidationPolicyWhenEmptyOrUnderutilized
	}
	disruption.ConsolidateAfter = cmp.Or(disruption.ConsolidateAfter, "0s")
	ref := classRef(spec.NodeClassRef.Name)
	group, _, _ := strings.Cut(spec.NodeClassRef.APIVersion, "/")
	ref.Group, ref.Kind = cmp.Or(group, ref.Group), cmp.Or(spec.NodeClassRef.Kind, ref.Kind)
	if doc.Has("spec", "template", "spec", "resources") {
		doc.Warnf("spec.template.spec.resources", "template.spec.resources is dropped: the pods decide a node's size")
	}
	p := &pool{doc: doc, kubelet: spec.Kubelet.convert(doc), NodePool: &v1.NodePool{
		ObjectMeta: keptMetadata(old.Metadata),
		Spec: v1.NodePoolSpec{
			Template: v1.NodeClaimTemplate{Metadata: old.Spec.Template.Metadata, Spec: v1.NodeClaimTemplateSpec{
				NodeClassRef: ref, Requirements: spec.Requirements, Taints: spec.Taints, StartupTaints: spec.StartupTaints,
				ExpireAfter: cmp.Or(old.Spec.Disruption.ExpireAfter, "720h"),
			}},
			Disruption: disruption, Limits: old.Spec.Limits, Weight: old.Spec.Weight,
		},
	}}
	warnOfExpiry(p)
	return c.addPool(p)
}

func (c *Converter) addBetaClass(doc *document.Document) error {
	var old object[awsv1.EC2NodeClassSpec]
	if err := doc.DecodeStrict(&old); err != nil {
		return err
	}
	class := newClass(old.Metadata)
	class.Spec = old.Spec
	c.addClass(class)
	return finishClass(doc, class)
}

// finishClass makes the changes that both old versions need.
func finishClass(doc *document.Document, class *awsv1.EC2NodeClass) error {
	spec := &class.Spec
	convertImage(doc, spec)
	spec.MetadataOptions = cmp.Or(spec.MetadataOptions, &awsv1.MetadataOptions{})
	spec.MetadataOptions.HTTPPutResponseHopLimit = cmp.Or(spec.MetadataOptions.HTTPPutResponseHopLimit, ptr.To[int64](2))
	for _, key := range slices.Sorted(maps.Keys(spec.Tags)) {
		if validation.ReservedTag(key) {
			doc.Warnf("spec.tags", "tag %q is dropped: the controller sets it", key)
			delete(spec.Tags, key)
		}
	}
	if errs := validation.NodeClassSizing(class); len(errs) > 0 {
		return doc.Errorf("", "as a v1 EC2NodeClass: %v", errs.ToAggregate())
	}
	if errs := validation.NodeClassLaunch(class); len(errs) > 0 {
		doc.Warnf("", "complete the class before you apply it: %v", errs.ToAggregate())
	}
	return nil
}

func convertImage(doc *document.Document, spec *awsv1.EC2NodeClassSpec) {
	family := ptr.Deref(spec.AMIFamily, awsv1.AMIFamilyAL2)
	spec.AMIFamily = &family
	switch {
	case family == "Ubuntu":
		family = awsv1.AMIFamilyAL2
		doc.Warnf("spec.amiFamily", "amiFamily Ubuntu becomes AL2, whose user data Ubuntu's images accept; amiSelectorTerms must choose the image")
		if len(spec.BlockDeviceMappings) == 0 { // AL2's default disk has another device name
			spec.BlockDeviceMappings = []awsv1.BlockDeviceMapping{{DeviceName: ptr.To("/dev/sda1"), RootVolume: true, EBS: &awsv1.BlockDevice{
				VolumeSize: ptr.To(resource.MustParse("20Gi")), VolumeType: ptr.To("gp3"), Encrypted: ptr.To(true),
			}}}
		}
	case family == awsv1.AMIFamilyCustom:
		doc.Warnf("spec.amiFamily", "with amiFamily Custom, userData must now register the node with the taint %s:NoExecute", v1.TaintUnregistered)
	case len(spec.AMISelectorTerms) == 0:
		spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: strings.ToLower(family) + "@latest"}}
		if family == awsv1.AMIFamilyAL2 {
			doc.Warnf("spec.amiFamily", "there are no AL2 images for EKS 1.33 or later; al2023@latest succeeds them")
		}
	}
}
