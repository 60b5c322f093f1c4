package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// Pods returns the pods that are bound here and not finished. Most decisions ask it of few nodes, so they are made on
// first use.
func (n *Node) Pods() []*Pod {
	n.makePods.Do(func() {
		block := make([]Pod, len(n.residents))
		n.pods = make([]*Pod, len(block))
		for i, r := range n.residents {
			pod, held := &block[i], &n.usage.Pods[i]
			pod.Name, pod.Object, pod.Node, pod.Daemon, pod.Requests = r.name, r.object, n, r.class.daemon,
				n.requests[r.class]
			pod.Drivers, pod.Attachments, pod.class, n.pods[i] = held.Drivers, held.Attachments, r.class, pod
		}
	})
	return n.pods
}

// readResidents gives a node its pods. This runs for every pod of the cluster, so it reads nothing but the digest.
func (p *podSet) readResidents(node *Node) {
	bound := p.digest.lend(node.Name)
	node.residents, node.requests, node.usage = bound.residents, p.requests, bound.usage
	for _, r := range bound.residents {
		c := r.class
		if !c.met {
			c.classInSnapshot = classInSnapshot{true, int32(len(p.classes)), p.Topology.Present(c.presence).Member}
			p.classes, p.requests[c] = append(p.classes, c), p.Space.Convert(p.digest.space, c.amounts)
		}
		p.classOf = append(p.classOf, c.place)
	}
	moving := node.NodeClaim != nil && node.NodeClaim.Annotations[marks.Move] != ""
	if node.Leaving || p.ForMoves && (moving || !p.Underway) {
		for _, pod := range node.Pods() {
			p.readMovable(pod)
		}
	}
	if len(bound.residents) > 0 {
		node.used = slices.Clone(p.Space.Convert(p.digest.space, bound.amounts))
	}
	for _, attached := range bound.usage.Counts {
		node.used.Bump(p.Space.AttachmentDim(attached.Driver), attached.Count)
	}
	for i := range bound.usage.Binding {
		p.noteBinding(&bound.usage.Binding[i])
	}
}

// countResidents enters the pods that are on a node, or nominated for one, in the counters that some shape names.
// The others decide nothing, and in a large cluster they are nearly all.
func (p *podSet) countResidents() {
	if !slices.Contains(p.asked, true) {
		return
	}
	matching := func(found []*topology.Counter, pod *corev1.Pod) []*topology.Counter {
		return p.Topology.Matching(found, pod, pod.DeletionTimestamp != nil)
	}
	unasked := func(c *topology.Counter) bool { return !p.asked[c.ID] }
	ordinalsCount := slices.ContainsFunc(ordinalLabels, p.Topology.Reads)
	inScope := p.Topology.Scope(p.asked)
	members, singly := make([][]*topology.Counter, len(p.classes)), make([]bool, len(p.classes))
	for i, c := range p.classes {
		if singly[i] = c.numbered && ordinalsCount; !singly[i] && inScope(c.namespace) {
			c.member = matching(c.member, c.sample)
		}
		members[i] = slices.DeleteFunc(c.member, unasked)
	}
	classOf := p.classOf
	for _, node := range p.Nodes {
		node.Member = slices.Clip(node.Member) // it may be a topology class's
		for i, k := range classOf[:len(node.residents)] {
			if node.Member = append(node.Member, members[k]...); singly[k] {
				node.Member = matching(node.Member, node.residents[i].object)
			}
		}
		classOf = classOf[len(node.residents):]
		for _, pod := range node.nominated {
			node.Member = matching(node.Member, pod.Object)
		}
	}
}
