package awsv1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EC2NodeClassStatus is what a class's selectors found.
type EC2NodeClassStatus struct {
	// Subnets are the subnets found, those with most free addresses first.
	Subnets []Subnet `json:"subnets,omitempty"`
	// SecurityGroups are the security groups found.
	SecurityGroups []SecurityGroup `json:"securityGroups,omitempty"`
	// AMIs are the images found. An instance type takes the first whose requirements it meets.
	AMIs []AMI `json:"amis,omitempty"`
	// CapacityReservations are the reservations found.
	CapacityReservations []CapacityReservation `json:"capacityReservations,omitempty"`
	// InstanceProfile is the profile that new nodes get.
	InstanceProfile string `json:"instanceProfile,omitempty"`
	// Conditions say whether the class can launch nodes.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Subnet is a subnet that a class selects.
type Subnet struct {
	ID     string `json:"id"`
	Zone   string `json:"zone"`
	ZoneID string `json:"zoneID,omitempty"`
}

// SecurityGroup is a security group that a class selects.
type SecurityGroup struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// AMI is an image that a class selects, and the instance types that it suits.
type AMI struct {
	ID           string                           `json:"id"`
	Name         string                           `json:"name,omitempty"`
	Deprecated   bool                             `json:"deprecated,omitempty"`
	Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
}

// CapacityReservation is a reservation that a class selects.
type CapacityReservation struct {
	ID               string `json:"id"`
	AvailabilityZone string `json:"availabilityZone"`
	InstanceType     string `json:"instanceType"`
	// +kubebuilder:validation:Enum=open;targeted
	InstanceMatchCriteria string       `json:"instanceMatchCriteria"`
	OwnerID               string       `json:"ownerID"`
	EndTime               *metav1.Time `json:"endTime,omitempty"`
	Interruptible         bool         `json:"interruptible,omitempty"`
	// +kubebuilder:default=default
	// +kubebuilder:validation:Enum=default;capacity-block
	ReservationType string `json:"reservationType,omitempty"`
	// +kubebuilder:default=active
	// +kubebuilder:validation:Enum=active;expiring
	State string `json:"state,omitempty"`
}

// StatusConditions returns the conditions, for reading or changing.
func (in *EC2NodeClass) StatusConditions() *[]metav1.Condition { return &in.Status.Conditions }
