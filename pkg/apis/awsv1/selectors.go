package awsv1

// SubnetSelectorTerm matches subnets.
// +kubebuilder:validation:XValidation:rule="has(self.id) || has(self.tags)",message="set id or tags"
type SubnetSelectorTerm struct {
	// Tags must all match. The value * matches any value.
	// +kubebuilder:validation:MaxProperties=20
	// +kubebuilder:validation:XValidation:rule="self.all(k, k != '' && self[k] != '')",message="tag keys and values may not be empty"
	Tags map[string]string `json:"tags,omitempty"`
	// ID is a subnet's ID.
	// +kubebuilder:validation:Pattern=`subnet-[0-9a-z]+`
	ID string `json:"id,omitempty"`
}

// SecurityGroupSelectorTerm matches security groups.
// +kubebuilder:validation:XValidation:rule="has(self.id) || has(self.name) || has(self.tags)",message="set id, name or tags"
type SecurityGroupSelectorTerm struct {
	// Tags must all match. The value * matches any value.
	// +kubebuilder:validation:MaxProperties=20
	// +kubebuilder:validation:XValidation:rule="self.all(k, k != '' && self[k] != '')",message="tag keys and values may not be empty"
	Tags map[string]string `json:"tags,omitempty"`
	// ID is a security group's ID.
	// +kubebuilder:validation:Pattern=`sg-[0-9a-z]+`
	ID string `json:"id,omitempty"`
	// Name is a security group's name, which is not its Name tag.
	Name string `json:"name,omitempty"`
}

// AMISelectorTerm matches images.
// +kubebuilder:validation:XValidation:rule="has(self.alias) || has(self.id) || has(self.name) || has(self.tags) || has(self.ssmParameter)",message="set alias, id, name, tags or ssmParameter"
// +kubebuilder:validation:XValidation:rule="!has(self.id) || !(has(self.alias) || has(self.name) || has(self.owner) || has(self.tags))",message="id cannot be combined with other fields"
// +kubebuilder:validation:XValidation:rule="!has(self.alias) || !(has(self.name) || has(self.owner) || has(self.tags))",message="alias cannot be combined with other fields"
type AMISelectorTerm struct {
	// Alias is family@version of an EKS-optimized image, such as al2023@latest or bottlerocket@v1.20.4.
	// +kubebuilder:validation:MaxLength=30
	// +kubebuilder:validation:Pattern=`^((al2|al2023|bottlerocket)@.+|windows(2019|2022|2025)@latest)$`
	Alias string `json:"alias,omitempty"`
	// Tags must all match. The value * matches any value.
	// +kubebuilder:validation:MaxProperties=20
	// +kubebuilder:validation:XValidation:rule="self.all(k, k != '' && self[k] != '')",message="tag keys and values may not be empty"
	Tags map[string]string `json:"tags,omitempty"`
	// ID is an image's ID.
	// +kubebuilder:validation:Pattern=`ami-[0-9a-z]+`
	ID string `json:"id,omitempty"`
	// Name is an image's name, with wildcards. Without an owner, the account's own and Amazon's are searched.
	Name string `json:"name,omitempty"`
	// Owner is an account ID, self, amazon or aws-marketplace.
	Owner string `json:"owner,omitempty"`
	// SSMParameter is the name or ARN of a parameter that holds an image's ID.
	SSMParameter string `json:"ssmParameter,omitempty"`
}

// CapacityReservationSelectorTerm matches capacity reservations.
// +kubebuilder:validation:XValidation:rule="has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)",message="set id, tags or instanceMatchCriteria"
type CapacityReservationSelectorTerm struct {
	// Tags must all match. The value * matches any value.
	// +kubebuilder:validation:MaxProperties=20
	// +kubebuilder:validation:XValidation:rule="self.all(k, k != '' && self[k] != '')",message="tag keys and values may not be empty"
	Tags map[string]string `json:"tags,omitempty"`
	// ID is a reservation's ID.
	// +kubebuilder:validation:Pattern=`^cr-[0-9a-z]+$`
	ID string `json:"id,omitempty"`
	// OwnerID is the account that owns the reservation.
	// +kubebuilder:validation:Pattern=`^[0-9]{12}$`
	OwnerID string `json:"ownerID,omitempty"`
	// InstanceMatchCriteria is how the reservation accepts launches.
	// +kubebuilder:validation:Enum=open;targeted
	InstanceMatchCriteria string `json:"instanceMatchCriteria,omitempty"`
}

// PlacementGroupSelector names a placement group.
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.id)",message="set exactly one of name and id"
type PlacementGroupSelector struct {
	// Name is the group's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name,omitempty"`
	// ID is the group's ID.
	// +kubebuilder:validation:Pattern=`^pg-[0-9a-z]+$`
	ID string `json:"id,omitempty"`
}
