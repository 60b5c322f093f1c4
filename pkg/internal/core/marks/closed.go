package marks

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// HoldOn returns a node's hold, or nil.
func HoldOn(node *corev1.Node) *corev1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == HoldTaint }); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// Closed reports whether a node has berth's cordon or hold.
func Closed(node *corev1.Node) bool {
	return node.Annotations[Cordoned] != "" || HoldOn(node) != nil
}
