package solver

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/commitment"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// The first accounts are the caps on the whole cluster. The pools' limits follow, then the commitments, and then the
// reservations.
const (
	maxNodes = iota
	maxHourlyCost
	capCount
)

// perDollar is the unit of the account maxHourlyCost.
const perDollar = 1e9

// ledger keeps, in one account each, what is left of the cluster's caps, the pools' limits and the reservations.
type ledger struct {
	settings *snapshot.Settings
	left     []int64
	// capsLeft is the least that the caps have had left between moves.
	capsLeft [capCount]int64
	// pastCaps is by how much the cluster is past them, until a move under way has had to count that.
	pastCaps [capCount]int64
	// pools holds the account of each pool's first limit.
	pools        map[*snapshot.Pool]int
	reservations map[string]int
	allowances   *commitment.Allowances
	// firstAllowance is the account of the first of them, and spare is working space.
	firstAllowance int
	spare          []int64
	// charged holds, by template and then by limit and instance type, one more than what a node takes of the limit, or
	// 0 until that is asked.
	charged [][]int64
	pair    []packer.Charge
}

func newLedger(snap *snapshot.Snapshot) *ledger {
	l := &ledger{
		settings: &snap.Settings, pools: map[*snapshot.Pool]int{}, reservations: map[string]int{},
		left: []int64{int64(snap.Settings.MaxNodes), costUnits(snap.Settings.MaxHourlyCost)},
	}
	for _, pool := range snap.Pools {
		l.pools[pool] = len(l.left)
		for _, limit := range pool.Limits {
			l.left = append(l.left, limit.Max-limit.Used)
		}
	}
	l.charged, l.allowances, l.firstAllowance = make([][]int64, len(snap.Templates)), snap.Allowances, len(l.left)
	for _, allowance := range lo.FromPtr(snap.Allowances).All {
		l.left = append(l.left, costUnits(allowance.Dollars))
	}
	for _, node := range snap.Nodes {
		l.pay(l.appendUsageOf(l.appendCapsOf(nil, node), node), 1)
		if node.Reservation != nil && !node.Leaving {
			account := l.reservation(*node.Reservation)
			l.left[account]--
		}
	}
	// A cluster that is past a cap may still replace nodes with as many, at the same price.
	for account := range capCount {
		l.left[account], l.pastCaps[account] = max(0, l.left[account]), max(0, -l.left[account])
		l.capsLeft[account] = l.left[account]
	}
	return l
}

func costUnits(dollars float64) int64 { return int64(math.Round(min(dollars, 1e9) * perDollar)) }

// beginMove takes back what earlier moves have freed of the caps, since any of them may yet be called off.
func (l *ledger) beginMove(underway bool) {
	for account := range capCount {
		l.capsLeft[account] = min(l.capsLeft[account], l.left[account])
		if l.left[account] = l.capsLeft[account]; underway {
			l.left[account], l.pastCaps[account] = l.left[account]-l.pastCaps[account], 0
		}
	}
}

// reservation finds an account by what the reservation is, since several classes may select the same one.
func (l *ledger) reservation(offer offerings.Offer) int {
	name := offer.Type.Name + " " + offer.Zone + " " + offer.Labels[awsv1.LabelCapacityReservationID]
	account, ok := l.reservations[name]
	if !ok {
		account = len(l.left)
		l.reservations[name], l.left = account, append(l.left, int64(*offer.Remaining))
	}
	return account
}

// chargesFor returns what a launch takes if it gets the worst of these offerings.
func (l *ledger) chargesFor(template *snapshot.NodeTemplate, offers ...int) []packer.Charge {
	return l.appendCharges(nil, template, offers...)
}

// chargesForPair is chargesFor without an allocation. Its answer holds until the next call.
func (l *ledger) chargesForPair(template *snapshot.NodeTemplate, offer, other int) []packer.Charge {
	l.pair = l.appendCharges(l.pair[:0], template, offer, other)
	return l.pair
}

func (l *ledger) appendCharges(
	charges []packer.Charge, template *snapshot.NodeTemplate, offers ...int,
) []packer.Charge {
	for i := range template.Pool.Limits {
		charge := packer.Charge{Account: l.pools[template.Pool] + i}
		if l.charged[template.ID] == nil {
			l.charged[template.ID] = make([]int64, len(template.Pool.Limits)*len(template.Types))
		}
		for _, offer := range offers {
			t := template.Offers[offer].Type
			known := &l.charged[template.ID][i*len(template.Types)+t.ID]
			if *known == 0 {
				*known = template.Pool.Limits[i].Charge(t.Capacity) + 1
			}
			charge.Amount = max(charge.Amount, *known-1)
		}
		charges = append(charges, charge)
	}
	worst := 0.0
	for _, offer := range offers {
		worst = max(worst, template.Offers[offer].Price)
	}
	charges = l.appendCaps(charges, worst)
	if offer := &template.Offers[offers[0]]; offer.Remaining != nil {
		charges = append(charges, packer.Charge{Account: l.reservation(*offer), Amount: 1})
	}
	return l.appendUsage(charges, template.Allowance(offers[0]), template.Offers[offers[0]].Price)
}

// appendCaps adds what a node of this price takes of the caps that are set.
func (l *ledger) appendCaps(charges []packer.Charge, price float64) []packer.Charge {
	if l.settings.MaxNodes > 0 {
		charges = append(charges, packer.Charge{Account: maxNodes, Amount: 1})
	}
	if l.settings.MaxHourlyCost > 0 {
		charges = append(charges, packer.Charge{Account: maxHourlyCost, Amount: costUnits(price)})
	}
	return charges
}

func (l *ledger) appendCapsOf(charges []packer.Charge, node *snapshot.Node) []packer.Charge {
	if !node.CountsTowardCaps() {
		return charges
	}
	return l.appendCaps(charges, node.WorstPrice())
}

// chargesOf returns what a node that exists has taken.
func (l *ledger) chargesOf(node *snapshot.Node) []packer.Charge {
	charges := make([]packer.Charge, len(node.Charges))
	for i, amount := range node.Charges {
		charges[i] = packer.Charge{Account: l.pools[node.Pool] + i, Amount: amount}
	}
	return l.appendUsageOf(l.appendCapsOf(charges, node), node)
}

// short returns an account that cannot pay its charge once refund has been given back, or -1.
// A pool that is already past one limit launches nothing.
func (l *ledger) short(charges, refund []packer.Charge) int {
	for _, charge := range charges {
		left := l.left[charge.Account]
		if at := slices.IndexFunc(refund, func(c packer.Charge) bool { return c.Account == charge.Account }); at >= 0 {
			left += refund[at].Amount
		}
		if charge.Amount > left && !l.isAllowance(charge.Account) {
			return charge.Account
		}
	}
	return -1
}

// appendTightest adds the cap or limit that can pay its charge the fewest times, if there is one.
func (l *ledger) appendTightest(accounts []int, charges []packer.Charge) []int {
	tightest, fewest := -1, math.Inf(1)
	for _, charge := range charges {
		times := float64(l.left[charge.Account]) / float64(charge.Amount)
		if charge.Account < l.firstAllowance && times < fewest {
			tightest, fewest = charge.Account, times
		}
	}
	if tightest < 0 {
		return accounts
	}
	return append(accounts, tightest)
}

// refusal words a cap, or a limit of the pool, that is too low for a pod.
func (l *ledger) refusal(pool *snapshot.Pool, account int) volume.Refusal {
	const tooLittle = "too little for any node that holds the pod"
	refusal := volume.Refusal{Reason: plan.LimitExceeded}
	switch account {
	case maxNodes:
		refusal.Subject = "--max-nodes"
		refusal.Message = fmt.Sprintf("its node would pass the cluster's cap of %d nodes (--max-nodes)",
			l.settings.MaxNodes)
	case maxHourlyCost:
		refusal.Subject = "--max-hourly-cost"
		refusal.Message = fmt.Sprintf("the cluster's cap of $%g an hour (--max-hourly-cost) leaves $%.4f, %s",
			l.settings.MaxHourlyCost, float64(l.left[account])/perDollar, tooLittle)
	default:
		limit := pool.Limits[account-l.pools[pool]]
		refusal.Subject = "NodePool " + pool.Name
		refusal.Message = fmt.Sprintf("%s: its limit of %s %s leaves %s, %s", refusal.Subject,
			resources.Format(limit.Resource, limit.Max), limit.Resource,
			resources.Format(limit.Resource, max(0, l.left[account])), tooLittle)
	}
	return refusal
}

func (l *ledger) pay(charges []packer.Charge, times int64) {
	for _, charge := range charges {
		l.left[charge.Account] -= charge.Amount * times
	}
}
