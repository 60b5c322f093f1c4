package provisioningv1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The provisioning classes that berth serves.
const (
	ClassBestEffortAtomicScaleUp = "best-effort-atomic-scale-up." + Group
	ClassCheckCapacity           = "check-capacity." + Group
)

// Condition types.
const (
	ConditionAccepted        = "Accepted"
	ConditionProvisioned     = "Provisioned"
	ConditionFailed          = "Failed"
	ConditionBookingExpired  = "BookingExpired"
	ConditionCapacityRevoked = "CapacityRevoked"
)

// Annotations of the pods that use a request's capacity, in both spellings.
const (
	AnnotationConsume         = Group + "/consume-provisioning-request"
	AnnotationClassName       = Group + "/provisioning-class-name"
	AnnotationConsumeLegacy   = "cluster-autoscaler.kubernetes.io/consume-provisioning-request"
	AnnotationClassNameLegacy = "cluster-autoscaler.kubernetes.io/provisioning-class-name"
)

// Keys of a request's parameters.
const (
	ParameterValidUntilSeconds = "ValidUntilSeconds"
	ParameterNoRetry           = "noRetry"
	ParameterProcessorInstance = "processorInstance"
)

// ProvisioningRequest asks for room for a group of pods, all or none.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=provisioningrequests,shortName={provreq,provreqs}
// +kubebuilder:subresource:status
// +kubebuilder:metadata:annotations="api-approved.kubernetes.io=unapproved, a stand-in for test clusters"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type ProvisioningRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec is immutable"
	Spec   ProvisioningRequestSpec   `json:"spec"`
	Status ProvisioningRequestStatus `json:"status,omitempty"`
}

// ProvisioningRequestList is a list of ProvisioningRequests.
// +kubebuilder:object:root=true
type ProvisioningRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ProvisioningRequest `json:"items"`
}

// ProvisioningRequestSpec is the pods that need room.
type ProvisioningRequestSpec struct {
	// ProvisioningClassName says how the room is to be found.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	ProvisioningClassName string `json:"provisioningClassName"`
	// PodSets are the pods, in groups of like ones.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	PodSets []PodSet `json:"podSets"`
	// Parameters are options of the class.
	// +kubebuilder:validation:MaxProperties=100
	Parameters map[string]string `json:"parameters,omitempty"`
}

// PodSet is a number of like pods.
type PodSet struct {
	// PodTemplateRef names a PodTemplate in the request's namespace.
	PodTemplateRef Reference `json:"podTemplateRef"`
	// Count is how many pods there are.
	// +kubebuilder:validation:Minimum=1
	Count int32 `json:"count"`
}

// Reference names an object in the same namespace.
type Reference struct {
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// ProvisioningRequestStatus is how far the request has got.
type ProvisioningRequestStatus struct {
	// Conditions say whether the room was found.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ProvisioningClassDetails are facts about the room, for whoever made the request.
	// +kubebuilder:validation:MaxProperties=64
	ProvisioningClassDetails map[string]string `json:"provisioningClassDetails,omitempty"`
}

// StatusConditions returns the conditions, for reading or changing.
func (in *ProvisioningRequest) StatusConditions() *[]metav1.Condition { return &in.Status.Conditions }
