// Package requirements has one form for every constraint on a node's labels, whether it comes from a pool, a pod,
// a volume or a storage class.
package requirements

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
)

// Term is met when all its requirements are. The empty term is met by every node.
type Term []v1.Requirement

// Selector is met when any of its terms is. The empty selector is met by no node.
type Selector []Term

// In requires a label to have one of the values.
func In(key string, values ...string) v1.Requirement {
	return v1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

// Holds reports whether a label's value, or its absence, meets a requirement. An unknown operator is never met.
func Holds(r v1.Requirement, value string, present bool) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return present && slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpExists:
		return present
	case corev1.NodeSelectorOpDoesNotExist:
		return !present
	}
	return present && len(r.Values) == 1 && compares(r.Operator, value, r.Values[0])
}

func compares(operator corev1.NodeSelectorOperator, value, bound string) bool {
	have, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return false
	}
	want, err := strconv.ParseInt(bound, 10, 64)
	if err != nil {
		return false
	}
	switch operator {
	case corev1.NodeSelectorOpGt:
		return have > want
	case corev1.NodeSelectorOpLt:
		return have < want
	case v1.OpGte:
		return have >= want
	case v1.OpLte:
		return have <= want
	}
	return false
}

// Matches reports whether labels meet all the requirements, reading legacy keys as the current ones.
func Matches(all []v1.Requirement, labels map[string]string) bool {
	return Term(all).Matches(Labels{Values: labels, Aliases: standardAliases})
}

// Matches reports whether a node meets the term.
func (t Term) Matches(labels Labels) bool {
	for _, r := range t {
		if value, present := labels.Get(r.Key); !Holds(r, value, present) {
			return false
		}
	}
	return true
}

// Matches reports whether a node meets the selector.
func (s Selector) Matches(labels Labels) bool {
	for _, term := range s {
		if term.Matches(labels) {
			return true
		}
	}
	return false
}

// AppendKey appends bytes that are equal only for equal selectors.
func (s Selector) AppendKey(key []byte) []byte {
	for _, term := range s {
		for _, r := range term {
			key = append(append(append(key, r.Key...), 0), r.Operator...)
			for _, value := range r.Values {
				key = append(append(key, 0), value...)
			}
			key = append(key, 1)
		}
		key = append(key, 2)
	}
	return append(key, 3)
}

// String words the term for people.
func (t Term) String() string {
	parts := make([]string, len(t))
	for i, r := range t {
		values := r.Values
		if len(values) > 6 {
			values = append(slices.Clone(values[:5]), fmt.Sprintf("%d more", len(values)-5))
		}
		switch {
		case r.Operator == corev1.NodeSelectorOpIn && len(values) == 1:
			parts[i] = r.Key + "=" + values[0]
		case len(values) == 0:
			parts[i] = fmt.Sprintf("%s %s", r.Key, r.Operator)
		default:
			parts[i] = fmt.Sprintf("%s %s (%s)", r.Key, r.Operator, strings.Join(values, ", "))
		}
	}
	return strings.Join(parts, " and ")
}

// String words the selector for people.
func (s Selector) String() string {
	if len(s) == 0 {
		return "a term that no node can meet"
	}
	parts := make([]string, len(s))
	for i, term := range s {
		parts[i] = term.String()
	}
	return strings.Join(parts, ", or ")
}
