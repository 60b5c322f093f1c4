package awsv1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EC2NodeClass holds the AWS settings of nodes: image, network, identity, disks and kubelet.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=ec2nodeclasses,scope=Cluster,categories=karpenter,shortName={ec2nc,ec2ncs}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type==\"Ready\")].status"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:printcolumn:name="Role",type=string,JSONPath=".spec.role",priority=1
type EC2NodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   EC2NodeClassSpec   `json:"spec"`
	Status EC2NodeClassStatus `json:"status,omitempty"`
}

// EC2NodeClassList is a list of EC2NodeClasses.
// +kubebuilder:object:root=true
type EC2NodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EC2NodeClass `json:"items"`
}

// EC2NodeClassSpec is what the user asks of a class.
// +kubebuilder:validation:XValidation:rule="has(self.role) != has(self.instanceProfile)",message="set exactly one of role and instanceProfile"
// +kubebuilder:validation:XValidation:rule="has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",message="amiFamily is required unless amiSelectorTerms has an alias"
// +kubebuilder:validation:XValidation:rule="!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.split('@')[0] == self.amiFamily.lowerAscii())",message="amiFamily must be the alias's family or Custom"
type EC2NodeClassSpec struct {
	// SubnetSelectorTerms choose subnets. A subnet is chosen if any term matches it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="!self.all(t, has(t.id) && has(t.tags))",message="id cannot be combined with tags"
	SubnetSelectorTerms []SubnetSelectorTerm `json:"subnetSelectorTerms"`
	// SecurityGroupSelectorTerms choose security groups. All that match are attached.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="!self.all(t, has(t.id) && (has(t.name) || has(t.tags))) && !self.all(t, has(t.name) && has(t.tags))",message="id and name cannot be combined with other fields"
	SecurityGroupSelectorTerms []SecurityGroupSelectorTerm `json:"securityGroupSelectorTerms"`
	// AMISelectorTerms choose images. Each instance type gets the newest that suits it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 1 || !self.exists(t, has(t.alias))",message="an alias must be the only term"
	AMISelectorTerms []AMISelectorTerm `json:"amiSelectorTerms"`
	// CapacityReservationSelectorTerms choose the capacity reservations that nodes may launch into.
	// +kubebuilder:validation:MaxItems=30
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags) || has(t.ownerID) || has(t.instanceMatchCriteria)))",message="id cannot be combined with other fields"
	CapacityReservationSelectorTerms []CapacityReservationSelectorTerm `json:"capacityReservationSelectorTerms,omitempty"`
	// PlacementGroupSelector chooses the placement group that nodes launch into.
	PlacementGroupSelector *PlacementGroupSelector `json:"placementGroupSelector,omitempty"`
	// AMIFamily decides the format of user data and the default disks. An alias implies it.
	// +kubebuilder:validation:Enum=AL2;AL2023;Bottlerocket;Custom;Windows2019;Windows2022;Windows2025
	AMIFamily *string `json:"amiFamily,omitempty"`
	// Role is the nodes' IAM role, for which berth keeps an instance profile.
	// +kubebuilder:validation:MinLength=1
	Role string `json:"role,omitempty"`
	// InstanceProfile is an existing instance profile to use instead of Role.
	// +kubebuilder:validation:MinLength=1
	InstanceProfile *string `json:"instanceProfile,omitempty"`
	// UserData is merged with what berth generates. With family Custom it is sent as written.
	UserData *string `json:"userData,omitempty"`
	// Tags are put on instances, volumes, interfaces and launch templates.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k != '' && !k.startsWith('kubernetes.io/cluster'))",message="a tag key may not be empty or start with kubernetes.io/cluster"
	// +kubebuilder:validation:XValidation:rule="!['eks:eks-cluster-name', 'karpenter.sh/nodepool', 'karpenter.sh/nodeclaim', 'karpenter.k8s.aws/ec2nodeclass'].exists(k, k in self)",message="the tags eks:eks-cluster-name, karpenter.sh/nodepool, karpenter.sh/nodeclaim and karpenter.k8s.aws/ec2nodeclass are set by the controller"
	Tags map[string]string `json:"tags,omitempty"`
	// Kubelet holds the kubelet's settings, which also decide how much of a node pods can use.
	Kubelet *KubeletConfiguration `json:"kubelet,omitempty"`
	// BlockDeviceMappings replace the family's default disks.
	// +kubebuilder:validation:MaxItems=50
	// +kubebuilder:validation:XValidation:rule="size(self.filter(m, has(m.rootVolume) && m.rootVolume)) <= 1",message="at most one mapping may be the rootVolume"
	BlockDeviceMappings []BlockDeviceMapping `json:"blockDeviceMappings,omitempty"`
	// InstanceStorePolicy RAID0 makes local disks the node's ephemeral storage.
	// +kubebuilder:validation:Enum=RAID0
	InstanceStorePolicy *string `json:"instanceStorePolicy,omitempty"`
	// MetadataOptions configure the instance metadata service.
	// +kubebuilder:default={httpEndpoint: enabled, httpProtocolIPv6: disabled, httpPutResponseHopLimit: 1, httpTokens: required}
	MetadataOptions *MetadataOptions `json:"metadataOptions,omitempty"`
	// AssociatePublicIPAddress gives or denies nodes a public address. Unset, the subnet decides.
	AssociatePublicIPAddress *bool `json:"associatePublicIPAddress,omitempty"`
	// DetailedMonitoring turns on CloudWatch's one-minute metrics.
	DetailedMonitoring *bool `json:"detailedMonitoring,omitempty"`
	// NetworkInterfaces replace the default interface.
	// +kubebuilder:validation:MaxItems=150
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.exists(n, n.networkCardIndex == 0 && n.deviceIndex == 0 && n.interfaceType == 'interface')",message="card 0, device 0 must be of type interface"
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.networkCardIndex == b.networkCardIndex && a.deviceIndex == b.deviceIndex))",message="each pair of networkCardIndex and deviceIndex may appear once"
	// +kubebuilder:validation:XValidation:rule="self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b, a.networkCardIndex == b.networkCardIndex && b.interfaceType == 'efa-only'))",message="a card may have one efa-only interface"
	NetworkInterfaces []NetworkInterface `json:"networkInterfaces,omitempty"`
	// ConnectionTracking sets the idle timeouts of the nodes' interfaces.
	ConnectionTracking *ConnectionTracking `json:"connectionTracking,omitempty"`
	// IPPrefixCount is how many address prefixes the primary interface gets at launch.
	// +kubebuilder:validation:Minimum=0
	IPPrefixCount *int32 `json:"ipPrefixCount,omitempty"`
	// CPUOptions configure the processor.
	CPUOptions *CPUOptions `json:"cpuOptions,omitempty"`
	// Context is passed to CreateFleet.
	Context *string `json:"context,omitempty"`
}

var familyByAlias = map[string]string{
	"al2": AMIFamilyAL2, "al2023": AMIFamilyAL2023, "bottlerocket": AMIFamilyBottlerocket,
	"windows2019": AMIFamilyWindows2019, "windows2022": AMIFamilyWindows2022, "windows2025": AMIFamilyWindows2025,
}

// Alias returns the family, spelt as in amiFamily, and the version of the class's AMI alias, if it has a valid one.
func (c *EC2NodeClass) Alias() (family, version string, ok bool) {
	for _, term := range c.Spec.AMISelectorTerms {
		if name, version, found := strings.Cut(term.Alias, "@"); found && familyByAlias[name] != "" {
			return familyByAlias[name], version, true
		}
	}
	return "", "", false
}

// Family returns amiFamily, else the alias's family, else Custom.
func (c *EC2NodeClass) Family() string {
	if c.Spec.AMIFamily != nil {
		return *c.Spec.AMIFamily
	}
	if family, _, ok := c.Alias(); ok {
		return family
	}
	return AMIFamilyCustom
}
