package marks

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	sealValue = "removal"
	// sealLife outlasts the wait for a volume, and the pause before any loop looks at its node again.
	sealLife = 3 * time.Minute
)

// Seal is the taint that closes a node for a last look before its removal. Once it has lapsed it is an AvoidTaint like
// any other, and so is lifted from a node that stayed, whichever process wrote it.
func Seal(now time.Time) corev1.Taint {
	return corev1.Taint{Key: AvoidTaint, Value: sealValue, Effect: corev1.TaintEffectNoSchedule, TimeAdded: &metav1.Time{Time: now}}
}

// SealedFor returns the age of a node's seal. It reports false if there is none, or it has lapsed.
func SealedFor(node *corev1.Node, now time.Time) (time.Duration, bool) {
	for _, taint := range node.Spec.Taints {
		if taint.Key == AvoidTaint && taint.Value == sealValue && taint.TimeAdded != nil {
			age := now.Sub(taint.TimeAdded.Time)
			return age, age.Abs() < sealLife
		}
	}
	return 0, false
}
