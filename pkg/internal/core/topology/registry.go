// Package topology holds every rule by which pods affect each other's place. Spread, affinity, anti-affinity, host
// ports and shared volumes all come down to counting some pods in each domain of some key.
package topology

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// The keys that every registry starts with.
const (
	// Cluster has one domain, in which all nodes are.
	Cluster = iota
	// Host has a domain for each node.
	Host
	Zone
)

// Counter counts certain pods in each domain of a key.
type Counter struct {
	ID  int
	Key int
	// Filter limits the count to some nodes. Only spread has one.
	Filter *Filter
	// Reason and Subject explain a refusal by a rule on this counter.
	Reason  plan.Reason
	Subject string

	// matchers are all met by the pods that are counted for their labels. Other counters are joined outright.
	matchers []matcher
	// holders counts the pods whose anti-affinity is against this counter's pods.
	holders *Counter
	// universe numbers the pair of Filter and Key.
	universe int
}

// Filter is the set of nodes over which a pod is spread.
type Filter struct {
	ID int
	// Keys must all be on the node.
	Keys      []int
	Selectors []requirements.Selector
	// Tolerations must cover the node's taints, if HonorTaints is set.
	HonorTaints bool
	Tolerations []corev1.Toleration
}

type matcher struct {
	selector          labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector
}

type label struct{ key, value string }

type universe struct {
	filter *Filter
	key    int
}

// Registry numbers the keys, domains and counters of one snapshot.
type Registry struct {
	Keys     []string
	Counters []*Counter
	Filters  []*Filter

	namespaces map[string]labels.Set
	byName     map[string]*Counter
	filters    map[string]*Filter
	universes  []universe
	domains    map[string]int32
	// byLabel finds the counters that a pod with this label may belong to; unindexed are all the others.
	byLabel   map[label][]*Counter
	unindexed []*Counter
	// read lists the keys of the pod labels that some counter reads.
	read []string
}

// NewRegistry returns a registry with no counters.
func NewRegistry(namespaces []*corev1.Namespace) *Registry {
	r := &Registry{
		Keys:       []string{"", corev1.LabelHostname, corev1.LabelTopologyZone},
		namespaces: map[string]labels.Set{}, byName: map[string]*Counter{}, filters: map[string]*Filter{},
		domains: map[string]int32{}, byLabel: map[label][]*Counter{},
	}
	for _, namespace := range namespaces {
		r.namespaces[namespace.Name] = labels.Merge(namespace.Labels, labels.Set{corev1.LabelMetadataName: namespace.Name})
	}
	return r
}

// Domain numbers a label's value.
func (r *Registry) Domain(value string) int32 {
	id, ok := r.domains[value]
	if !ok {
		id = int32(len(r.domains))
		r.domains[value] = id
	}
	return id
}

func (r *Registry) key(name string) int {
	if at := slices.Index(r.Keys[Host:], name); at >= 0 {
		return at + Host
	}
	r.Keys = append(r.Keys, name)
	return len(r.Keys) - 1
}

// Group returns the counter of that name, which pods join outright.
func (r *Registry) Group(name string, key int, reason plan.Reason, subject string) *Counter {
	return r.counter(name, Counter{Key: key, Reason: reason, Subject: subject})
}

func (r *Registry) counter(name string, fresh Counter) *Counter {
	name += "\x00" + strconv.Itoa(fresh.Key)
	if c, ok := r.byName[name]; ok {
		return c
	}
	c := &fresh
	c.ID, r.byName[name], r.Counters = len(r.Counters), c, append(r.Counters, c)
	if c.Filter != nil {
		pair := universe{c.Filter, c.Key}
		if c.universe = slices.Index(r.universes, pair); c.universe < 0 {
			c.universe, r.universes = len(r.universes), append(r.universes, pair)
		}
	}
	if len(c.matchers) > 0 {
		r.index(c)
	}
	for _, m := range c.matchers {
		all, _ := m.selector.Requirements()
		for _, requirement := range all {
			if !r.Reads(requirement.Key()) {
				r.read = append(r.read, requirement.Key())
			}
		}
	}
	return c
}

// Reads reports whether some counter reads a label of pods.
func (r *Registry) Reads(key string) bool { return slices.Contains(r.read, key) }

// index files a counter under one label that all its pods have, the one with the fewest counters so far.
func (r *Registry) index(c *Counter) {
	all, selects := c.matchers[0].selector.Requirements()
	if !selects {
		return
	}
	var best []label
	fewest := 0
	for _, requirement := range all {
		if op := requirement.Operator(); op != selection.Equals && op != selection.In {
			continue
		}
		var entries []label
		crowd := 0
		for value := range requirement.Values() {
			entries = append(entries, label{requirement.Key(), value})
			crowd += len(r.byLabel[entries[len(entries)-1]])
		}
		if best == nil || crowd < fewest {
			best, fewest = entries, crowd
		}
	}
	for _, entry := range best {
		r.byLabel[entry] = append(r.byLabel[entry], c)
	}
	if best == nil {
		r.unindexed = append(r.unindexed, c)
	}
}

// Matching appends the counters that count a pod for its labels, in the order of their IDs.
// Spread does not count a terminating pod.
func (r *Registry) Matching(found []*Counter, pod *corev1.Pod, terminating bool) []*Counter {
	start := len(found)
	try := func(candidates []*Counter) {
		for _, c := range candidates {
			if (c.Filter == nil || !terminating) && r.matches(c, pod) {
				found = append(found, c)
			}
		}
	}
	try(r.unindexed)
	if len(r.read) <= len(pod.Labels) {
		for _, key := range r.read {
			if value, ok := pod.Labels[key]; ok {
				try(r.byLabel[label{key, value}])
			}
		}
	} else {
		for key, value := range pod.Labels {
			try(r.byLabel[label{key, value}])
		}
	}
	slices.SortFunc(found[start:], func(a, b *Counter) int { return a.ID - b.ID })
	return found
}

// Scope returns a test that is false of a namespace in which the counters chosen, by ID, can match no pod.
func (r *Registry) Scope(chosen []bool) func(namespace string) bool {
	namespaces := sets.New[string]()
	for id, c := range r.Counters {
		if !chosen[id] || len(c.matchers) == 0 {
			continue
		}
		if c.matchers[0].namespaceSelector != nil {
			return func(string) bool { return true }
		}
		namespaces.Insert(c.matchers[0].namespaces...)
	}
	return namespaces.Has
}

func (r *Registry) matches(c *Counter, pod *corev1.Pod) bool {
	for _, m := range c.matchers {
		inScope := slices.Contains(m.namespaces, pod.Namespace) ||
			m.namespaceSelector != nil && m.namespaceSelector.Matches(r.namespaceLabels(pod.Namespace))
		if !inScope || !m.selector.Matches(labels.Set(pod.Labels)) {
			return false
		}
	}
	return true
}

func (r *Registry) namespaceLabels(name string) labels.Set {
	if _, ok := r.namespaces[name]; !ok {
		r.namespaces[name] = labels.Set{corev1.LabelMetadataName: name}
	}
	return r.namespaces[name]
}

// name is equal only for matchers that pick the same pods.
func (m matcher) name() string {
	_, selects := m.selector.Requirements()
	name := fmt.Sprint(m.selector.String(), selects, m.namespaces)
	if m.namespaceSelector != nil {
		name += "+" + m.namespaceSelector.String()
	}
	return name
}
