// Package catalog is the format in which berth describes instance types: their labels, sizes, attach limits and
// prices. A Catalog is never changed once it is shared; whoever needs a different one makes a copy.
package catalog

import (
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
)

// HoursPerMonth turns hourly prices into monthly ones, as AWS does.
const HoursPerMonth = 730

// Catalog lists the instance types that can be bought in one region.
type Catalog struct {
	Region string `json:"region"`
	// EstimatedPrices is true when the prices were not read from the cloud's price list.
	EstimatedPrices bool `json:"estimatedPrices,omitempty"`
	// Partitions is how many the placement group of the nodes has, if its strategy is partition.
	Partitions int `json:"partitions,omitempty"`
	// ShiftedZones says, by name, why the cluster has been told to keep away from a zone.
	ShiftedZones  map[string]string `json:"shiftedZones,omitempty"`
	InstanceTypes []InstanceType    `json:"instanceTypes"`
	// Variant, if it is set, answers For.
	Variant func(labels map[string]string) *Catalog `json:"-"`
}

// For returns the catalog as it is for nodes with these labels, such as a pool's name or a tenancy. It has the same
// types in the same order, and is the same pointer for labels that make no difference.
func (c *Catalog) For(labels map[string]string) *Catalog {
	if c.Variant == nil {
		return c
	}
	return c.Variant(labels)
}

// PartitionNames returns the values of the label that names a node's partition.
func (c *Catalog) PartitionNames() []string {
	names := make([]string, c.Partitions)
	for i := range names {
		names[i] = strconv.Itoa(i + 1)
	}
	return names
}

// InstanceType is one kind of machine, as a node would report it.
type InstanceType struct {
	Name        string              `json:"name"`
	Labels      map[string]string   `json:"labels"`
	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	// VolumeLimits is the most volumes that pods can attach, by CSI driver.
	VolumeLimits map[string]int `json:"volumeLimits,omitempty"`
	// SharedSlots is set where network interfaces and volumes draw on the same attachment slots.
	SharedSlots *SharedSlots `json:"sharedSlots,omitempty"`
	// DedicatedPrice is the price on demand with dedicated tenancy, or 0 if none is listed.
	DedicatedPrice float64    `json:"dedicatedPrice,omitempty"`
	Offerings      []Offering `json:"offerings"`
	// Overlaid is true if a NodeOverlay has changed the capacity.
	Overlaid bool `json:"-"`
}

// OnDemandPrice is the type's lowest price on demand, or infinite if it has none.
func (t *InstanceType) OnDemandPrice() float64 {
	price := math.Inf(1)
	for i := range t.Offerings {
		if o := &t.Offerings[i]; o.CapacityType == v1.CapacityTypeOnDemand && o.Price > 0 {
			price = min(price, o.Price)
		}
	}
	return price
}

// SharedSlots describes an attach limit that falls as pods arrive, because they need more network interfaces.
type SharedSlots struct {
	Driver string `json:"driver"`
	// Slots is what is left for the pods' volumes while the node has one interface.
	Slots            int `json:"slots"`
	PodsPerInterface int `json:"podsPerInterface"`
	MaxInterfaces    int `json:"maxInterfaces"`
}

// Limit is the number of volumes that can attach beside so many pods that have an address of their own.
// The network plugin keeps one spare interface.
func (s SharedSlots) Limit(pods int) int {
	interfaces := s.MaxInterfaces
	if s.PodsPerInterface > 0 {
		interfaces = min(interfaces, (pods+s.PodsPerInterface-1)/s.PodsPerInterface+1)
	}
	return max(0, s.Slots-max(0, interfaces-1))
}

// Offering is an instance type in one zone, bought in one way.
type Offering struct {
	Zone         string `json:"zone"`
	ZoneID       string `json:"zoneID,omitempty"`
	CapacityType string `json:"capacityType"`
	// Price is in dollars an hour.
	Price float64 `json:"price"`
	// Labels are those that only nodes of this offering have, such as a reservation's ID.
	Labels map[string]string `json:"labels,omitempty"`
	// Remaining is how many more instances a reservation holds. Nil means that the number is not limited.
	Remaining *int `json:"remaining,omitempty"`
	// Unavailable says why the offering cannot be launched for now. It still prices the nodes that exist.
	Unavailable string `json:"unavailable,omitempty"`
	// Penalty is how much dearer a launch counts for now, since spot instances of it have lately been interrupted.
	Penalty float64 `json:"penalty,omitempty"`
	// Overlaid is true if a NodeOverlay has changed the price.
	Overlaid bool `json:"-"`
}

// NoPrice is the Unavailable of an offering that lacks nothing else.
const NoPrice = "AWS lists no price for it"
