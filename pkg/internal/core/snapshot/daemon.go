package snapshot

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// Daemon is the pod that a DaemonSet will put on each new node that it selects.
type Daemon struct {
	// Name is "namespace/name".
	Name     string
	Requests resources.Vector
	Member   []*topology.Counter

	pod         *corev1.Pod
	selectors   []requirements.Selector
	tolerations []corev1.Toleration
}

// addDaemons sizes each daemon by its newest live pod, which shows what admission added to the template.
func (s *Snapshot) addDaemons() {
	newest := map[string]*corev1.Pod{}
	for _, pod := range s.Pods {
		name := daemonSetOf(pod)
		if name == "" || isFinished(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		if known := newest[name]; known == nil || cmp.Or(pod.CreationTimestamp.Compare(known.CreationTimestamp.Time), strings.Compare(pod.Name, known.Name)) > 0 {
			newest[name] = pod
		}
	}
	for _, set := range s.DaemonSets {
		if set.DeletionTimestamp != nil {
			continue
		}
		template := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Labels: set.Spec.Template.Labels}, Spec: set.Spec.Template.Spec}
		name := set.Namespace + "/" + set.Name
		s.Daemons = append(s.Daemons, &Daemon{
			Name: name, pod: cmp.Or(newest[name], template),
			selectors: requirements.OfPod(&template.Spec), tolerations: template.Spec.Tolerations,
		})
	}
	slices.SortFunc(s.Daemons, func(a, b *Daemon) int { return strings.Compare(a.Name, b.Name) })
	for _, daemon := range s.Daemons {
		daemon.Requests = s.Space.Requests(daemon.pod, false)
		rules, _ := s.Topology.Present(daemon.pod) // a term that cannot be read keeps no pod away
		daemon.Member = rules.Member
	}
}

func daemonSetOf(pod *corev1.Pod) string {
	for _, owner := range pod.OwnerReferences {
		if owner.Kind == "DaemonSet" {
			return pod.Namespace + "/" + owner.Name
		}
	}
	return ""
}

// MissingDaemons names the DaemonSets that should have a pod on the node, have room for it, and have none there yet.
func (s *Snapshot) MissingDaemons(n *Node) []string {
	var names []string
	for _, daemon := range s.awaitedDaemons(n) {
		names = append(names, daemon.Name)
	}
	return names
}

func (s *Snapshot) awaitedDaemons(n *Node) []*Daemon {
	var present []string
	for _, pod := range n.Pods {
		if pod.Daemon {
			present = append(present, daemonSetOf(pod.Object))
		}
	}
	var awaited []*Daemon
	var taken resources.Vector
	free := NewSize(n.total, n.used)
	for _, daemon := range s.Daemons {
		if !slices.Contains(present, daemon.Name) && n.selectedBy(daemon.selectors, daemon.tolerations) && free.Lacks(taken, daemon.Requests) < 0 {
			awaited = append(awaited, daemon)
			taken.Add(daemon.Requests, 1)
		}
	}
	return awaited
}
