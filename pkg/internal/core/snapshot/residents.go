package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// readResidents gives a node its pods. This runs for every pod of the cluster, so it reads nothing but the digest.
func (p *podSet) readResidents(node *Node) {
	t := p.digest.tenancyOf(node.Name)
	block := make([]Pod, len(t.residents))
	node.Pods, node.usage = make([]*Pod, len(block)), t.usage
	for i, r := range t.residents {
		k := r.kin
		if k.requests == nil {
			k.standing = standing{int32(len(p.kins)), p.Space.Convert(p.digest.space, k.amounts), p.Topology.Present(k.presence).Member}
			p.kins = append(p.kins, k)
		}
		pod := &block[i]
		pod.Name, pod.Object, pod.Node, pod.Daemon, pod.Requests = r.name, r.object, node, k.daemon, k.requests
		if held := &t.usage.Pods[i]; held.Drivers != nil {
			pod.Drivers, pod.Attachments = held.Drivers, held.Attachments
		}
		node.Pods[i], p.kinOf = pod, append(p.kinOf, k.place)
		if node.Leaving || p.ForMoves {
			p.readMovable(pod)
		}
	}
	if len(t.residents) > 0 {
		node.used = slices.Clone(p.Space.Convert(p.digest.space, t.amounts))
	}
	for _, attached := range t.usage.Counts {
		node.used.Bump(p.Space.AttachmentDim(attached.Driver), attached.Count)
	}
	for i := range t.usage.Binding {
		p.noteBinding(&t.usage.Binding[i])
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
	members, singly := make([][]*topology.Counter, len(p.kins)), make([]bool, len(p.kins))
	for i, k := range p.kins {
		if singly[i] = k.numbered && ordinalsCount; !singly[i] {
			k.member = matching(k.member, k.sample)
		}
		members[i] = slices.DeleteFunc(k.member, unasked)
	}
	kinOf := p.kinOf
	for _, node := range p.Nodes {
		node.Member = slices.Clip(node.Member) // it may be a site's
		for i, k := range kinOf[:len(node.Pods)] {
			if node.Member = append(node.Member, members[k]...); singly[k] {
				node.Member = matching(node.Member, node.Pods[i].Object)
			}
		}
		kinOf = kinOf[len(node.Pods):]
		for _, pod := range node.nominated {
			node.Member = matching(node.Member, pod.Object)
		}
	}
}
