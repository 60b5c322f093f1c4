package solver

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/topology"
)

// nodeSurcharge makes the packer prefer fewer nodes at one price, and gives a free reservation a price above zero.
const nodeSurcharge = 1e-6

// market is lots that can share nodes, with the offerings worth buying for them, in the packer's terms.
type market struct {
	lots    []*lot
	problem packer.Problem
	// sales is by bin.
	sales []sale
	// dims are the dimensions that the packer sees, and demand their totals.
	dims   []int
	demand packer.Vec
}

// sale is the offering behind a bin. lane holds the offerings that admit the same pods.
type sale struct {
	menu  *snapshot.Menu
	offer int
	lane  bitset.Set
	bin   packer.Bin
}

// lane is a set of offerings, of one capacity type, that lie in the same masks.
type lane struct {
	menu   *snapshot.Menu
	offers bitset.Set
	masks  []*snapshot.Mask
}

func (r *run) marketsOf(lots []*lot) []*market {
	var masks []*snapshot.Mask
	for _, group := range groupBy(lots, func(l *lot) *snapshot.Mask { return l.stageMask }) {
		masks = append(masks, group[0].stageMask)
	}
	links := newPartition[*snapshot.Mask]()
	lanes := lanesOf(r.snap, masks)
	for _, l := range lanes {
		links.join(l.masks...)
	}
	var markets []*market
	for _, group := range groupBy(lots, func(l *lot) *snapshot.Mask { return links.root(l.stageMask) }) {
		root := links.root(group[0].stageMask)
		own := slices.DeleteFunc(slices.Clone(lanes), func(l lane) bool { return links.root(l.masks[0]) != root })
		markets = append(markets, r.newMarket(group, own))
	}
	return markets
}

func lanesOf(snap *snapshot.Snapshot, masks []*snapshot.Mask) []lane {
	var lanes []lane
	for _, menu := range snap.Menus {
		var all bitset.Set
		for _, mask := range masks {
			if offers := mask.Menus[menu.ID]; offers != nil {
				all = all.Or(offers)
			}
		}
		if all == nil {
			continue
		}
		parts := []bitset.Set{all}
		for _, offers := range menu.Values(v1.LabelCapacityType) {
			parts = bitset.Split(parts, offers)
		}
		for _, mask := range masks {
			parts = bitset.Split(parts, mask.Menus[menu.ID])
		}
		slices.SortFunc(parts, func(a, b bitset.Set) int { return a.First() - b.First() })
		for _, offers := range parts {
			l := lane{menu: menu, offers: offers}
			for _, mask := range masks {
				if mask.Menus[menu.ID].Has(offers.First()) {
					l.masks = append(l.masks, mask)
				}
			}
			lanes = append(lanes, l)
		}
	}
	return lanes
}

func (r *run) newMarket(lots []*lot, lanes []lane) *market {
	m := &market{}
	m.chooseDims(lots, lanes)
	groups, counters := map[*snapshot.Mask]int{}, map[*topology.Counter]int{}
	families := map[string]int{}
	for _, l := range m.lots {
		group, ok := groups[l.stageMask]
		if !ok {
			group, groups[l.stageMask] = len(groups), len(groups)
			m.problem.Families = append(m.problem.Families, number(families, r.typesOf(l.stageMask)))
		}
		item := packer.Item{Need: m.project(l.need), Count: len(l.units), Group: group}
		for _, c := range l.local.Member {
			item.Counted = append(item.Counted, number(counters, c))
		}
		for _, c := range l.local.Avoid {
			item.Caps = append(item.Caps, packer.Cap{Counter: number(counters, c), Below: 1})
		}
		for _, spread := range l.local.Spread {
			limit := packer.Cap{Counter: number(counters, spread.Counter), Below: int(spread.MaxSkew)}
			if !spread.Self {
				limit.Below++
			}
			item.Caps = append(item.Caps, limit)
		}
		m.problem.Items = append(m.problem.Items, item)
	}
	m.problem.Dims, m.problem.Counters = len(m.dims), len(counters)
	for _, l := range lanes {
		var admitted []int
		for _, mask := range l.masks {
			if group, ok := groups[mask]; ok {
				admitted = append(admitted, group)
			}
		}
		if admitted != nil {
			m.sales = append(m.sales, r.salesOf(m, l, len(m.problem.Lanes))...)
			m.problem.Lanes = append(m.problem.Lanes, admitted)
		}
	}
	m.listBins()
	return m
}

func number[K comparable](numbers map[K]int, key K) int {
	if _, ok := numbers[key]; !ok {
		numbers[key] = len(numbers)
	}
	return numbers[key]
}

func (m *market) listBins() {
	slices.SortStableFunc(m.sales, func(a, b sale) int { return cmp.Compare(a.bin.Price, b.bin.Price) })
	m.problem.Bins = make([]packer.Bin, len(m.sales))
	for i := range m.sales {
		m.problem.Bins[i] = m.sales[i].bin
	}
}

// typesOf names a mask by its instance types and capacity types, blind to zones and pools.
func (r *run) typesOf(mask *snapshot.Mask) string {
	var types bitset.Set
	for _, menu := range r.snap.Menus {
		if offers := mask.Menus[menu.ID]; offers != nil {
			own := bitset.New(2 * len(menu.Types))
			spot := menu.Values(v1.LabelCapacityType)[v1.CapacityTypeSpot]
			for offer := range offers.All() {
				if id := 2 * menu.Offers[offer].Type.ID; spot.Has(offer) {
					own.Add(id + 1)
				} else {
					own.Add(id)
				}
			}
			types = types.Or(own)
		}
	}
	// Zones sell slightly different types. Masks of about the same breadth, from the same cheapest type up, price alike.
	breadth := uint64(math.Round(math.Log2(float64(types.Len() + 1))))
	if types.Len() < 32 {
		name, _ := binary.Append(nil, binary.LittleEndian, []uint64(types))
		return string(name)
	}
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, breadth), uint64(types.First())))
}

// chooseDims keeps the dimensions in which some offering could run out. Lots that need one beyond the packer's reach
// are left to be placed one at a time.
func (m *market) chooseDims(lots []*lot, lanes []lane) {
	var demand resources.Vector
	for _, l := range lots {
		for dim, amount := range l.need {
			demand.Bump(dim, min(amount, (resources.Unlimited/2-demand.At(dim))/int64(len(l.units)))*int64(len(l.units)))
		}
	}
	scarce := make([]bool, len(demand))
	scarce[resources.Pods] = true
	for _, l := range lanes {
		for offer := range l.offers.All() {
			size := l.menu.Size(offer)
			for dim, amount := range demand {
				scarce[dim] = scarce[dim] || amount > size.Room[dim]
			}
			if size.Slots != nil && demand.At(size.SlotsDim) > 0 {
				scarce[size.SlotsDim], scarce[resources.Addresses] = true, true
			}
		}
	}
	var beyond []int
	for dim := range scarce {
		if scarce[dim] && len(m.dims) < packer.MaxDims {
			m.dims = append(m.dims, dim)
		} else if scarce[dim] {
			beyond = append(beyond, dim)
		}
	}
	m.demand = m.project(demand)
	m.lots = slices.DeleteFunc(lots, func(l *lot) bool {
		return slices.ContainsFunc(beyond, func(dim int) bool { return l.need.At(dim) > 0 })
	})
}

func (m *market) project(v resources.Vector) (projected packer.Vec) {
	for i, dim := range m.dims {
		projected[i] = float64(v.At(dim))
	}
	return projected
}

// roomsOf returns what a size has for this market. Where slots are shared there is one answer for each number of
// network interfaces, since more pods leave fewer attachments.
func (m *market) roomsOf(rooms []packer.Vec, size *snapshot.Size) []packer.Vec {
	room := m.project(size.Room)
	for i := range m.dims {
		room[i] = min(room[i], m.demand[i])
	}
	slots, addresses := slices.Index(m.dims, size.SlotsDim), slices.Index(m.dims, resources.Addresses)
	if addresses >= 0 {
		room[addresses] = min(room[addresses], float64(size.Room[resources.Pods]))
	}
	if size.Slots == nil || slots < 0 || addresses < 0 {
		return append(rooms, room)
	}
	taken, most := size.Base.At(resources.Addresses), room[addresses]
	for pods := int64(0); ; {
		pods += int64(max(1, size.Slots.PodsPerInterface))
		variant := room
		variant[addresses] = min(most, float64(pods-taken))
		variant[slots] = max(0, min(room[slots], float64(int64(size.Slots.Limit(int(pods)))-size.Base.At(size.SlotsDim))))
		if variant[addresses] >= 0 {
			rooms = append(rooms, variant)
		}
		if variant[addresses] >= most {
			return rooms
		}
	}
}

// salesOf lists the offerings of a lane that no other beats in price, room and charges.
func (r *run) salesOf(m *market, l lane, laneID int) []sale {
	var sales []sale
	var rooms []packer.Vec
	var last *snapshot.Size
	for offer := range l.offers.All() {
		size := l.menu.Size(offer)
		if size == last && l.menu.Offers[offer].Remaining == nil {
			continue
		}
		last = size
		charges := r.ledger.chargesFor(l.menu, offer)
		if r.ledger.short(charges, nil) >= 0 {
			r.limited = r.limited || l.menu.Offers[offer].Remaining == nil
			continue
		}
		rooms = m.roomsOf(rooms[:0], size)
		for _, room := range rooms {
			next := sale{menu: l.menu, offer: offer, lane: l.offers}
			next.bin = packer.Bin{Price: l.menu.Offers[offer].Price + nodeSurcharge, Room: room, Lane: laneID, Charges: charges}
			if !m.beaten(&next.bin, sales) && (!wantsVariety(l.menu, offer) || r.leaveVariety(m, &next) && !m.beaten(&next.bin, sales)) {
				sales = append(sales, next)
			}
		}
	}
	return sales
}

// beaten reports whether one of the earlier sales, which are no dearer, is as good in every way.
func (m *market) beaten(bin *packer.Bin, earlier []sale) bool {
next:
	for at := len(earlier) - 1; at >= 0; at-- {
		other := &earlier[at].bin
		for d := range m.dims {
			if other.Room[d] < bin.Room[d] {
				continue next
			}
		}
		if len(other.Charges) > len(bin.Charges) {
			continue
		}
		for i, charge := range other.Charges {
			if charge.Account != bin.Charges[i].Account || charge.Amount > bin.Charges[i].Amount {
				continue next
			}
		}
		return true
	}
	return false
}

// leaveVariety shrinks a bin to what the other offerings that its launch must allow can hold too.
func (r *run) leaveVariety(m *market, s *sale) bool {
	type candidate struct {
		offer int
		cover float64
		room  packer.Vec
	}
	var candidates []candidate
	var rooms []packer.Vec
	for offer := range s.lane.All() {
		best := candidate{offer: offer}
		rooms = m.roomsOf(rooms[:0], s.menu.Size(offer))
		for _, room := range rooms {
			cover := 1.0
			for d := range m.dims {
				if room[d] < s.bin.Room[d] {
					cover = min(cover, room[d]/s.bin.Room[d])
				}
			}
			if cover > best.cover {
				best.cover, best.room = cover, room
			}
		}
		if best.cover > 0 {
			candidates = append(candidates, best)
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.cover, a.cover) })
	core, relaxed := r.variety(s.menu, s.offer, func(yield func(int) bool) {
		for _, c := range candidates {
			if r.ledger.short(r.ledger.chargesFor(s.menu, s.offer, c.offer), nil) < 0 && !yield(c.offer) {
				return
			}
		}
	})
	if relaxed && !r.snap.Settings.RelaxMinValues {
		return false
	}
	for _, c := range candidates {
		if slices.Contains(core[1:], c.offer) {
			for d := range m.dims {
				s.bin.Room[d] = min(s.bin.Room[d], c.room[d])
			}
		}
	}
	s.bin.Charges = r.ledger.chargesFor(s.menu, core...)
	return true
}

func (m *market) pods() (pods int) {
	for _, l := range m.lots {
		pods += len(l.units)
	}
	return pods
}

func (m *market) isCharged() bool {
	return slices.ContainsFunc(m.sales, func(s sale) bool { return len(s.menu.Pool.Limits) > 0 })
}

// thrifty returns the market with the use of each account priced far above the nodes themselves.
func (m *market) thrifty(cheapest []packer.Node) *market {
	worth := 1.0
	for _, node := range cheapest {
		worth += 10 * m.problem.Bins[node.Bin].Price
	}
	thrifty := *m
	thrifty.sales = slices.Clone(m.sales)
	for i := range thrifty.sales {
		bin := &thrifty.sales[i].bin
		for _, charge := range bin.Charges[:len(thrifty.sales[i].menu.Pool.Limits)] {
			bin.Price += worth * float64(charge.Amount) / float64(max(1, m.problem.Accounts[charge.Account]))
		}
	}
	thrifty.listBins()
	return &thrifty
}

// freedom returns a function that counts the lanes open to a node's most tied pod.
func (m *market) freedom() func(packer.Node) int {
	lanes := make([]int, len(m.problem.Families))
	for _, groups := range m.problem.Lanes {
		for _, group := range groups {
			lanes[group]++
		}
	}
	return func(node packer.Node) int {
		fewest := len(m.problem.Lanes)
		for _, take := range node.Takes {
			fewest = min(fewest, lanes[m.problem.Items[take.Item].Group])
		}
		return fewest
	}
}
