package marks

import (
	"encoding/json"
	"maps"
	"time"
)

// AvoidTaints grade how much a node is to be avoided: it has the first so many. The scheduler counts the
// PreferNoSchedule taints of each node, and prefers the node with the fewest.
var AvoidTaints = [...]string{AvoidTaint, AvoidTaint + "-more", AvoidTaint + "-most"}

// What berth writes while it removes nodes.
const (
	// Move, on a NodeClaim, holds an encoded Removal. On the claim's Node it holds the removal's ID, and is written and
	// removed together with the disrupted taint: the node's pods are provided for, and nothing is launched for them.
	Move = "berth.sh/move"
	// AvoidTaint turns pods away from a node that is not meant for them. Its effect is PreferNoSchedule, or NoSchedule
	// while the volumes of evicted pods detach. With a value it is a Seal.
	AvoidTaint = "berth.sh/avoid"
	// WindingDownTaint closes a node that is to be replaced once its work has ended.
	WindingDownTaint = "berth.sh/winding-down"
	// Received, on a NodeClaim, holds encoded Arrivals.
	Received = "berth.sh/received"
	// Adopted, on a NodeClaim, is "true" if Karpenter launched it.
	Adopted = "berth.sh/adopted"
)

// What people write to govern disruption. Each takes the value "true".
const (
	// PauseDisruption on the namespace kube-system stops all disruption, and on a NodePool that of its nodes.
	PauseDisruption = "berth.sh/pause-disruption"
	// ReleaseLocalVolumes, on a Node or a NodePool, lets a node go although data on its local disks goes with it.
	ReleaseLocalVolumes = "berth.sh/release-local-volumes"
	// ConsolidateAdopted, on a NodePool, lets the nodes that Karpenter launched be replaced for price.
	ConsolidateAdopted = "berth.sh/consolidate-adopted"
	// ConsolidateAnyPod, on a NodePool, lets consolidation evict the pods whose work would be lost.
	ConsolidateAnyPod = "berth.sh/consolidate-any-pod"
	// BudgetedExpiry, on a NodePool, has expired nodes replaced as drifted ones are.
	BudgetedExpiry = "berth.sh/budgeted-expiry"
)

const removalVersion = 1

// Removal is a move under way, as each claim that it removes records it.
type Removal struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	Reason  string    `json:"reason"`
	Started time.Time `json:"started"`
	// Sources and Replacements name all the claims that the move removes and creates.
	Sources      []string `json:"sources"`
	Replacements []string `json:"replacements,omitempty"`
	// Destinations lists this claim's pods, as "namespace/name", under the NodeClaim or Node that is to take them.
	Destinations map[string][]string `json:"destinations,omitempty"`
	// Draining is set before the first eviction.
	Draining bool `json:"draining,omitempty"`
}

// Encode returns the value of a claim's Move annotation.
func (r Removal) Encode() string {
	r.Version = removalVersion
	text, _ := json.Marshal(r) // strings and a present-day time always encode
	return string(text)
}

// RemovalOf reads a claim's Move annotation. It reports false if there is none that this release understands.
func RemovalOf(annotations map[string]string) (Removal, bool) {
	var removal Removal
	text, ok := annotations[Move]
	if !ok || json.Unmarshal([]byte(text), &removal) != nil || removal.Version != removalVersion {
		return Removal{}, false
	}
	return removal, true
}

const (
	arrivalsVersion = 2
	// arrivalsLast is how long a pod counts as moved.
	arrivalsLast = time.Hour
)

// Arrivals says when moves brought pods to a node, in Unix time, by a hash of each pod's name.
type Arrivals map[uint32]int64

type storedArrivals struct {
	Version int      `json:"version"`
	Pods    Arrivals `json:"pods"`
}

// Encode returns the value of the Received annotation.
func (a Arrivals) Encode() string {
	text, _ := json.Marshal(storedArrivals{arrivalsVersion, a}) // numbers always encode
	return string(text)
}

// ArrivalsOf reads the last hour's arrivals from the Received annotation. The result is never nil.
func ArrivalsOf(annotations map[string]string, now time.Time) Arrivals {
	var stored storedArrivals
	text, ok := annotations[Received]
	if !ok || json.Unmarshal([]byte(text), &stored) != nil || stored.Pods == nil || stored.Version != arrivalsVersion {
		return Arrivals{}
	}
	maps.DeleteFunc(stored.Pods, func(_ uint32, at int64) bool { return now.Sub(time.Unix(at, 0)) >= arrivalsLast })
	return stored.Pods
}
