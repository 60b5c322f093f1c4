package disruption

import (
	"cmp"
	"math"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// blends is how many ways of weighing memory against CPU a tariff has: from a 64th of a core for each GiB, up to 4.
const blends = 33

// tariff holds, for each blend, the most of it that a dollar an hour buys in a pool.
type tariff [blends]float64

var coresPerGiB = lo.Times(blends, func(i int) float64 { return math.Exp2(float64(i)/4 - 6) })

func blend(i int, milliCPU, bytes float64) float64 {
	return milliCPU/1000 + bytes/(1<<30)*coresPerGiB[i]
}

func tariffOf(pool *snapshot.Pool, capacityType string) *tariff {
	var t tariff
	for _, template := range pool.Templates {
		cheapest := map[int]bool{}
		for id := range template.Allowed.All() {
			offer := template.Offers[id]
			if offer.CapacityType != capacityType || offer.Price == 0 || cheapest[offer.Type.ID] {
				continue
			}
			cheapest[offer.Type.ID] = true
			room := template.Size(id).Room
			price := offer.Price + template.Extras(id, room[resources.CPU])
			for i := range t {
				t[i] = max(t[i], blend(i, float64(room[resources.CPU]), float64(room[resources.Memory]))/price)
			}
		}
	}
	return &t
}

type poolCapacity struct {
	pool         *snapshot.Pool
	capacityType string
}

// ratings remembers the efficiency of nodes, and the tariffs behind it.
type ratings struct {
	tariffs map[poolCapacity]*tariff
	nodes   map[*snapshot.Node]float64
}

func newRatings() ratings { return ratings{map[poolCapacity]*tariff{}, map[*snapshot.Node]float64{}} }

// efficiency estimates, without the solver, what share of a node's price its pods would cost if they were packed
// perfectly. It only decides where a search looks first. A node that has no price to compare is rated by how full it
// is.
func (p *pass) efficiency(n *snapshot.Node) float64 {
	rating, known := p.ratings.nodes[n]
	if known {
		return rating
	}
	m := poolCapacity{n.Pool, n.CapacityType}
	if p.ratings.tariffs[m] == nil {
		p.ratings.tariffs[m] = tariffOf(n.Pool, n.CapacityType)
	}
	if t, l := p.ratings.tariffs[m], p.costs.load(n); t[0] == 0 || n.Price == 0 {
		rating = n.Fullness()
	} else {
		for i, most := range t {
			rating = max(rating, blend(i, l.cpu, l.memory)/most/n.Bill())
		}
	}
	p.ratings.nodes[n] = rating
	return rating
}

// wasteOf estimates how much of the hourly price of berth's nodes among these buys nothing that their pods use.
func (p *pass) wasteOf(nodes []*snapshot.Node) (waste float64) {
	for _, n := range nodes {
		if n.Pool != nil {
			waste += n.Bill() * max(0, 1-p.efficiency(n))
		}
	}
	return waste
}

func (p *pass) worstFirst(a, b *snapshot.Node) int {
	return cmp.Compare(p.efficiency(a), p.efficiency(b))
}
