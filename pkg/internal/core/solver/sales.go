package solver

import (
	"cmp"
	"slices"

	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// nodeSurcharge makes the packer prefer fewer nodes at one price, and gives a free reservation a price above zero.
const nodeSurcharge = 1e-6

// sale is the offering behind a bin. lane holds the offerings that admit the same pods.
type sale struct {
	menu  *snapshot.Menu
	offer int
	lane  bitset.Set
	bin   packer.Bin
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
	var others peers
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
			if !m.beaten(&next.bin, sales) && (!wantsVariety(l.menu, offer) || r.leaveVariety(m, &next, &others) && !m.beaten(&next.bin, sales)) {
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

// peers are a lane's offerings and their rooms, worked out once for all its sales.
type peers struct {
	offers []peer
	// rooms has an entry for each size.
	rooms [][]packer.Vec
	// covers and partial are working space.
	covers  []float64
	partial []*peer
}

type peer struct {
	offer, size  int
	capacityType string
	charges      []packer.Charge
}

// spendsMore reports whether the peer takes more of some limit than a bin does.
func (p *peer) spendsMore(bin *packer.Bin) bool {
	for i, charge := range bin.Charges {
		if p.charges[i].Amount > charge.Amount {
			return true
		}
	}
	return false
}

func (p *peers) fill(m *market, s *sale, l *ledger) {
	sizes := map[*snapshot.Size]int{}
	for offer := range s.lane.All() {
		size := s.menu.Size(offer)
		if _, known := sizes[size]; !known {
			sizes[size], p.rooms = len(p.rooms), append(p.rooms, m.roomsOf(nil, size))
		}
		p.offers = append(p.offers, peer{offer, sizes[size], s.menu.Offers[offer].CapacityType, l.chargesFor(s.menu, offer)})
	}
	p.covers = make([]float64, len(p.rooms))
}

// nearest returns the room that covers most of a bin's, and how much.
func (m *market) nearest(rooms []packer.Vec, bin *packer.Vec) (best *packer.Vec, most float64) {
	for i := range rooms {
		cover := 1.0
		for d := range m.dims {
			if rooms[i][d] < bin[d] {
				cover = min(cover, rooms[i][d]/bin[d])
			}
		}
		if cover > most {
			best, most = &rooms[i], cover
		}
	}
	return best, most
}

// leaveVariety shrinks a bin to what the other offerings that its launch must allow can hold too.
func (r *run) leaveVariety(m *market, s *sale, others *peers) bool {
	if others.offers == nil {
		others.fill(m, s, r.ledger)
	}
	core, relaxed := r.variety(s.menu, s.offer, func(yield func(int) bool) {
		offer := func(other int) bool {
			return r.ledger.short(r.ledger.chargesForPair(s.menu, s.offer, other), nil) >= 0 || yield(other)
		}
		// Those that cover the whole bin come first, and mostly there are enough of them.
		covers, partial, capacityType := others.covers, others.partial[:0], s.menu.Offers[s.offer].CapacityType
		for size := range covers {
			covers[size] = -1
		}
		for i := range others.offers {
			other := &others.offers[i]
			// Only minValues is worth more of a limit.
			if other.capacityType != capacityType || len(s.menu.Pool.MinValues) == 0 && other.spendsMore(&s.bin) {
				continue
			}
			if covers[other.size] < 0 {
				_, covers[other.size] = m.nearest(others.rooms[other.size], &s.bin.Room)
			}
			switch cover := covers[other.size]; {
			case cover == 0:
			case cover < 1:
				partial = append(partial, other)
			case !offer(other.offer):
				return
			}
		}
		others.partial = partial
		slices.SortFunc(partial, func(a, b *peer) int {
			if covers[a.size] == covers[b.size] {
				return a.offer - b.offer
			}
			return cmp.Compare(covers[b.size], covers[a.size])
		})
		for _, other := range partial {
			if !offer(other.offer) {
				return
			}
		}
	})
	if relaxed && !r.snap.Settings.RelaxMinValues {
		return false
	}
	shrunk := s.bin.Room
	for _, other := range core[1:] {
		room, _ := m.nearest(m.roomsOf(nil, s.menu.Size(other)), &s.bin.Room)
		for d := range m.dims {
			shrunk[d] = min(shrunk[d], room[d])
		}
	}
	s.bin.Room, s.bin.Charges = shrunk, r.ledger.chargesFor(s.menu, core...)
	return true
}
