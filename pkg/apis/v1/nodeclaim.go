package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeClaim asks for one node, and follows it from launch to termination.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=nodeclaims,scope=Cluster,categories=karpenter
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=".metadata.labels.node\\.kubernetes\\.io/instance-type"
// +kubebuilder:printcolumn:name="Capacity",type=string,JSONPath=".metadata.labels.karpenter\\.sh/capacity-type"
// +kubebuilder:printcolumn:name="Zone",type=string,JSONPath=".metadata.labels.topology\\.kubernetes\\.io/zone"
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=".status.nodeName"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type==\"Ready\")].status"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:printcolumn:name="ImageID",type=string,JSONPath=".status.imageID",priority=1
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=".status.providerID",priority=1
// +kubebuilder:printcolumn:name="NodePool",type=string,JSONPath=".metadata.labels.karpenter\\.sh/nodepool",priority=1
// +kubebuilder:printcolumn:name="NodeClass",type=string,JSONPath=".spec.nodeClassRef.name",priority=1
// +kubebuilder:printcolumn:name="Drifted",type=string,JSONPath=".status.conditions[?(@.type==\"Drifted\")].status",priority=1
type NodeClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec is immutable"
	Spec   NodeClaimSpec   `json:"spec"`
	Status NodeClaimStatus `json:"status,omitempty"`
}

// NodeClaimList is a list of NodeClaims.
// +kubebuilder:object:root=true
type NodeClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodeClaim `json:"items"`
}

// NodeClaimSpec is what the node must be.
type NodeClaimSpec struct {
	// NodeClassRef names the cloud's settings for the node.
	NodeClassRef NodeClassReference `json:"nodeClassRef"`
	// Requirements must all hold for the node.
	// +kubebuilder:validation:MaxItems=100
	Requirements []Requirement `json:"requirements"`
	// Resources is what the node must have room for.
	// +optional
	Resources ResourceRequirements `json:"resources,omitzero"`
	// Taints are put on the node.
	// +kubebuilder:validation:XValidation:rule="self.all(t, t.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute'])",message="effect must be NoSchedule, PreferNoSchedule or NoExecute"
	Taints []corev1.Taint `json:"taints,omitempty"`
	// StartupTaints are put on the node for something else to remove.
	// +kubebuilder:validation:XValidation:rule="self.all(t, t.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute'])",message="effect must be NoSchedule, PreferNoSchedule or NoExecute"
	StartupTaints []corev1.Taint `json:"startupTaints,omitempty"`
	// ExpireAfter is the age at which the node is drained and deleted, or Never.
	// +kubebuilder:default="720h"
	// +kubebuilder:validation:Pattern=`^(([0-9]+[smh])+|Never)$`
	ExpireAfter Duration `json:"expireAfter,omitempty"`
	// TerminationGracePeriod is the longest that a drain may take.
	// +kubebuilder:validation:Pattern=`^([0-9]+[smh])+$`
	TerminationGracePeriod Duration `json:"terminationGracePeriod,omitempty"`
}

// ResourceRequirements is what a node must have room for.
type ResourceRequirements struct {
	// Requests sums the pods planned for the node and its DaemonSets.
	Requests corev1.ResourceList `json:"requests,omitempty"`
}

// NodeClassReference names a node class.
type NodeClassReference struct {
	// Group is the API group of the class. berth ignores a version after it, but Karpenter refuses one.
	// +kubebuilder:validation:Pattern=`^[^/]+(/v[0-9a-z]+)?$`
	Group string `json:"group"`
	// Kind is the kind of the class.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// Name is the name of the class.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// NodeClaimStatus is what is known of the node.
type NodeClaimStatus struct {
	// ProviderID identifies the instance, as the Node's spec.providerID does.
	ProviderID string `json:"providerID,omitempty"`
	// ImageID is the image that the instance started from.
	ImageID string `json:"imageID,omitempty"`
	// NodeName is the name of the Node, once it has registered.
	NodeName string `json:"nodeName,omitempty"`
	// Capacity is the estimated capacity of the node.
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// Allocatable is the estimated part of the capacity that pods can use.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// LastPodEventTime is when a pod last came to or left the node.
	// +optional
	LastPodEventTime metav1.Time `json:"lastPodEventTime,omitzero"`
	// Conditions follow the node through its life.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// StatusConditions returns the conditions, for reading or changing.
func (in *NodeClaim) StatusConditions() *[]metav1.Condition { return &in.Status.Conditions }
