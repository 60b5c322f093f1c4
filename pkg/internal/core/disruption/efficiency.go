package disruption

import (
	"math"

	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// blends is how many ways of weighing memory against CPU a tariff has: from a 64th of a core for each GiB, up to 4.
const blends = 33

// tariff holds, for each blend, the most of it that a dollar an hour buys in a pool.
type tariff [blends]float64

func blend(i int, milliCPU, bytes float64) float64 {
	return milliCPU/1000 + bytes/(1<<30)*math.Exp2(float64(i)/4-6)
}

func tariffOf(pool *snapshot.Pool, capacityType string) *tariff {
	var t tariff
	for _, menu := range pool.Menus {
		cheapest := map[int]bool{}
		for id := range menu.Allowed.All() {
			offer := menu.Offers[id]
			if offer.CapacityType != capacityType || offer.Price == 0 || cheapest[offer.Type.ID] {
				continue
			}
			cheapest[offer.Type.ID] = true
			room := menu.Size(id).Room
			for i := range t {
				t[i] = max(t[i], blend(i, float64(room[resources.CPU]), float64(room[resources.Memory]))/offer.Price)
			}
		}
	}
	return &t
}

// efficiencies estimates, without the solver, what share of each node's price its pods would cost if they were packed
// perfectly. It only decides where the search looks first. A node that has no price to compare is rated by how full it is.
func (p *pass) efficiencies(nodes []*snapshot.Node) map[*snapshot.Node]float64 {
	type market struct {
		pool         *snapshot.Pool
		capacityType string
	}
	tariffs, rated := map[market]*tariff{}, make(map[*snapshot.Node]float64, len(nodes))
	for _, n := range nodes {
		m := market{n.Pool, n.CapacityType}
		if tariffs[m] == nil {
			tariffs[m] = tariffOf(n.Pool, n.CapacityType)
		}
		if tariffs[m][0] == 0 || n.Price == 0 {
			rated[n] = fullness(n)
			continue
		}
		l := p.costs.load(n)
		for i, most := range tariffs[m] {
			rated[n] = max(rated[n], blend(i, l.cpu, l.memory)/most/n.Price)
		}
	}
	return rated
}

// fullness is the larger of the shares of a node's CPU and memory that are taken.
func fullness(n *snapshot.Node) float64 {
	share := func(dim int) float64 {
		return float64(n.Sizes[0].Base.At(dim)) / float64(max(1, n.Sizes[0].Total.At(dim)))
	}
	return max(share(resources.CPU), share(resources.Memory))
}
