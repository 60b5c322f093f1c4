package v1

import corev1 "k8s.io/api/core/v1"

// Labels of NodeClaims and Nodes.
const (
	LabelNodePool        = Group + "/nodepool"
	LabelCapacityType    = Group + "/capacity-type"
	LabelRegistered      = Group + "/registered"
	LabelInitialized     = Group + "/initialized"
	LabelDoNotSyncTaints = Group + "/do-not-sync-taints"
)

// Values of LabelCapacityType.
const (
	CapacityTypeOnDemand = "on-demand"
	CapacityTypeSpot     = "spot"
	CapacityTypeReserved = "reserved"
)

// Annotations.
const (
	AnnotationDoNotDisrupt           = Group + "/do-not-disrupt"
	AnnotationNodePoolHash           = Group + "/nodepool-hash"
	AnnotationNodePoolHashVersion    = Group + "/nodepool-hash-version"
	AnnotationTerminationTimestamp   = Group + "/nodeclaim-termination-timestamp"
	AnnotationMinValuesRelaxed       = Group + "/nodeclaim-min-values-relaxed"
	AnnotationPriceOverlayApplied    = Group + "/price-overlay-applied"
	AnnotationCapacityOverlayApplied = Group + "/capacity-overlay-applied"
)

// Taint keys. An unregistered node has the first with effect NoExecute; a node that is to go has the second with
// effect NoSchedule.
const (
	TaintUnregistered = Group + "/unregistered"
	TaintDisrupted    = Group + "/disrupted"
)

// TerminationFinalizer keeps a NodeClaim and its Node until the instance is gone.
const TerminationFinalizer = Group + "/termination"

// ResourceNodes counts nodes in a pool's limits and status.
const ResourceNodes corev1.ResourceName = "nodes"

// ConditionReady sums up an object's other conditions.
const ConditionReady = "Ready"

// Condition types of a NodePool.
const (
	ConditionValidationSucceeded     = "ValidationSucceeded"
	ConditionNodeClassReady          = "NodeClassReady"
	ConditionNodeRegistrationHealthy = "NodeRegistrationHealthy"
)

// Condition types of a NodeClaim.
const (
	ConditionLaunched             = "Launched"
	ConditionRegistered           = "Registered"
	ConditionInitialized          = "Initialized"
	ConditionDrifted              = "Drifted"
	ConditionConsolidatable       = "Consolidatable"
	ConditionDisruptionReason     = "DisruptionReason"
	ConditionDrained              = "Drained"
	ConditionVolumesDetached      = "VolumesDetached"
	ConditionInstanceTerminating  = "InstanceTerminating"
	ConditionConsistentStateFound = "ConsistentStateFound"
)
