package solver

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// cluster is a snapshot with the changes that a solve has made to it. Every change can be taken back.
type cluster struct {
	snap *snapshot.Snapshot
	// hosts are the snapshot's nodes, in its order.
	hosts  []*host
	counts *topology.State
	ledger *ledger
	// awaiting finds, by a pod's key, the nodes that were launched for such pods.
	awaiting map[string][]*host
	// named finds them by the hash of a pod's name.
	named map[uint32][]*host
	// taken are the static volumes that claims have been given, and bindings what each such claim was given.
	taken    map[*corev1.PersistentVolume]bool
	bindings map[types.NamespacedName]*binding
	// fleet counts each pool's nodes by zone.
	fleet map[poolZone]int

	journal []func()
	// serial numbers new hosts and placements.
	serial int32
	// admitted caches, by Where and then by node, 1 if the node admits it and -1 if not.
	admitted map[*snapshot.Where][]int8
	shelved  map[shelfOnHost][]*volume.Static
	cells    map[cellsKey][]*snapshot.Mask
}

type poolZone struct {
	pool *snapshot.Pool
	zone string
}

// host is a node that exists, or one that the plan buys.
type host struct {
	// node is nil for a new host, which has a purchase instead.
	node *snapshot.Node
	purchase
	// sizes must all hold the host's pods, since it may turn out to be any of them.
	sizes []*snapshot.Size
	at    topology.Location
	// member counts the pods that the host has without the plan.
	member []*topology.Counter
	closed bool

	// units are the pods that the plan adds, and used what they take.
	units  []*unit
	used   resources.Vector
	shared map[volume.Attachment]int
	// boughtFor is the most pods that the host has had.
	boughtFor int
	// resumed counts, by key, the pods that have taken up the node's earlier plan.
	resumed map[string]int
}

// unit is a pod to be placed, with as many of its preferences as it has not yet given up.
type unit struct {
	pod   *snapshot.Pod
	shape *snapshot.Shape
	host  *host
	// turn orders the decisions, so that they can be replayed.
	turn     int32
	bindings []*binding
	// mask is where the packer may put the pod.
	mask *snapshot.Mask
}

func newCluster(snap *snapshot.Snapshot) *cluster {
	c := &cluster{
		snap: snap, counts: snap.Topology.NewState(), ledger: newLedger(snap), serial: int32(len(snap.Nodes)),
		awaiting: map[string][]*host{}, taken: map[*corev1.PersistentVolume]bool{}, bindings: map[types.NamespacedName]*binding{},
		fleet: map[poolZone]int{}, admitted: map[*snapshot.Where][]int8{}, shelved: map[shelfOnHost][]*volume.Static{},
		cells: map[cellsKey][]*snapshot.Mask{}, named: map[uint32][]*host{},
	}
	block := make([]host, len(snap.Nodes))
	for i, node := range snap.Nodes {
		h := &block[i]
		*h = host{node: node, sizes: node.Sizes, at: node.Location, member: node.Member, closed: !node.Open}
		c.hosts = append(c.hosts, h)
		if !node.Leaving {
			c.count(h, 1)
		}
		for _, hash := range node.Named {
			c.named[hash] = append(c.named[hash], h)
		}
		for key, count := range node.Planned {
			if count > 0 && node.Open {
				c.awaiting[key] = append(c.awaiting[key], h)
			}
		}
	}
	return c
}

func (c *cluster) hostOf(node *snapshot.Node) *host {
	return c.hosts[node.Location.Domains[topology.Host]]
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

// count adds a host and all its pods to the counters, or with -1 takes them out.
func (c *cluster) count(h *host, delta int32) {
	c.counts.AddNode(h.at, delta)
	c.counts.AddPod(h.member, h.at, delta)
	for _, u := range h.units {
		c.counts.AddPod(u.shape.Rules.Member, h.at, delta)
	}
	if h.node != nil {
		c.fleet[poolZone{h.node.Pool, h.node.Zone}] += int(delta)
	} else {
		c.fleet[poolZone{h.menu.Pool, h.menu.Offers[h.offer].Zone}] += int(delta)
	}
}

// remove takes a host out of the cluster, and gives back what it took from limits.
func (c *cluster) remove(h *host) {
	if h.node != nil && h.node.Leaving {
		return
	}
	charges, wasClosed := h.charges, h.closed
	if h.node != nil {
		charges = c.ledger.chargesOf(h.node)
	}
	h.closed = true
	c.count(h, -1)
	c.ledger.pay(charges, -1)
	c.onRollBack(func() {
		h.closed = wasClosed
		c.count(h, 1)
		c.ledger.pay(charges, 1)
	})
}

// equip makes a new host the given purchase, in place of any earlier one.
func (c *cluster) equip(h *host, next purchase) {
	previous := h.purchase
	set := func(to purchase) {
		id := c.next()
		if h.menu != nil {
			id = h.at.Domains[topology.Host]
			c.count(h, -1)
			c.ledger.pay(h.charges, -1)
		}
		if h.purchase = to; to.menu == nil {
			return
		}
		site := to.menu.Site(to.offer)
		h.at, h.member, h.sizes = site.Location, site.Member, nil
		h.at.Domains = slices.Clone(h.at.Domains)
		h.at.Domains[topology.Host] = id
		for _, offer := range to.core {
			if size := to.menu.Size(offer); !slices.Contains(h.sizes, size) {
				h.sizes = append(h.sizes, size)
			}
		}
		c.count(h, 1)
		c.ledger.pay(h.charges, 1)
	}
	set(next)
	c.onRollBack(func() { set(previous) })
}

// put places a pod, whether or not it fits.
func (c *cluster) put(u *unit, h *host, bindings []*binding) {
	if u.turn == 0 {
		u.turn = c.next()
	}
	c.attach(u, h, bindings)
	c.onRollBack(func() {
		c.detach(u)
		u.turn = 0
	})
}

// lift takes a placed pod off its host.
func (c *cluster) lift(u *unit) {
	h, bindings, turn, shape := u.host, u.bindings, u.turn, u.shape
	c.detach(u)
	u.turn = 0
	c.onRollBack(func() {
		u.turn, u.shape = turn, shape
		c.attach(u, h, bindings)
	})
}

func (c *cluster) attach(u *unit, h *host, bindings []*binding) {
	u.host, u.bindings, h.units = h, bindings, append(h.units, u)
	h.boughtFor = max(h.boughtFor, len(h.units))
	c.tally(u, 1)
}

func (c *cluster) detach(u *unit) {
	c.tally(u, -1)
	h, at := u.host, len(u.host.units)-1
	for h.units[at] != u {
		at--
	}
	h.units, u.host, u.bindings = slices.Delete(h.units, at, at+1), nil, nil
}

func (c *cluster) tally(u *unit, delta int) {
	h := u.host
	h.used.Add(u.shape.Requests, int64(delta))
	c.counts.AddPod(u.shape.Rules.Member, h.at, int32(delta))
	for _, shared := range u.shape.Shared {
		had := h.hasVolume(shared.Attachment)
		if h.shared == nil {
			h.shared = map[volume.Attachment]int{}
		}
		if h.shared[shared.Attachment] += delta; had != h.hasVolume(shared.Attachment) {
			h.used.Bump(shared.Dim, int64(delta))
		}
	}
	for _, b := range u.bindings {
		c.hold(b, delta)
	}
}

func (h *host) hasVolume(id volume.Attachment) bool {
	return h.shared[id] > 0 || h.node != nil && h.node.Attached.Has(id)
}

// needOf is what a pod adds to the host, where its shared volumes may be attached already.
func (h *host) needOf(shape *snapshot.Shape) resources.Vector {
	if len(shape.Shared) == 0 {
		return shape.Requests
	}
	need := slices.Clone(shape.Bulk)
	for _, shared := range shape.Shared {
		if h.hasVolume(shared.Attachment) {
			need[shared.Dim]--
		}
	}
	return need
}

func (h *host) hasRoom(need resources.Vector) bool {
	for _, size := range h.sizes {
		if size.Lacks(h.used, need) >= 0 {
			return false
		}
	}
	return !h.closed
}

// admits reports whether a host's labels and taints let the pods of a shape in.
func (c *cluster) admits(h *host, shape *snapshot.Shape) bool {
	where := shape.Where
	if h.node == nil {
		if h.menu.Pool.Static {
			return h.menu.Admits(where, h.core)
		}
		return h.within(shape.Offers)
	}
	answers := c.admitted[where]
	if answers == nil {
		answers = make([]int8, len(c.hosts))
		c.admitted[where] = answers
	}
	id := h.at.Domains[topology.Host]
	if answers[id] == 0 {
		if answers[id] = -1; h.node.Admits(where) {
			answers[id] = 1
		}
	}
	return answers[id] > 0 && (!h.node.Vague || !dependsOnSite(&shape.Rules))
}

// within reports whether a new host is in the mask, whichever of its offerings it gets.
func (h *host) within(mask *snapshot.Mask) bool {
	return !slices.ContainsFunc(h.core, func(offer int) bool { return !mask.Menus[h.menu.ID].Has(offer) })
}

// dependsOnSite reports whether it matters to these rules which zone, or which other domain, a node is in.
func dependsOnSite(rules *topology.Rules) bool {
	wide := func(c *topology.Counter) bool { return c.Key >= topology.Zone }
	return len(rules.Seek) > 0 || slices.ContainsFunc(rules.Member, wide) || slices.ContainsFunc(rules.Avoid, wide) ||
		slices.ContainsFunc(rules.Spread, func(s topology.Spread) bool { return wide(s.Counter) })
}
