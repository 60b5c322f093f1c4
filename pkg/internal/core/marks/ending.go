package marks

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Ending, on a deleted Node that has no NodeClaim, holds the conditions in which a claim would keep its progress.
const Ending = "berth.sh/ending"

const endingVersion = 1

type ending struct {
	Version    int                `json:"version"`
	Conditions []metav1.Condition `json:"conditions"`
}

// EncodeEnding returns the value of the Ending annotation.
func EncodeEnding(conditions []metav1.Condition) string {
	text, _ := json.Marshal(ending{endingVersion, conditions}) // API types always encode
	return string(text)
}

// EndingOf reads the Ending annotation. Without one that this release understands, the waits start again.
func EndingOf(annotations map[string]string) []metav1.Condition {
	var e ending
	if json.Unmarshal([]byte(annotations[Ending]), &e) != nil || e.Version != endingVersion {
		return nil
	}
	return e.Conditions
}
