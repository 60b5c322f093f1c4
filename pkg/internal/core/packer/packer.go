// Package packer buys bins for items at the least price that a counted amount of work can find. It knows only numbers:
// the solver turns pods and offerings into its terms, and checks every node that it proposes.
//
// A small linear program over the total demand prices each dimension. The packer fills trial nodes of the bins that
// those prices favour, buys the one with the most value for its price, and repeats. Then it repacks the most wasteful
// nodes a few at a time.
package packer

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// MaxDims is the most dimensions that a problem can have.
const MaxDims = 8

// Vec holds whole amounts, which a float64 keeps exactly.
type Vec [MaxDims]float64

// Item is a number of pods that can take each other's place.
type Item struct {
	Need  Vec
	Count int
	// Group decides which bins admit the item.
	Group int
	// Counted lists the per-node counters that the item raises, and Caps those that keep it off a node.
	Counted []int
	Caps    []Cap
}

// Cap admits an item only while a per-node counter is below a value.
type Cap struct{ Counter, Below int }

// Bin is a kind of node that can be bought.
type Bin struct {
	Price float64
	Room  Vec
	// Lane decides which items it admits.
	Lane    int
	Charges []Charge
}

// Charge is what one node takes from an account, such as a pool's limit.
type Charge struct {
	Account int
	Amount  int64
}

// Problem is what Pack solves.
type Problem struct {
	Dims  int
	Items []Item
	// Bins are sorted by price.
	Bins []Bin
	// Lanes lists, for each lane, the groups that its bins admit.
	Lanes [][]int
	// Families gives each group a number from zero up. Groups of one family choose among like bins, as those that
	// differ only in their zone do, and are priced together.
	Families []int
	Accounts []int64
	Counters int
	// Quick leaves out most of the search for a cheaper packing.
	Quick bool
}

// Node is a bin with its contents.
type Node struct {
	Bin   int
	Takes []Take
}

// Take is so many of one item.
type Take struct{ Item, Count int }

// Pack returns nodes for as many of the items as the bins and the accounts allow. Equal problems get equal answers.
func Pack(problem *Problem) []Node {
	p := newPacker(problem)
	all := make([]Take, len(problem.Items))
	for i, item := range problem.Items {
		all[i] = Take{i, item.Count}
	}
	whole := p.newStock(all)
	whole.reprice()
	prices, bound := slices.Clone(whole.prices), whole.bound()
	bought := p.improve(whole.buyAll(), prices, bound)
	nodes := make([]Node, len(bought))
	for i, load := range bought {
		nodes[i] = Node{Bin: load.bin, Takes: load.takes}
	}
	return nodes
}

// packer holds what all parts of one Pack share.
type packer struct {
	*Problem
	accounts []int64
	families int
	// admits is by lane, then group; laneBins and familyBins list bins, cheapest first.
	admits     [][]bool
	laneBins   [][]int
	familyBins [][]int
	// left counts, by item, what the stock at work has not placed. perNode is the most that one node can take.
	left, perNode []int
	// urge is how much sooner than others an item should be placed.
	urge []float64
	// order ranks the items so that any stretch of them is a fair sample, with the hard ones early.
	order  []int
	filler filler
	lp     simplex
	random *rand.Rand
	// work counts steps of roughly equal cost, in place of a clock.
	work int
}

func newPacker(problem *Problem) *packer {
	p := &packer{
		Problem: problem, accounts: slices.Clone(problem.Accounts), families: slices.Max(problem.Families) + 1,
		left: make([]int, len(problem.Items)), perNode: make([]int, len(problem.Items)), random: rand.New(rand.NewPCG(1, 1)),
	}
	p.filler = filler{packer: p, counts: make([]int, problem.Counters)}
	p.laneBins, p.familyBins = make([][]int, len(p.Lanes)), make([][]int, p.families)
	laneFamilies := make([][]int, len(p.Lanes))
	for lane, groups := range p.Lanes {
		p.admits = append(p.admits, make([]bool, len(p.Families)))
		for _, group := range groups {
			p.admits[lane][group] = true
			if !slices.Contains(laneFamilies[lane], p.Families[group]) {
				laneFamilies[lane] = append(laneFamilies[lane], p.Families[group])
			}
		}
	}
	for b := range p.Bins {
		lane := p.Bins[b].Lane
		p.laneBins[lane] = append(p.laneBins[lane], b)
		for _, family := range laneFamilies[lane] {
			p.familyBins[family] = append(p.familyBins[family], b)
		}
	}
	for i := range p.Items {
		item := &p.Items[i]
		p.perNode[i] = item.Count
		for _, limit := range item.Caps {
			if slices.Contains(item.Counted, limit.Counter) {
				p.perNode[i] = min(p.perNode[i], limit.Below)
			}
		}
	}
	p.rankItems()
	return p
}

// How much a pick favours a large item, one that few lanes admit, and one that needs many nodes.
const (
	sizeUrge   = 0.10
	tiedUrge   = 0.10
	cappedUrge = 0.50
)

func (p *packer) rankItems() {
	var total Vec
	for i := range p.Items {
		p.add(&total, &p.Items[i].Need, p.Items[i].Count)
	}
	lanes := make([]int, len(p.Families))
	for _, groups := range p.Lanes {
		for _, group := range groups {
			lanes[group]++
		}
	}
	size, bySize := make([]float64, len(p.Items)), make([]int, len(p.Items))
	for i := range p.Items {
		bySize[i] = i
		for d := range p.Dims {
			size[i] += p.Items[i].Need[d] / max(1, total[d])
		}
	}
	slices.SortStableFunc(bySize, func(a, b int) int { return cmp.Compare(size[a], size[b]) })
	p.urge, p.order = make([]float64, len(p.Items)), make([]int, len(p.Items))
	for rank, i := range bySize {
		item := &p.Items[i]
		p.urge[i] = sizeUrge*float64(rank)/float64(len(bySize)) + tiedUrge*(1-float64(lanes[item.Group])/float64(len(p.Lanes)))
		// A step of the golden ratio visits all sizes evenly.
		p.order[i] = int(uint32(rank) * 2654435769 >> 2)
		if len(item.Caps) > 0 {
			p.urge[i] += cappedUrge
			p.order[i] /= 1 + (item.Count+p.perNode[i]-1)/p.perNode[i]
		}
	}
}

func (p *packer) add(to, v *Vec, times int) {
	for d := range p.Dims {
		to[d] += v[d] * float64(times)
	}
}

func (p *packer) fits(need, room *Vec) bool {
	for d := range p.Dims {
		if need[d] > room[d] {
			return false
		}
	}
	return true
}

func (p *packer) dot(a, b *Vec) float64 {
	sum := 0.0
	for d := range p.Dims {
		sum += a[d] * b[d]
	}
	return sum
}

// affordable returns how many nodes of a bin the accounts can pay for, up to most.
func (p *packer) affordable(bin, most int) int {
	for _, charge := range p.Bins[bin].Charges {
		if charge.Amount > 0 {
			most = int(min(int64(most), p.accounts[charge.Account]/charge.Amount))
		}
	}
	return most
}

func (p *packer) charge(bin, times int) {
	for _, charge := range p.Bins[bin].Charges {
		p.accounts[charge.Account] -= charge.Amount * int64(times)
	}
}

// cheapest returns the cheapest affordable bin of a lane that holds need and costs less than below, or -1.
func (p *packer) cheapest(lane int, need *Vec, below float64) int {
	for i, b := range p.laneBins[lane] {
		bin := &p.Bins[b]
		if bin.Price >= below {
			p.work += i / 2
			break
		}
		if p.fits(need, &bin.Room) && p.affordable(b, 1) > 0 {
			p.work += i / 2
			return b
		}
	}
	return -1
}
