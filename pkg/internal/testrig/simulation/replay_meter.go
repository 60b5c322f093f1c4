package simulation

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/commitment"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/awssim"
)

const freshPlanInterval = 10 * time.Minute

// Report is what a replay cost. Pods are those of the workloads, without DaemonSets'. Prices are in dollars an hour.
type Report struct {
	// MeanCostPerHour is the bill for every NodeClaim, from its launch until it is gone.
	MeanCostPerHour float64 `json:"meanCostPerHour"`
	// MeanBoundPerHour is for the cheapest fractions of nodes that cover the CPU and memory requested at each moment.
	MeanBoundPerHour float64 `json:"meanBoundPerHour"`
	OverBound        float64 `json:"overBound"`
	// MeanFreshPlanPerHour is for a plan from nothing, made every ten minutes. Only a trace with volumes has it.
	MeanFreshPlanPerHour float64 `json:"meanFreshPlanPerHour,omitempty"`
	OverFreshPlan        float64 `json:"overFreshPlan,omitempty"`
	// IncompleteFreshPlans counts those that left some pod without a node.
	IncompleteFreshPlans int `json:"incompleteFreshPlans,omitempty"`
	// SavingsPlansUsed is the share that nodes used of the Savings Plans, as far as the bound says that the load could.
	SavingsPlansUsed float64 `json:"savingsPlansUsed,omitempty"`
	// Excess says where the money goes. Its parts add up to OverBound.
	Excess Excess `json:"excess"`

	Evictions           int     `json:"evictions"`
	EvictionsPerPodHour float64 `json:"evictionsPerPodHour"`
	// EvictedTwice counts the evictions of pods whose predecessor was evicted less than an hour before.
	EvictedTwice int `json:"evictedTwiceInAnHour"`
	// Moves leaves out the removals of empty nodes.
	Moves       int     `json:"moves"`
	MovesUndone int     `json:"movesUndone"`
	ShareUndone float64 `json:"shareUndone"`
	Launches    int     `json:"launches"`

	MeanPods               float64 `json:"meanPods"`
	MeanNodes              float64 `json:"meanNodes"`
	MeanShareOnLargestNode float64 `json:"meanShareOnLargestNode"`
	// ServiceDownSeconds adds up the time that Deployments had no ready pod. WorkloadDownSeconds adds StatefulSets.
	ServiceDownSeconds  int `json:"serviceDownSeconds"`
	WorkloadDownSeconds int `json:"workloadDownSeconds"`
	// PodWaitSeconds is from a pod's creation until it is ready. PodsNeverReady were deleted before that.
	PodWaitSeconds map[string]float64 `json:"podWaitSeconds"`
	PodsNeverReady int                `json:"podsNeverReady"`
}

// Excess splits the bill above the bound, in shares of the bound. A node's excess is its price, less what its pods'
// requests are worth at the bound's prices.
type Excess struct {
	// Starting nodes are not Ready yet, and Leaving ones are in a move or deleted. Empty ones are neither.
	Starting float64 `json:"starting"`
	Leaving  float64 `json:"leaving"`
	Empty    float64 `json:"empty"`
	// The other nodes cost too much by the room that is not used, and by being of types that are dear for their room.
	UnusedRoom float64 `json:"unusedRoom"`
	DearTypes  float64 `json:"dearTypes"`
	// Pending is negative: the bound counts the pods that have no node.
	Pending float64 `json:"pending"`
}

// totals are sums over seconds, and counts.
type totals struct {
	seconds, bill, bound, nodes, pods, largest float64
	planUsed, planUsable                       float64
	evictions, moves, undone, launches         int
}

// meter measures a replay. Of berth it reads only the NodeClaims.
type meter struct {
	r            *replay
	prices       []unitPrice
	services     []*app
	savingsPlans commitment.List
	claims       []*meteredClaim
	byProviderID map[string]*liveNode
	// undone says of each move that there has been, by ID, whether it was undone.
	undone map[string]bool

	pods, ready int
	demand      resources

	began time.Time
	// row is the totals at the table's last row.
	total, row totals
	result     Report
	waits      []float64
	freshPlans []float64
}

type meteredClaim struct {
	*v1.NodeClaim
	node *liveNode
	move marks.Removal
}

func newMeter(r *replay) *meter {
	return &meter{r: r, byProviderID: map[string]*liveNode{}, undone: map[string]bool{}}
}

// begin forgets all that came before, but for the launches.
func (m *meter) begin() {
	m.r.w.say("the first pods are ready")
	m.savingsPlans = lo.Reject(m.r.w.options.Settings().Commitments,
		func(c commitment.Commitment, _ int) bool { return c.Kind == commitment.ReservedInstances })
	m.began, m.total, m.result, m.waits = m.r.w.now(), totals{launches: m.total.launches}, Report{}, nil
	if m.r.Table != nil {
		fmt.Fprintln(m.r.Table, "   until     bill    bound    over  nodes   pods  evictions  moves  undone  launches")
	}
}

func (m *meter) started(p *livePod) {
	m.ready++
	m.waits = append(m.waits, p.readyAt.Sub(p.CreationTimestamp.Time).Seconds())
}

func (m *meter) retired(p *livePod) {
	m.pods, m.demand = m.pods-1, m.demand.minus(p.app.each)
	if p.ready {
		m.ready--
	} else {
		m.result.PodsNeverReady++
	}
}

func (m *meter) evicted(p *livePod) {
	now, again := m.r.w.now(), ""
	m.total.evictions++
	if since := now.Sub(p.evictedAt); since < time.Hour {
		m.result.EvictedTwice++
		again = fmt.Sprintf(", again after %s", since)
	}
	m.r.w.say("evict %s (%dm) from %s%s", p.Name, p.app.each.cpu, p.Spec.NodeName, again)
}

func (m *meter) observeClaim(c change, claim *v1.NodeClaim) {
	if c.old == nil {
		m.claims = append(m.claims, &meteredClaim{NodeClaim: claim})
		m.total.launches++
	}
	known, _ := lo.Find(m.claims, func(known *meteredClaim) bool { return known.UID == claim.UID })
	before, w := *known, m.r.w
	known.NodeClaim, known.node = claim, m.byProviderID[claim.Status.ProviderID]
	known.move, _ = marks.RemovalOf(claim.Annotations)
	if before.node == nil && known.node != nil {
		w.say("launch %s", m.describe(known))
	}
	if move := known.move; move.ID != "" && move.ID != before.move.ID {
		w.say("move %s (%s, %d for %d) takes %s",
			move.ID, move.Reason, len(move.Replacements), len(move.Sources), m.describe(known))
		if !lo.HasKey(m.undone, move.ID) && move.Reason != string(v1.DisruptionReasonEmpty) {
			m.undone[move.ID] = false
			m.total.moves++
		}
	}
	undone, counted := m.undone[before.move.ID]
	if counted && !undone && known.move.ID == "" && claim.DeletionTimestamp == nil {
		w.say("move %s is undone after %s", before.move.ID, w.now().Sub(before.move.Started))
		m.undone[before.move.ID] = true
		m.total.undone++
	}
	if c.removed {
		w.say("remove %s, after %s", m.describe(known), w.now().Sub(claim.CreationTimestamp.Time))
		m.claims = without(m.claims, known)
	}
}

func (m *meter) describe(claim *meteredClaim) string {
	n := claim.node
	if n == nil {
		return claim.Name
	}
	return fmt.Sprintf("%s = %s: %s in %s, $%.3f, %d pods worth $%.3f", claim.Name, n.instance.PrivateDNSName,
		n.instance.Type.Name, n.instance.Zone, n.instance.Price, n.workers, m.price().of(n.work))
}

// price is the one at which the present demand is worth the bound.
func (m *meter) price() unitPrice {
	return slices.MaxFunc(m.prices, func(a, b unitPrice) int { return cmp.Compare(a.of(m.demand), b.of(m.demand)) })
}

// sample adds one second.
func (m *meter) sample() error {
	price, daemons, t, excess := m.price(), m.r.daemonRequests(), &m.total, &m.result.Excess
	pending, largest := m.demand, 0
	for _, claim := range m.claims {
		n := claim.node
		if n == nil {
			continue
		}
		t.bill, pending, largest = t.bill+n.instance.Price, pending.minus(n.work), max(largest, n.workers)
		switch wasted := n.instance.Price - price.of(n.work); {
		case claim.DeletionTimestamp != nil || claim.move.ID != "":
			excess.Leaving += wasted
		case !n.ready:
			excess.Starting += wasted
		case n.workers == 0:
			excess.Empty += wasted
		default:
			unused := price.of(n.allocatable.minus(daemons).minus(n.work))
			excess.UnusedRoom, excess.DearTypes = excess.UnusedRoom+unused, excess.DearTypes+wasted-unused
		}
	}
	excess.Pending -= price.of(pending)
	m.sampleSavingsPlans(price.of(m.demand))
	t.seconds, t.bound, t.largest = t.seconds+1, t.bound+price.of(m.demand), t.largest+share(largest, m.pods)
	t.nodes, t.pods = t.nodes+float64(len(m.claims)), t.pods+float64(m.pods)
	for _, a := range m.services {
		if a.ready == 0 && a.replicas > 0 {
			m.result.WorkloadDownSeconds++
			m.result.ServiceDownSeconds += lo.Ternary(a.kind == kindDeployment, 1, 0)
		}
	}

	elapsed := m.r.w.now().Sub(m.began)
	if m.r.Table != nil && elapsed%m.r.Period == 0 {
		m.printRow(elapsed)
	}
	if len(m.r.volumes) == 0 || elapsed%freshPlanInterval != freshPlanInterval/2 {
		return nil
	}
	cost, err := m.r.freshPlan()
	m.freshPlans = append(m.freshPlans, cost)
	return err
}

// sampleSavingsPlans counts in dollars on demand, and each plan as if it were the only one.
func (m *meter) sampleSavingsPlans(bound float64) {
	for _, plan := range m.savingsPlans {
		usable := min(bound, plan.PerHour/(1-plan.Discount))
		m.total.planUsable += usable
		m.total.planUsed += min(usable, lo.SumBy(m.claims, func(claim *meteredClaim) float64 {
			if n := claim.node; n != nil && n.instance.CapacityType == awssim.OnDemand &&
				(plan.Family == "" || strings.HasPrefix(n.instance.Type.Name, plan.Family+".")) {
				return n.instance.Price
			}
			return 0
		}))
	}
}

func (m *meter) printRow(elapsed time.Duration) {
	t, last := m.total, m.row
	seconds, bill, bound := t.seconds-last.seconds, t.bill-last.bill, t.bound-last.bound
	fmt.Fprintf(m.r.Table, "%8s %8.2f %8.2f %6.1f%% %6.1f %6.0f %10d %6d %7d %9d\n",
		epoch.Add(elapsed).Format(time.TimeOnly), bill/seconds, bound/seconds, 100*share(bill-bound, bound),
		(t.nodes-last.nodes)/seconds, (t.pods-last.pods)/seconds,
		t.evictions-last.evictions, t.moves-last.moves, t.undone-last.undone, t.launches-last.launches)
	m.row = t
	for _, claim := range m.claims {
		if n := claim.node; n != nil && n.Node != nil {
			m.r.w.say("have %s, CPU %.0f%%, memory %.0f%%, %d taints", m.describe(claim),
				100*share(n.used.cpu, n.allocatable.cpu), 100*share(n.used.memory, n.allocatable.memory),
				len(n.Spec.Taints))
		}
	}
}

func (m *meter) report() *Report {
	r, t := m.result, m.total
	r.MeanCostPerHour, r.MeanBoundPerHour = rounded(t.bill, t.seconds, 2), rounded(t.bound, t.seconds, 2)
	r.OverBound = rounded(t.bill-t.bound, t.bound, 3)
	if fresh := lo.Mean(m.freshPlans); fresh > 0 {
		r.MeanFreshPlanPerHour, r.OverFreshPlan = rounded(fresh, 1, 2), rounded(t.bill/t.seconds-fresh, fresh, 3)
	}
	r.SavingsPlansUsed = rounded(t.planUsed, t.planUsable, 4)
	e := &r.Excess
	for _, part := range []*float64{&e.Starting, &e.Leaving, &e.Empty, &e.UnusedRoom, &e.DearTypes, &e.Pending} {
		*part = rounded(*part, t.bound, 3)
	}
	r.Evictions, r.EvictionsPerPodHour = t.evictions, rounded(float64(t.evictions), t.pods/3600, 3)
	r.Moves, r.MovesUndone, r.ShareUndone, r.Launches = t.moves, t.undone, rounded(t.undone, t.moves, 3), t.launches
	r.MeanPods, r.MeanNodes = rounded(t.pods, t.seconds, 0), rounded(t.nodes, t.seconds, 1)
	r.MeanShareOnLargestNode = rounded(t.largest, t.seconds, 2)
	if slices.Sort(m.waits); len(m.waits) > 0 {
		r.PodWaitSeconds = map[string]float64{"mean": rounded(lo.Mean(m.waits), 1, 1), "max": slices.Max(m.waits)}
		for _, percent := range []int{50, 90, 99} {
			r.PodWaitSeconds[fmt.Sprint("p", percent)] = m.waits[len(m.waits)*percent/100]
		}
	}
	return &r
}

// share is 0 of nothing.
func share[T int | int64 | float64](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// rounded is share, to so many decimal places.
func rounded[T int | float64](part, whole T, places int) float64 {
	return math.Round(share(part, whole)*math.Pow10(places)) / math.Pow10(places)
}
