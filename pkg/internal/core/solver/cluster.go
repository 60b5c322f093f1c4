package solver

import (
	"slices"

	"github.com/berth-autoscaler/berth/pkg/internal/core/fit"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// cluster is a snapshot with the changes that a solve has made to it. Every change can be taken back.
type cluster struct {
	*fit.Cluster
	snap *snapshot.Snapshot
	// nodes are the snapshot's nodes, in its order.
	nodes  []*nodeInfo
	ledger *ledger
	// awaiting finds, by a pod's key, the nodes that were launched for such pods.
	awaiting map[string][]*nodeInfo
	// named finds them by the hash of a pod's name.
	named map[uint32][]*nodeInfo
	// nodesInZone counts each pool's nodes by zone.
	nodesInZone map[poolZone]int

	journal []func()
	// serial numbers new nodes and placements.
	serial        int32
	domainChoices map[domainChoicesKey][]*snapshot.OfferingSet
}

type poolZone struct {
	pool *snapshot.Pool
	zone string
}

// nodeInfo is a node that exists, or one that the plan buys.
type nodeInfo struct {
	*fit.Node
	// purchase is set for a new node.
	purchase

	// pods are the pods that the plan adds.
	pods []*podInfo
	// boughtFor is the most pods that the node has had.
	boughtFor int
	// enlarged is true of a new node that has room for the pods that are expected next.
	enlarged bool
	// resumed counts, by key, the pods that have taken up the node's earlier plan.
	resumed map[string]int
}

// podInfo is a pod to be placed, with as many of its preferences as it has not yet given up.
type podInfo struct {
	pod   *snapshot.Pod
	shape *snapshot.Shape
	node  *nodeInfo
	// turn orders the decisions, so that they can be replayed.
	turn       int32
	allocation fit.Allocation
	// allowed is where the packer may put the pod.
	allowed *snapshot.OfferingSet
}

func newCluster(snap *snapshot.Snapshot) *cluster {
	c := &cluster{
		Cluster: fit.NewCluster(snap), snap: snap, ledger: newLedger(snap), serial: int32(len(snap.Nodes)),
		awaiting: map[string][]*nodeInfo{}, named: map[uint32][]*nodeInfo{},
		nodesInZone: map[poolZone]int{}, domainChoices: map[domainChoicesKey][]*snapshot.OfferingSet{},
	}
	block := make([]nodeInfo, len(snap.Nodes))
	for i, node := range snap.Nodes {
		n := &block[i]
		n.Node = &c.Nodes[i]
		c.nodes = append(c.nodes, n)
		if !node.Leaving {
			c.nodesInZone[poolZone{node.Pool, node.Zone}]++
		}
		for _, hash := range node.Named {
			c.named[hash] = append(c.named[hash], n)
		}
		for key, count := range node.Planned {
			if count > 0 && node.Open {
				c.awaiting[key] = append(c.awaiting[key], n)
			}
		}
	}
	return c
}

func (c *cluster) infoOf(node *snapshot.Node) *nodeInfo {
	return c.nodes[node.Location.Domains[topology.Host]]
}

func (c *cluster) mark() int { return len(c.journal) }

func (c *cluster) onRollBack(undo func()) { c.journal = append(c.journal, undo) }

func (c *cluster) rollBack(mark int) {
	for _, undo := range slices.Backward(c.journal[mark:]) {
		undo()
	}
	c.journal = c.journal[:mark]
}

func (c *cluster) next() int32 {
	c.serial++
	return c.serial
}

// count adds a node and all its pods to the counters, or with -1 takes them out.
func (c *cluster) count(n *nodeInfo, delta int32) {
	c.Counts.AddNode(n.At, delta)
	c.Counts.AddPod(n.Member, n.At, delta)
	for _, p := range n.pods {
		c.Counts.AddPod(p.shape.Rules.Member, n.At, delta)
		c.Counts.AddPod(p.shape.Replicas, n.At, delta)
	}
	if n.Existing != nil {
		c.nodesInZone[poolZone{n.Existing.Pool, n.Existing.Zone}] += int(delta)
	} else {
		c.nodesInZone[poolZone{n.template.Pool, n.template.Offers[n.offer].Zone}] += int(delta)
	}
}

// remove takes a node out of the cluster, and gives back what it took from limits.
func (c *cluster) remove(n *nodeInfo) {
	if n.Existing != nil && n.Existing.Leaving {
		return
	}
	charges, wasClosed := n.charges, n.Closed
	if n.Existing != nil {
		charges = c.ledger.chargesOf(n.Existing)
	}
	n.Closed = true
	c.count(n, -1)
	c.ledger.pay(charges, -1)
	c.onRollBack(func() {
		n.Closed = wasClosed
		c.count(n, 1)
		c.ledger.pay(charges, 1)
	})
}

// equip makes a new node the given purchase, in place of any earlier one.
func (c *cluster) equip(n *nodeInfo, next purchase) {
	previous := n.purchase
	set := func(to purchase) {
		id := c.next()
		if n.template != nil {
			id = n.At.Domains[topology.Host]
			c.count(n, -1)
			c.ledger.pay(n.charges, -1)
		}
		if n.purchase = to; to.template == nil {
			return
		}
		class := to.template.TopologyClass(to.offer)
		n.Template, n.Offers, n.At, n.Member, n.Sizes = to.template, to.core, class.Location, class.Member, nil
		n.At.Domains = slices.Clone(n.At.Domains)
		n.At.Domains[topology.Host] = id
		for _, offer := range to.core {
			if size := to.template.Size(offer); !slices.Contains(n.Sizes, size) {
				n.Sizes = append(n.Sizes, size)
			}
		}
		c.count(n, 1)
		c.ledger.pay(n.charges, 1)
	}
	set(next)
	c.onRollBack(func() { set(previous) })
}

// put places a pod, whether or not it fits.
func (c *cluster) put(p *podInfo, n *nodeInfo, allocation fit.Allocation) {
	if p.turn == 0 {
		p.turn = c.next()
	}
	c.attach(p, n, allocation)
	c.onRollBack(func() {
		c.detach(p)
		p.turn = 0
	})
}

// lift takes a placed pod off its node.
func (c *cluster) lift(p *podInfo) {
	n, allocation, turn, shape := p.node, p.allocation, p.turn, p.shape
	c.detach(p)
	p.turn = 0
	c.onRollBack(func() {
		p.turn, p.shape = turn, shape
		c.attach(p, n, allocation)
	})
}

func (c *cluster) attach(p *podInfo, n *nodeInfo, allocation fit.Allocation) {
	p.node, p.allocation, n.pods = n, allocation, append(n.pods, p)
	n.boughtFor = max(n.boughtFor, len(n.pods))
	c.Add(n.Node, p.shape, allocation, 1)
}

func (c *cluster) detach(p *podInfo) {
	c.Add(p.node.Node, p.shape, p.allocation, -1)
	n, at := p.node, len(p.node.pods)-1
	for n.pods[at] != p {
		at--
	}
	n.pods, p.node, p.allocation = slices.Delete(n.pods, at, at+1), nil, fit.Allocation{}
}

// offered returns the pod as it is offered to a node, with all its rules.
func (p *podInfo) offered(futureDomains bool) fit.Pod {
	return fit.Pod{Pod: p.pod, Shape: p.shape, Rules: &p.shape.Rules, FutureDomains: futureDomains}
}
