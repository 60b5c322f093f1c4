package solver

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// Result is a plan, in terms of the snapshot's own pods and nodes. Its lists, and the pods in them, are sorted.
type Result struct {
	New      []*NewNode
	Existing []Gain
	Unplaced []Unplaced
	// Chunks are those of the buffers. No other list has them, but for the unplaced ones of a move for price.
	Chunks []Chunk
	// LowerBound is a price that no set of new nodes for the same pods can beat. A move's result has none.
	LowerBound float64
	// Extras are those of the new nodes, and the surplus CPU credits that the placed pods add on old ones.
	Extras float64
	// Covered is how much more of the list prices the commitments pay. It is negative if a move leaves some idle.
	Covered float64

	snap *snapshot.Snapshot
	// runs holds the pods of each run that has reported.
	runs [][]*podInfo
}

// Gain is the pods that an existing node, or one in flight, is to take.
type Gain struct {
	Node *snapshot.Node
	Pods []*snapshot.Pod
	// used is all that the solve has put on the node so far.
	used resources.Vector
}

// Unplaced is a pod that gets no node.
type Unplaced struct {
	Pod    *snapshot.Pod
	Reason plan.Reason
	// Subject is the object, rule or resource at fault.
	Subject string
	Message string
}

// NewNode is a node to launch.
type NewNode struct {
	// Name is unique within the result, and is not the name that the claim will get.
	Name                             string
	Pool                             *snapshot.Pool
	InstanceType, Zone, CapacityType string
	// Price is that of the planned offering, and WorstPrice that of the dearest that the claim allows.
	Price, WorstPrice float64
	Pods, Chunks      []*snapshot.Pod
	// Options is the number of offerings that the claim allows.
	Options int
	// Headroom is true if its type was chosen for the pods that are expected next too.
	Headroom bool
	// Template and Offer are the planned offering, and Need what the pods take of it.
	Template *snapshot.NodeTemplate
	Offer    int
	Need     resources.Vector

	space   *resources.Space
	choice  choice
	relaxed bool
	beside  map[string][]uint32
}

// Cost is the price of the new nodes.
func (r *Result) Cost() float64 {
	total := 0.0
	for _, node := range r.New {
		total += node.Price
	}
	return total
}

// Bill ranks results by hourly cost. Unlike the plan's BillChangePerHour, it counts CPU credits and penalties.
func (r *Result) Bill() float64 { return r.Cost() + r.Extras - r.Covered }

// Order lists the placed pods in an order in which the scheduler accepts each on its node.
func (r *Result) Order() []*snapshot.Pod {
	infos := slices.DeleteFunc(slices.Concat(r.runs...),
		func(p *podInfo) bool { return p.node == nil || p.pod.Spare() })
	slices.SortFunc(infos, func(a, b *podInfo) int { return int(a.turn - b.turn) })
	pods := make([]*snapshot.Pod, len(infos))
	for i, p := range infos {
		pods[i] = p.pod
	}
	return pods
}

// report adds the run's decisions to a result.
func (r *run) report(result *Result) {
	result.runs = append(result.runs, r.pods)
	result.Unplaced = append(result.Unplaced, r.failures()...)
	pods := map[*nodeInfo][]*snapshot.Pod{}
	var gainers []*nodeInfo
	for _, p := range r.pods {
		if n := p.node; n != nil {
			if pods[n] == nil && n.Existing != nil {
				gainers = append(gainers, n)
			}
			pods[n] = append(pods[n], p.pod)
		}
	}
	for _, n := range gainers {
		added := lo.SumBy(pods[n], func(pod *snapshot.Pod) int64 { return pod.Shape.Requests.At(resources.CPU) })
		result.Extras += n.extrasWith(0) - n.extrasWith(-added)
		result.Existing = append(result.Existing, Gain{Node: n.Existing, Pods: pods[n], used: slices.Clone(n.Used)})
	}
	result.Covered += r.idleAtFirst - r.ledger.idle(nil)
	headroom := math.Inf(1)
	if r.move != nil && r.move.MaxPrice > 0 {
		headroom = max(1, (r.move.MaxPrice-result.Extras+result.Covered)/(r.price()+priceTolerance)*(1-1e-6))
	}
	recorded := r.move != nil
	for _, n := range r.fresh {
		if n.Closed {
			continue
		}
		offer := n.template.Offers[n.offer]
		result.Extras += n.extrasWith(0)
		node := &NewNode{
			Pool: n.template.Pool, InstanceType: offer.Type.Name, Zone: offer.Zone, CapacityType: offer.CapacityType,
			Price: offer.Price, Headroom: n.enlarged,
			Pods: pods[n], Template: n.template, Offer: n.offer, Need: slices.Clone(n.Used),
			space: r.snap.Space, choice: r.widen(n, (offer.Price+priceTolerance)*headroom), relaxed: n.relaxed,
		}
		for _, other := range node.choice.offers {
			price := fallbackPrice(n.template, n.offer, other, n.Used.At(resources.CPU))
			node.WorstPrice, node.Options = max(node.WorstPrice, price), node.Options+1
		}
		if !recorded {
			node.beside, recorded = r.beside(), true
		}
		result.New = append(result.New, node)
	}
	r.reportChunks(result)
}

// finish sorts the result, merges what several runs gave one node, and names the new nodes.
func (r *Result) finish() {
	slices.SortStableFunc(r.Unplaced, func(a, b Unplaced) int { return strings.Compare(a.Pod.Name, b.Pod.Name) })
	gains := lo.PartitionBy(r.Existing, func(g Gain) *snapshot.Node { return g.Node })
	r.Existing = r.Existing[:0]
	for _, parts := range gains {
		gain := parts[len(parts)-1]
		for _, earlier := range parts[:len(parts)-1] {
			gain.Pods = append(gain.Pods, earlier.Pods...)
			slices.SortFunc(gain.Pods, func(a, b *snapshot.Pod) int { return strings.Compare(a.Name, b.Name) })
		}
		r.Existing = append(r.Existing, gain)
	}
	slices.SortFunc(r.Existing, func(a, b Gain) int { return strings.Compare(a.Node.Name, b.Node.Name) })
	slices.SortStableFunc(r.New, func(a, b *NewNode) int {
		return cmp.Or(strings.Compare(a.Pool.Name, b.Pool.Name), cmp.Compare(b.Price, a.Price),
			strings.Compare(a.Zone, b.Zone))
	})
	numbers := map[*snapshot.Pool]int{}
	taken := map[string]bool{}
	for _, node := range r.New {
		for node.Name == "" || r.snap.Node(node.Name) != nil || taken[node.Name] {
			numbers[node.Pool]++
			node.Name = node.Pool.Name + "-" + strconv.Itoa(numbers[node.Pool])
		}
		taken[node.Name] = true
	}
}

// Plan puts the result in the public format, all but its SolveSeconds.
func (r *Result) Plan() plan.Plan {
	p := plan.Plan{
		Nodes: []plan.Node{}, Existing: []plan.Existing{}, Unplaced: []plan.Unplaced{}, Removed: []plan.Removed{},
		Buffers: r.Buffers(), Warnings: r.snap.Warnings, CostPerHour: roundPrice(r.Cost()),
		LowerBoundPerHour: math.Floor(r.LowerBound*1e6) / 1e6,
	}
	for _, template := range r.snap.Templates {
		p.EstimatedPrices = p.EstimatedPrices || template.Catalog.EstimatedPrices
	}
	for _, node := range r.New {
		p.Nodes = append(p.Nodes, node.Plan())
		p.ExtrasPerHour += node.Template.Fittings
	}
	p.ExtrasPerHour, p.CoveredPerHour = roundPrice(p.ExtrasPerHour), roundPrice(r.Covered)
	p.BillChangePerHour = roundPrice(p.CostPerHour + p.ExtrasPerHour - p.CoveredPerHour)
	for _, gain := range r.Existing {
		node := gain.Node
		existing := plan.Existing{
			Name: node.Name, InstanceType: node.InstanceType, Zone: node.Zone, CapacityType: node.CapacityType,
			Pods: names(gain.Pods), Usage: usage(r.snap.Space, node.Sizes[0], gain.used),
		}
		if node.Pool != nil {
			existing.NodePool = node.Pool.Name
		}
		p.Existing = append(p.Existing, existing)
	}
	for _, u := range r.Unplaced {
		p.Unplaced = append(p.Unplaced,
			plan.Unplaced{Pod: u.Pod.Name, Reason: u.Reason, Message: u.Message, Subject: u.Subject})
	}
	for _, node := range r.snap.Nodes {
		if node.Leaving && slices.ContainsFunc(node.Pods(), func(pod *snapshot.Pod) bool {
			return pod.Volumes != nil
		}) {
			removed := plan.Removed{
				Name: node.Name, InstanceType: node.InstanceType, Zone: node.Zone, CapacityType: node.CapacityType,
				PricePerHour: node.Price, Reason: "Terminating",
			}
			if node.Pool != nil {
				removed.NodePool = node.Pool.Name
			}
			p.Removed = append(p.Removed, removed)
		}
	}
	return p
}

// Plan puts the node in the public format.
func (n *NewNode) Plan() plan.Node {
	node := plan.Node{
		Name: n.Name, NodePool: n.Pool.Name, InstanceType: n.InstanceType, Zone: n.Zone, CapacityType: n.CapacityType,
		PricePerHour: n.Price, ExtrasPerHour: roundPrice(n.Template.Fittings),
		Labels: n.Template.Labels(n.Offer), Pods: names(n.Pods),
		Usage: usage(n.space, n.Template.Size(n.Offer), n.Need),
	}
	if len(n.Chunks) > 0 {
		node.Buffers = lo.CountValuesBy(n.Chunks, (*snapshot.Pod).Workload)
	}
	for _, t := range n.choice.types[1:] {
		node.Alternatives = append(node.Alternatives, t.Name)
	}
	return node
}

// Room is what the node has for pods other than those of DaemonSets.
func (n *NewNode) Room() corev1.ResourceList { return n.space.List(n.Template.Size(n.Offer).Room) }

func roundPrice(price float64) float64 { return math.Round(price*1e7) / 1e7 }

func names(pods []*snapshot.Pod) []string {
	all := make([]string, len(pods))
	for i, pod := range pods {
		all[i] = pod.Name
	}
	return all
}

func usage(space *resources.Space, size *snapshot.Size, used resources.Vector) plan.Usage {
	fill := func(dim int) plan.Fill {
		return plan.Fill{Used: size.Base.At(dim) + used.At(dim), Total: size.Limit(dim, used)}
	}
	u := plan.Usage{MilliCPU: fill(resources.CPU), MemoryBytes: fill(resources.Memory), Pods: fill(resources.Pods)}
	for dim := range size.Total {
		if driver, ok := space.Driver(dim); ok && fill(dim).Used > 0 && fill(dim).Total < resources.Unlimited {
			if u.Attachments == nil {
				u.Attachments = map[string]plan.Fill{}
			}
			u.Attachments[driver] = fill(dim)
		}
	}
	return u
}
