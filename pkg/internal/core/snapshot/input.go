// Package snapshot turns a cluster's objects into the immutable picture that every decision is made from.
// It reads only what it is given and changes none of it, so a live cluster and a manifest get the same answer.
package snapshot

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/commitment"
	"github.com/berth-autoscaler/berth/pkg/internal/core/device"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/workload"
)

// Objects are a cluster's objects, in any order, as the API server would have stored them.
type Objects struct {
	Pods       []*corev1.Pod
	Nodes      []*corev1.Node
	Namespaces []*corev1.Namespace
	// DaemonSets have templates to which the defaults of a pod's creation have been applied.
	DaemonSets []*appsv1.DaemonSet
	Budgets    []*policyv1.PodDisruptionBudget
	Owners     workload.Objects
	Devices    device.Objects

	PVCs              []*corev1.PersistentVolumeClaim
	Volumes           []*corev1.PersistentVolume
	StorageClasses    []*storagev1.StorageClass
	CSINodes          []*storagev1.CSINode
	CSIDrivers        []*storagev1.CSIDriver
	StorageCapacities []*storagev1.CSIStorageCapacity
	Attachments       []*storagev1.VolumeAttachment

	NodePools  []*v1.NodePool
	NodeClaims []*v1.NodeClaim
	Virtual    []VirtualPods
}

// VirtualPods stand for the room that an object such as a ProvisioningRequest asks for. They do not exist, so they are
// planned for but never steered or reported on.
type VirtualPods struct {
	// Kind and Name, which is "namespace/name", are the object's.
	Kind, Name string
	Pods       []*corev1.Pod
	// ExistingOnly forbids launching for the pods.
	ExistingOnly bool
	// Spare makes them the chunks of a buffer, which get room only after all other pods.
	Spare bool
	// Gang is nil if each pod may get room without the others.
	Gang *Gang
}

// Gang is shared by pods, real or virtual, that get room all together or not at all.
type Gang struct {
	// Kind and Name, which is "namespace/name", are those of the object that groups the pods.
	Kind, Name string
	// Booked means that the room was granted earlier: as much of it as still exists is kept.
	Booked bool
}

// Class is what an EC2NodeClass can launch.
type Class struct {
	Offerings *offerings.Index
	// Revision is the class's hash. Only nodes launched at this revision teach the sizes of future ones.
	Revision string
	// ExtraDiskBytes is the size of the EBS disks that a node gets beside those of its image.
	ExtraDiskBytes int64
	// Fittings is the hourly price of a node's disks and public address.
	Fittings float64
}

// PreferencePolicy says how much a pod's soft constraints may cost.
type PreferencePolicy string

// The preference policies. The zero value means Bounded.
const (
	Bounded  PreferencePolicy = "Bounded"
	Respect  PreferencePolicy = "Respect"
	Ignore   PreferencePolicy = "Ignore"
	WhenFree PreferencePolicy = "WhenFree"
)

// Settings are the options that change a plan. The zero value holds the defaults.
type Settings struct {
	Preferences PreferencePolicy
	// RelaxMinValues is the BestEffort policy.
	RelaxMinValues bool
	// IgnoredSchedulers are the schedulers whose pods are left alone. Fargate's always are.
	IgnoredSchedulers []string
	// VolumeLimits caps the attachments of a node, by CSI driver.
	VolumeLimits map[string]int
	// TopologyKeys maps a CSI driver's topology key to the well-known label that has the same value.
	TopologyKeys map[string]string
	// MaxNodes and MaxHourlyCost cap all the pools together, less the nodes that are leaving. Zero sets no cap.
	MaxNodes      int
	MaxHourlyCost float64
	// EvictFirst never starts a successor while its predecessor runs.
	EvictFirst bool
	// IgnoreDevices gives pods with resource claims no node.
	IgnoreDevices bool
	// Commitments are the cluster's share of what has been paid for in advance.
	Commitments commitment.List
	// Buffers turns CapacityBuffers on.
	Buffers bool
}

// Input is all that a snapshot is built from.
type Input struct {
	Objects
	Settings Settings
	// Classes is by EC2NodeClass name. A pool whose class is not there uses DefaultClass, or launches nothing.
	Classes      map[string]Class
	DefaultClass *Class
	// PoolProblems says, by name, why a pool may not launch.
	PoolProblems map[string]string
	// LaunchBackoffs says, by Pod.Key, why nothing may be launched for such pods for now.
	LaunchBackoffs map[string]string
	// Learned is the Learned of the previous snapshot, so that what nodes taught outlives them.
	Learned Learned
	// Memo, if set, makes a Build quicker by what earlier ones have read.
	Memo *Memo

	// Live means that kube-scheduler is at work: a pod waits for berth only once the scheduler has refused it.
	Live bool
	// Now is zero for files, where nothing expires by the clock.
	Now time.Time
	// ForMoves also prepares the running pods to be placed elsewhere, which a solver.Session needs.
	ForMoves bool
	// Underway limits that to the nodes whose claims record a move, which is much quicker.
	Underway bool
}
