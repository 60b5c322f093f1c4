package marks

import "encoding/json"

const intentVersion = 1

// Intent is what a NodeClaim was planned for.
type Intent struct {
	Version int `json:"version"`
	// Wave is the ID of the decision that made the claim. The claims of one plan share it.
	Wave string `json:"wave,omitempty"`
	// Term is that of the leader that planned the claim, or has taken it over. No other leader launches it.
	Term int `json:"term,omitempty"`
	// InstanceType, Zone and Price are the offering that the plan chose, among those that the claim allows.
	InstanceType string  `json:"instanceType"`
	Zone         string  `json:"zone"`
	Price        float64 `json:"price"`
	// Pods counts the planned pods by their keys.
	Pods map[string]int `json:"pods,omitempty"`
	// Named holds a hash of the name of each planned pod that has volumes, and so may not be able to swap with a twin.
	Named []uint32 `json:"named,omitempty"`
	// Beside holds, by node, such hashes of the pods that the plan put on nodes that were there already.
	// Only one claim of a plan has it.
	Beside map[string][]uint32 `json:"beside,omitempty"`
	// Contested says that pods which the plan put on older nodes could take this node's room, so it is steered even
	// alone.
	Contested bool `json:"contested,omitempty"`
	// Headroom says that the type was chosen for the pods that were expected next too.
	Headroom bool `json:"headroom,omitempty"`
	// Drivers are the CSI drivers that must register before the node opens.
	Drivers []string `json:"drivers,omitempty"`
	// DeviceDrivers must have published the node's ResourceSlices by then.
	DeviceDrivers []string `json:"deviceDrivers,omitempty"`
	// For names the largest workloads among the pods, for people.
	For string `json:"for,omitempty"`
}

// Encode returns the value of the Plan annotation.
func (i Intent) Encode() string {
	i.Version = intentVersion
	text, _ := json.Marshal(i) // strings and finite numbers always encode
	return string(text)
}

// IntentOf reads the Plan annotation. It reports false if there is none that this release understands.
func IntentOf(annotations map[string]string) (Intent, bool) {
	var intent Intent
	text, ok := annotations[Plan]
	if !ok || json.Unmarshal([]byte(text), &intent) != nil || intent.Version != intentVersion {
		return Intent{}, false
	}
	return intent, true
}

// EditIntent changes the Plan annotation in place, if there is one that this release understands.
func EditIntent(annotations map[string]string, change func(*Intent)) {
	if intent, ok := IntentOf(annotations); ok {
		change(&intent)
		annotations[Plan] = intent.Encode()
	}
}
