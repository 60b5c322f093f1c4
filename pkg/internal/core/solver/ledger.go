package solver

import (
	"slices"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// ledger keeps what is left of each pool's limits and of each reservation.
type ledger struct {
	left []int64
	// pools holds the account of each pool's first limit.
	pools        map[*snapshot.Pool]int
	reservations map[string]int
	// charged holds, by account and instance type, one more than what a node takes, or 0 until that is asked.
	charged [][]int64
	pair    []packer.Charge
}

func newLedger(snap *snapshot.Snapshot) *ledger {
	l := &ledger{pools: map[*snapshot.Pool]int{}, reservations: map[string]int{}}
	for _, pool := range snap.Pools {
		l.pools[pool] = len(l.left)
		for _, limit := range pool.Limits {
			l.left = append(l.left, limit.Max-limit.Used)
			l.charged = append(l.charged, nil)
		}
	}
	for _, node := range snap.Nodes {
		if node.Reservation != nil && !node.Leaving {
			account := l.reservation(*node.Reservation)
			l.left[account]--
		}
	}
	return l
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
func (l *ledger) chargesFor(menu *snapshot.Menu, offers ...int) []packer.Charge {
	return l.appendCharges(nil, menu, offers...)
}

// chargesForPair is chargesFor without an allocation. Its answer holds until the next call.
func (l *ledger) chargesForPair(menu *snapshot.Menu, offer, other int) []packer.Charge {
	l.pair = l.appendCharges(l.pair[:0], menu, offer, other)
	return l.pair
}

func (l *ledger) appendCharges(charges []packer.Charge, menu *snapshot.Menu, offers ...int) []packer.Charge {
	for i := range menu.Pool.Limits {
		charge := packer.Charge{Account: l.pools[menu.Pool] + i}
		if l.charged[charge.Account] == nil {
			l.charged[charge.Account] = make([]int64, len(menu.Types))
		}
		for _, offer := range offers {
			t := menu.Offers[offer].Type
			known := &l.charged[charge.Account][t.ID]
			if *known == 0 {
				*known = menu.Pool.Limits[i].Charge(t.Capacity) + 1
			}
			charge.Amount = max(charge.Amount, *known-1)
		}
		charges = append(charges, charge)
	}
	if offer := &menu.Offers[offers[0]]; offer.Remaining != nil {
		charges = append(charges, packer.Charge{Account: l.reservation(*offer), Amount: 1})
	}
	return charges
}

func (l *ledger) chargesOf(node *snapshot.Node) []packer.Charge {
	charges := make([]packer.Charge, len(node.Charges))
	for i, amount := range node.Charges {
		charges[i] = packer.Charge{Account: l.pools[node.Pool] + i, Amount: amount}
	}
	return charges
}

// short returns an account that cannot pay its charge once refund has been given back, or -1.
// A pool that is already past one limit launches nothing.
func (l *ledger) short(charges, refund []packer.Charge) int {
	for _, charge := range charges {
		left := l.left[charge.Account]
		if at := slices.IndexFunc(refund, func(c packer.Charge) bool { return c.Account == charge.Account }); at >= 0 {
			left += refund[at].Amount
		}
		if charge.Amount > left {
			return charge.Account
		}
	}
	return -1
}

func (l *ledger) pay(charges []packer.Charge, times int64) {
	for _, charge := range charges {
		l.left[charge.Account] -= charge.Amount * times
	}
}
