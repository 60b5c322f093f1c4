package awsv1

import "k8s.io/apimachinery/pkg/api/resource"

// BlockDeviceMapping is one disk of a node.
type BlockDeviceMapping struct {
	// DeviceName is the device, such as /dev/xvda.
	DeviceName *string `json:"deviceName,omitempty"`
	// EBS describes the volume.
	EBS *BlockDevice `json:"ebs,omitempty"`
	// RootVolume marks the disk that holds the kubelet's directory, and so the node's ephemeral storage.
	RootVolume bool `json:"rootVolume,omitempty"`
}

// BlockDevice is an EBS volume that is made at launch.
// +kubebuilder:validation:XValidation:rule="has(self.volumeSize) || has(self.snapshotID)",message="set volumeSize or snapshotID"
// +kubebuilder:validation:XValidation:rule="!has(self.volumeInitializationRate) || (has(self.snapshotID) && size(self.snapshotID) > 0)",message="volumeInitializationRate needs a snapshotID"
type BlockDevice struct {
	// VolumeSize is a whole number of Gi, G, Ti or T.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([1-9][0-9]{0,4}Gi?|([1-9]|[1-5][0-9]|6[0-4])Ti?)$`
	VolumeSize *resource.Quantity `json:"volumeSize,omitempty"`
	// VolumeType is the EBS volume type.
	// +kubebuilder:validation:Enum=standard;io1;io2;gp2;gp3;sc1;st1
	VolumeType *string `json:"volumeType,omitempty"`
	// IOPS is the provisioned operations a second.
	IOPS *int64 `json:"iops,omitempty"`
	// Throughput is the provisioned MiB a second of a gp3 volume.
	Throughput *int64 `json:"throughput,omitempty"`
	// Encrypted encrypts the volume.
	Encrypted *bool `json:"encrypted,omitempty"`
	// KMSKeyID is the key to encrypt with.
	KMSKeyID *string `json:"kmsKeyID,omitempty"`
	// SnapshotID is the snapshot to start from.
	SnapshotID *string `json:"snapshotID,omitempty"`
	// DeleteOnTermination deletes the volume with the instance.
	DeleteOnTermination *bool `json:"deleteOnTermination,omitempty"`
	// VolumeInitializationRate is the MiB a second at which the snapshot is read.
	// +kubebuilder:validation:Minimum=100
	// +kubebuilder:validation:Maximum=300
	VolumeInitializationRate *int32 `json:"volumeInitializationRate,omitempty"`
}

// MetadataOptions configure the instance metadata service.
type MetadataOptions struct {
	// HTTPEndpoint turns the service on or off.
	// +kubebuilder:default=enabled
	// +kubebuilder:validation:Enum=enabled;disabled
	HTTPEndpoint *string `json:"httpEndpoint,omitempty"`
	// HTTPProtocolIPv6 turns its IPv6 address on or off.
	// +kubebuilder:default=disabled
	// +kubebuilder:validation:Enum=enabled;disabled
	HTTPProtocolIPv6 *string `json:"httpProtocolIPv6,omitempty"`
	// HTTPPutResponseHopLimit of 1 keeps the service from pods that are not on the host's network.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	HTTPPutResponseHopLimit *int64 `json:"httpPutResponseHopLimit,omitempty"`
	// HTTPTokens says whether requests need a session token (IMDSv2).
	// +kubebuilder:default=required
	// +kubebuilder:validation:Enum=required;optional
	HTTPTokens *string `json:"httpTokens,omitempty"`
}

// NetworkInterface is an interface that is attached at launch.
type NetworkInterface struct {
	// NetworkCardIndex is the card that the interface is on.
	// +kubebuilder:validation:Minimum=0
	NetworkCardIndex int32 `json:"networkCardIndex"`
	// DeviceIndex is its position on the card.
	// +kubebuilder:validation:Minimum=0
	DeviceIndex int32 `json:"deviceIndex"`
	// InterfaceType is interface for one with addresses, or efa-only.
	// +kubebuilder:validation:Enum=interface;efa-only
	InterfaceType string `json:"interfaceType"`
}

// ConnectionTracking holds idle timeouts, in seconds.
// +kubebuilder:validation:MinProperties=1
type ConnectionTracking struct {
	// TCPEstablishedTimeout is for established TCP connections.
	// +kubebuilder:validation:Minimum=60
	// +kubebuilder:validation:Maximum=432000
	TCPEstablishedTimeout *int32 `json:"tcpEstablishedTimeout,omitempty"`
	// UDPStreamTimeout is for UDP flows that have seen more than one exchange.
	// +kubebuilder:validation:Minimum=60
	// +kubebuilder:validation:Maximum=180
	UDPStreamTimeout *int32 `json:"udpStreamTimeout,omitempty"`
	// UDPTimeout is for other UDP flows.
	// +kubebuilder:validation:Minimum=30
	// +kubebuilder:validation:Maximum=60
	UDPTimeout *int32 `json:"udpTimeout,omitempty"`
}

// CPUOptions configure the processor.
type CPUOptions struct {
	// NestedVirtualization lets the node run virtual machines.
	// +kubebuilder:validation:Enum=enabled;disabled
	NestedVirtualization *string `json:"nestedVirtualization,omitempty"`
}
