package solver

import (
	"cmp"
	"math"
	"slices"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/packer"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// nodeSurcharge makes the packer prefer fewer nodes at one price, and gives a free reservation a price above zero.
const nodeSurcharge = 1e-6

const (
	// creditSteps is at how many loads above its baseline a burstable type is priced.
	creditSteps = 6
	// leastCover is the share of a spot node's room that another type must have, to count for its variety.
	leastCover = 0.9
)

// binType is the offering behind a bin. offeringClass holds the offerings that admit the same pods.
type binType struct {
	template      *snapshot.NodeTemplate
	offer         int
	offeringClass bitset.Set
	bin           packer.Bin
}

// roomsOf returns what a size has for this subproblem. Where slots are shared there is one answer for each number of
// network interfaces, since more pods leave fewer attachments.
func (sub *subproblem) roomsOf(rooms []packer.Vec, size *snapshot.Size) []packer.Vec {
	room := sub.project(size.Room)
	for i := range sub.dims {
		room[i] = min(room[i], sub.demand[i])
	}
	slots, addresses := slices.Index(sub.dims, size.SlotsDim), slices.Index(sub.dims, resources.Addresses)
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
		variant[slots] = max(0, min(room[slots],
			float64(int64(size.Slots.Limit(int(pods)))-size.Base.At(size.SlotsDim))))
		if variant[addresses] >= 0 {
			rooms = append(rooms, variant)
		}
		if variant[addresses] >= most {
			return rooms
		}
	}
}

// milliCPU is the CPU of a room. The packer does not see CPU where it neither runs out nor costs credits.
func (sub *subproblem) milliCPU(room *packer.Vec) int64 {
	if cpu := slices.Index(sub.dims, resources.CPU); cpu >= 0 {
		return int64(room[cpu])
	}
	return 0
}

// stepCPU adds to a burstable type's rooms some with less CPU, down to what needs no surplus credits.
func (sub *subproblem) stepCPU(rooms []packer.Vec, free int64) []packer.Vec {
	free = max(0, free)
	for _, room := range rooms {
		for step, most := int64(0), sub.milliCPU(&room); step < creditSteps && most > free; step++ {
			room[slices.Index(sub.dims, resources.CPU)] = float64(free + (most-free)*step/creditSteps)
			rooms = append(rooms, room)
		}
	}
	return rooms
}

// binTypesOf lists the offerings of an offering class that no other beats in price, room and charges.
func (r *run) binTypesOf(sub *subproblem, class offeringClass, classID int) []binType {
	var binTypes, priced []binType
	var rooms []packer.Vec
	var last *snapshot.Size
	var others peers
	for offer := range class.offers.All() {
		size := class.template.Size(offer)
		if size == last && class.template.Offers[offer].Remaining == nil && !r.ledger.committed() {
			continue
		}
		if last = size; class.template.Offers[offer].Penalty > 0 {
			last = nil
		}
		charges := r.ledger.chargesFor(class.template, offer)
		if r.ledger.short(charges, nil) >= 0 {
			continue
		}
		rooms = sub.roomsOf(rooms[:0], size)
		if burst := class.template.Offers[offer].Type.Burst; burst.Rate > 0 {
			rooms = sub.stepCPU(rooms, burst.Baseline-size.Base.At(resources.CPU))
		}
		for _, room := range rooms {
			next := binType{template: class.template, offer: offer, offeringClass: class.offers}
			price := class.template.Offers[offer].Price + class.template.Extras(offer, sub.milliCPU(&room))
			price += r.attempt.nodeCost
			next.bin = packer.Bin{Price: price + nodeSurcharge, Room: room, OfferingClass: classID, Charges: charges}
			unbeaten := func(bt binType) bool { return !sub.beaten(&bt.bin, binTypes) }
			priced = r.coveredBins(priced[:0], next, sub.problem.Accounts)
			if wantsVariety(class.template, offer) {
				if !slices.ContainsFunc(priced, unbeaten) || !r.leaveVariety(sub, &next, &others) {
					continue
				}
				priced = r.coveredBins(priced[:0], next, sub.problem.Accounts)
			}
			for _, bt := range priced {
				if unbeaten(bt) {
					binTypes = append(binTypes, bt)
				}
			}
		}
	}
	return binTypes
}

// beaten reports whether one of the earlier bin types is as good in every way.
func (sub *subproblem) beaten(bin *packer.Bin, earlier []binType) bool {
next:
	for at := len(earlier) - 1; at >= 0; at-- {
		other := &earlier[at].bin
		for d := range sub.dims {
			if other.Room[d] < bin.Room[d] {
				continue next
			}
		}
		if other.Price > bin.Price || len(other.Charges) > len(bin.Charges) {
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

// peers are an offering class's offerings and their rooms, worked out once for all its bin types.
type peers struct {
	offers []peer
	// rooms has an entry for each size.
	rooms [][]packer.Vec
	// covers and partial are working space.
	covers  []float64
	partial []*peer
}

type peer struct {
	offer, size int
	charges     []packer.Charge
}

// spendsMore reports whether the peer takes more of some limit of the pool than a bin type does.
func (p *peer) spendsMore(bt *binType) bool {
	for i, charge := range bt.bin.Charges[:len(bt.template.Pool.Limits)] {
		if p.charges[i].Amount > charge.Amount {
			return true
		}
	}
	return false
}

func (p *peers) fill(sub *subproblem, bt *binType, l *ledger) {
	sizes := map[*snapshot.Size]int{}
	for offer := range bt.offeringClass.All() {
		size := bt.template.Size(offer)
		if _, known := sizes[size]; !known {
			sizes[size], p.rooms = len(p.rooms), append(p.rooms, sub.roomsOf(nil, size))
		}
		p.offers = append(p.offers, peer{offer, sizes[size], l.chargesFor(bt.template, offer)})
	}
	p.covers = make([]float64, len(p.rooms))
}

// nearest returns the room that covers most of a bin's, and how much.
func (sub *subproblem) nearest(rooms []packer.Vec, bin *packer.Vec) (best *packer.Vec, most float64) {
	for i := range rooms {
		cover := 1.0
		for d := range sub.dims {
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

// leaveVariety shrinks a bin to what the other offerings that its launch must allow can hold too. A spot bin that has
// few of those is made dearer, so that the packer turns to the sizes that many types share.
func (r *run) leaveVariety(sub *subproblem, bt *binType, others *peers) bool {
	if others.offers == nil {
		others.fill(sub, bt, r.ledger)
	}
	planned, milliCPU, ceiling := bt.template.Offers[bt.offer], sub.milliCPU(&bt.bin.Room), math.Inf(1)
	spot, minValues := planned.CapacityType == v1.CapacityTypeSpot, len(bt.template.Pool.MinValues) > 0
	if spot {
		ceiling = max(planned.Price, min(planned.Price*SpotCeiling, planned.Type.OnDemandPrice())) + priceTolerance
	}
	core, charges, relaxed := r.variety(bt.template, bt.offer, func(yield func(int, bool) bool) {
		// Those that cover the whole bin come first, and mostly there are enough of them.
		covers, partial := others.covers, others.partial[:0]
		offer := func(other *peer) bool {
			return fallbackPrice(bt.template, bt.offer, other.offer, milliCPU) > ceiling ||
				r.ledger.short(r.ledger.chargesForPair(bt.template, bt.offer, other.offer), nil) >= 0 ||
				yield(other.offer, covers[other.size] >= leastCover)
		}
		for size := range covers {
			covers[size] = -1
		}
		for i := range others.offers {
			other := &others.offers[i]
			if bt.template.Offers[other.offer].Price > ceiling {
				break
			}
			// Only minValues is worth more of a limit.
			if !differOnlyInType(bt.template, bt.offer, other.offer) || !minValues && other.spendsMore(bt) {
				continue
			}
			if covers[other.size] < 0 {
				_, covers[other.size] = sub.nearest(others.rooms[other.size], &bt.bin.Room)
			}
			switch cover := covers[other.size]; {
			case cover == 0, cover < leastCover && !minValues:
			case cover < 1:
				partial = append(partial, other)
			case !offer(other):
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
			if !offer(other) {
				return
			}
		}
	})
	if relaxed && !r.snap.Settings.RelaxMinValues {
		return false
	}
	shrunk := bt.bin.Room
	for _, other := range core[1:] {
		room, _ := sub.nearest(sub.roomsOf(nil, bt.template.Size(other)), &bt.bin.Room)
		for d := range sub.dims {
			shrunk[d] = min(shrunk[d], room[d])
		}
	}
	bt.bin.Room, bt.bin.Charges = shrunk, charges
	if spot && len(core) < spotVariety {
		// The fewer the types, the likelier the loss of the node. It is still worth more than one on demand.
		stake := max(0, min(planned.Price, (planned.Type.OnDemandPrice()-planned.Price)/2))
		bt.bin.Price += stake * (1/float64(len(core)) - 1.0/spotVariety)
	}
	return true
}
