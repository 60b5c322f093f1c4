// Package volume works out what a pod's volumes ask of a node: a zone, a driver and attachment slots.
// It reads only the objects it is given, so a live cluster and a manifest get the same answer.
package volume

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// Objects are the storage objects of a cluster.
type Objects struct {
	Claims     []*corev1.PersistentVolumeClaim
	Volumes    []*corev1.PersistentVolume
	Classes    []*storagev1.StorageClass
	CSINodes   []*storagev1.CSINode
	Drivers    []*storagev1.CSIDriver
	Capacities []*storagev1.CSIStorageCapacity
	// Declared are the classes whose storage some pool's new nodes bring with them.
	Declared sets.Set[string]
}

// Index answers questions about a cluster's storage. It caches as it goes, so it serves one goroutine.
type Index struct {
	claims       map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes      map[string]*corev1.PersistentVolume
	classes      map[string]*storagev1.StorageClass
	defaultClass string
	declared     sets.Set[string]

	// unclaimed lists by class, smallest first, the volumes that no claim has taken.
	unclaimed map[string][]*corev1.PersistentVolume
	// reserved are the volumes that name a claim which is not bound yet.
	reserved map[types.NamespacedName][]*corev1.PersistentVolume

	capacities    map[string][]*storagev1.CSIStorageCapacity
	trackCapacity sets.Set[string]
	csiDrivers    sets.Set[string]

	provisioning map[sizedClass][]Constraint
	shelves      map[string]*Shelf
}

// NewIndex indexes the objects.
func NewIndex(objects Objects) *Index {
	x := &Index{
		claims:  make(map[types.NamespacedName]*corev1.PersistentVolumeClaim, len(objects.Claims)),
		volumes: make(map[string]*corev1.PersistentVolume, len(objects.Volumes)),
		classes: map[string]*storagev1.StorageClass{}, defaultClass: DefaultClass(objects.Classes), declared: objects.Declared,
		unclaimed: map[string][]*corev1.PersistentVolume{}, reserved: map[types.NamespacedName][]*corev1.PersistentVolume{},
		capacities: map[string][]*storagev1.CSIStorageCapacity{}, trackCapacity: sets.New[string](), csiDrivers: sets.New[string](),
		provisioning: map[sizedClass][]Constraint{}, shelves: map[string]*Shelf{},
	}
	for _, claim := range objects.Claims {
		x.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	for _, class := range objects.Classes {
		x.classes[class.Name] = class
	}
	x.addVolumes(objects.Volumes)
	for _, capacity := range objects.Capacities {
		x.capacities[capacity.StorageClassName] = append(x.capacities[capacity.StorageClassName], capacity)
	}
	for _, list := range x.capacities {
		slices.SortFunc(list, func(a, b *storagev1.CSIStorageCapacity) int { return strings.Compare(a.Name, b.Name) })
	}
	for _, driver := range objects.Drivers {
		x.csiDrivers.Insert(driver.Name)
		if driver.Spec.StorageCapacity != nil && *driver.Spec.StorageCapacity {
			x.trackCapacity.Insert(driver.Name)
		}
	}
	for _, node := range objects.CSINodes {
		for _, driver := range node.Spec.Drivers {
			x.csiDrivers.Insert(driver.Name)
		}
	}
	return x
}

func (x *Index) addVolumes(volumes []*corev1.PersistentVolume) {
	for _, pv := range volumes {
		x.volumes[pv.Name] = pv
		if ref := pv.Spec.ClaimRef; ref == nil {
			class := volumehelper.GetPersistentVolumeClass(pv)
			x.unclaimed[class] = append(x.unclaimed[class], pv)
		} else if claim := x.claimOf(pv); claim != nil && claim.Spec.VolumeName == "" {
			name := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
			x.reserved[name] = append(x.reserved[name], pv)
		}
	}
	for _, list := range x.unclaimed {
		slices.SortFunc(list, smallestFirst)
	}
	for _, list := range x.reserved {
		slices.SortFunc(list, smallestFirst)
	}
}

func smallestFirst(a, b *corev1.PersistentVolume) int {
	return cmp.Or(a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()), strings.Compare(a.Name, b.Name))
}

// claimOf returns the claim that a volume names, or nil.
func (x *Index) claimOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return x.claims[types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}]
	}
	return nil
}

// DefaultClass names the class that a claim without one gets: the newest default, then the first by name.
func DefaultClass(classes []*storagev1.StorageClass) string {
	var best *storagev1.StorageClass
	for _, class := range classes {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] != "true" &&
			class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] != "true" {
			continue
		}
		if best == nil || cmp.Or(best.CreationTimestamp.Compare(class.CreationTimestamp.Time), strings.Compare(class.Name, best.Name)) < 0 {
			best = class
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

// className is the class of an unbound claim, once the control plane has filled in the default.
func (x *Index) className(claim *corev1.PersistentVolumeClaim) string {
	if volumehelper.PersistentVolumeClaimHasClass(claim) {
		return volumehelper.GetPersistentVolumeClaimClass(claim)
	}
	return x.defaultClass
}

func isBound(claim *corev1.PersistentVolumeClaim) bool {
	_, completed := claim.Annotations[volumehelper.AnnBindCompleted]
	return claim.Spec.VolumeName != "" && (completed || claim.Status.Phase == corev1.ClaimBound)
}
