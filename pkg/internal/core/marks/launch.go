package marks

import (
	"encoding/json"
	"strings"
)

// What berth writes while it launches nodes.
const (
	// Launch, on a NodeClaim, holds an encoded LaunchRecord, from before the request is first sent until the claim has
	// a node or the request has certainly failed.
	Launch = "berth.sh/launch"
	// Requests, on a NodeClaim, lists the ProvisioningRequests that it was launched for and that are not met yet.
	Requests = "berth.sh/requests"
	// LogLevel, on the leader election Lease, overrides --log-level.
	LogLevel = "berth.sh/log-level"
)

const launchVersion = 1

// LaunchRecord is a request to the cloud, as each claim that it covers records it.
type LaunchRecord struct {
	Version int      `json:"version"`
	Token   string   `json:"token"`
	Members []string `json:"members"`
	Payload string   `json:"payload"`
}

// Encode returns the value of the Launch annotation.
func (r LaunchRecord) Encode() string {
	r.Version = launchVersion
	text, _ := json.Marshal(r) // strings always encode
	return string(text)
}

// LaunchOf reads the Launch annotation. It reports false if there is none that this release understands.
func LaunchOf(annotations map[string]string) (LaunchRecord, bool) {
	var record LaunchRecord
	text, ok := annotations[Launch]
	if !ok || json.Unmarshal([]byte(text), &record) != nil || record.Version != launchVersion || record.Token == "" {
		return LaunchRecord{}, false
	}
	return record, true
}

// RequestsOf reads the Requests annotation: names of the form "namespace/name", with commas between them.
func RequestsOf(annotations map[string]string) []string {
	return strings.FieldsFunc(annotations[Requests], func(r rune) bool { return r == ',' })
}
