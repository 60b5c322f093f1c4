package eviction

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// excludedBy is the value that Karpenter gives the label, and tells berth's exclusion from a person's.
const excludedBy = "karpenter"

// NodeReady reports whether a node is Ready. One without the condition, as people write them in files, is.
func NodeReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}

// HasTaint reports whether a node has a taint with this key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// AddTaint reports whether the node lacked a taint of that key and effect.
func AddTaint(node *corev1.Node, taint corev1.Taint) bool {
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
		return false
	}
	node.Spec.Taints = append(node.Spec.Taints, taint)
	return true
}

// RemoveTaint removes the taints with this key.
func RemoveTaint(node *corev1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// LeaveLoadBalancers labels a node so that load balancers stop sending to it.
func LeaveLoadBalancers(node *corev1.Node) {
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, excludedBy)
	}
}

// RejoinLoadBalancers undoes LeaveLoadBalancers.
func RejoinLoadBalancers(node *corev1.Node) {
	if node.Labels[corev1.LabelNodeExcludeBalancers] == excludedBy {
		delete(node.Labels, corev1.LabelNodeExcludeBalancers)
	}
}
