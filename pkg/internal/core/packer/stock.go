package packer

import (
	"cmp"
	"math"
	"slices"
)

// trials is how many bins are filled for one purchase.
const trials = 6

// stock is a set of items to be packed: the whole problem, or the contents of a few nodes.
type stock struct {
	*packer
	// lanes lists the items that each lane admits, in sampling order.
	lanes [][]int
	pods  int
	// demand and reach are by group: all that is left, and the part of it that caps would let onto one node.
	demand, reach []Vec
	groupPods     []int
	// crowd counts, for each counter, the nodes that its items need between them.
	crowd    map[int]float64
	prices   []price
	repriced []bool
}

// price is what a family's demand is worth.
type price struct {
	// unit is for one of each dimension, and node for taking one of the items that need the most nodes.
	unit   Vec
	node   float64
	nodes  float64
	demand Vec
	total  float64
}

// load is a filled bin.
type load struct {
	bin   int
	takes []Take
	used  Vec
	value float64
}

func (p *packer) newStock(takes []Take) *stock {
	s := &stock{
		packer: p, lanes: make([][]int, len(p.Lanes)), demand: make([]Vec, len(p.Families)), reach: make([]Vec, len(p.Families)),
		groupPods: make([]int, len(p.Families)), prices: make([]price, p.families), repriced: make([]bool, p.families),
	}
	var items []int
	for _, take := range takes {
		if p.left[take.Item] == 0 {
			items = append(items, take.Item)
		}
		s.change(take.Item, take.Count)
	}
	slices.SortFunc(items, func(a, b int) int { return cmp.Or(p.order[a]-p.order[b], a-b) })
	for lane := range s.lanes {
		for _, i := range items {
			if p.admits[lane][p.Items[i].Group] {
				s.lanes[lane] = append(s.lanes[lane], i)
			}
		}
	}
	p.work += len(items) * (20 + len(s.lanes))
	return s
}

// change adds so many of an item to the stock, or with a negative count takes them out.
func (s *stock) change(i, count int) {
	item := &s.Items[i]
	before := min(s.left[i], s.perNode[i])
	s.left[i] += count
	s.pods += count
	s.groupPods[item.Group] += count
	s.add(&s.demand[item.Group], &item.Need, count)
	s.add(&s.reach[item.Group], &item.Need, min(s.left[i], s.perNode[i])-before)
	s.repriced[s.Families[item.Group]] = false
	for _, limit := range item.Caps {
		if slices.Contains(item.Counted, limit.Counter) {
			if s.crowd == nil {
				s.crowd = map[int]float64{}
			}
			key := limit.Counter*s.families + s.Families[item.Group]
			if s.crowd[key] += float64(count) / float64(limit.Below); s.crowd[key] < 1e-6 {
				delete(s.crowd, key)
			}
		}
	}
}

func (s *stock) buy(l *load, times int) {
	for _, take := range l.takes {
		s.change(take.Item, -take.Count*times)
	}
	s.charge(l.bin, times)
}

// floorShare gives every dimension some worth, so that no item is worth nothing.
const floorShare = 0.001

// reprice solves the linear program of each family whose demand has changed.
func (s *stock) reprice() {
	for family, current := range s.repriced {
		if current {
			continue
		}
		s.repriced[family] = true
		next := price{nodes: 1}
		for group := range s.demand {
			if s.Families[group] == family {
				s.add(&next.demand, &s.demand[group], 1)
			}
		}
		for key, nodes := range s.crowd {
			if key%s.families == family {
				next.nodes = max(next.nodes, nodes)
			}
		}
		s.lp.reset(s.Dims + 1)
		for _, b := range s.familyBins[family] {
			if bin := &s.Bins[b]; s.isLive(bin.Lane) && s.affordable(b, 1) > 0 {
				s.lp.addBin(bin.Price, &bin.Room, &next.demand, next.nodes)
			}
		}
		worth := s.lp.solve()
		s.work += 10*len(s.lp.columns) + 3*len(s.crowd)
		for _, part := range worth {
			next.total += part
		}
		for d := range s.Dims {
			if next.demand[d] > 0 {
				next.unit[d] = (worth[d] + floorShare*next.total) / next.demand[d]
			}
		}
		if next.nodes > 1 {
			next.node = worth[s.Dims] / next.nodes
		}
		if next.demand == (Vec{}) {
			next.total = 0
		}
		s.prices[family] = next
	}
}

func (s *stock) isLive(lane int) bool {
	return slices.ContainsFunc(s.Lanes[lane], func(group int) bool { return s.groupPods[group] > 0 })
}

// bound is about the least that the stock can cost.
func (s *stock) bound() float64 {
	total := 0.0
	for family := range s.prices {
		total += s.prices[family].total
	}
	return total
}

// prospect is a bin with the most value for its price that a filling of it could reach.
type prospect struct {
	bin    int
	family int
	ratio  float64
}

// prospects lists the affordable bins under a price, the most promising first.
func (s *stock) prospects(found []prospect, below float64, most int) []prospect {
	for lane, groups := range s.Lanes {
		var reach Vec
		var families []int
		for _, group := range groups {
			if s.groupPods[group] > 0 {
				s.add(&reach, &s.reach[group], 1)
				if !slices.Contains(families, s.Families[group]) {
					families = append(families, s.Families[group])
				}
			}
		}
		for _, b := range s.laneBins[lane] {
			bin := &s.Bins[b]
			if families == nil || bin.Price >= below {
				break
			}
			best := prospect{bin: b}
			for _, family := range families {
				value := s.prices[family].node
				for d := range s.Dims {
					value += s.prices[family].unit[d] * min(bin.Room[d], reach[d])
				}
				if ratio := value / bin.Price; ratio >= best.ratio {
					best.family, best.ratio = family, ratio
				}
			}
			s.work += 2
			if (len(found) < most || best.ratio > found[most-1].ratio) && s.affordable(b, 1) > 0 {
				at, _ := slices.BinarySearchFunc(found, best, func(have, want prospect) int { return cmp.Or(cmp.Compare(want.ratio, have.ratio), -1) })
				found = slices.Insert(found[:min(len(found), most-1)], at, best)
			}
		}
	}
	return found
}

func (s *stock) ratio(l *load) float64 { return l.value / s.Bins[l.bin].Price }

// buyAll buys the best trial node, again and again, until nothing is left or nothing more fits.
func (s *stock) buyAll() []*load {
	var bought []*load
	// doubt holds how far short of its promise each bin fell when it was last filled, so that others get their turn.
	doubt := make([]float64, len(s.Bins))
	var prospects []prospect
	for s.pods > 0 {
		s.reprice()
		prospects = s.prospects(prospects[:0], math.Inf(1), 8*trials)
		best := s.bestLoad(prospects, doubt)
		if best == nil {
			// What is left may fit only bins that promise little.
			if best = s.bestLoad(s.prospects(prospects[:0], math.Inf(1), len(s.Bins)), doubt); best == nil {
				break
			}
		}
		times := s.repeats(best)
		s.buy(best, times)
		for range times {
			bought = append(bought, best)
		}
		s.trim()
	}
	for i := range s.left {
		s.left[i] = 0
	}
	return bought
}

func (s *stock) bestLoad(prospects []prospect, doubt []float64) *load {
	slices.SortStableFunc(prospects, func(a, b prospect) int { return cmp.Compare(b.ratio-doubt[b.bin], a.ratio-doubt[a.bin]) })
	var best *load
	tried := 0
	for _, next := range prospects {
		if best != nil && (tried >= trials || s.ratio(best) >= next.ratio-doubt[next.bin]/2-goodEnough) {
			doubt[next.bin] *= 0.9
			continue
		}
		trial := s.filler.fill(s, next, 0)
		if trial == nil {
			doubt[next.bin] = next.ratio
			continue
		}
		tried++
		doubt[next.bin] = max(0, next.ratio-trial.value/s.Bins[next.bin].Price)
		if best == nil || s.ratio(trial) > s.ratio(best) {
			best = trial
		}
	}
	return best
}

// repeats buys a good filling for half of what the stock could give, so that the prices can follow what is left.
func (s *stock) repeats(l *load) int {
	times := math.MaxInt
	for _, take := range l.takes {
		times = min(times, s.left[take.Item]/take.Count)
	}
	return s.affordable(l.bin, max(1, times/2))
}

// trim drops used-up items from the front of each lane, where fills read.
func (s *stock) trim() {
	for lane, items := range s.lanes {
		end := min(len(items), s.filler.horizon)
		start := end
		for at := end - 1; at >= 0; at-- {
			if s.left[items[at]] > 0 {
				start--
				items[start] = items[at]
			}
		}
		s.lanes[lane] = items[start:]
	}
	s.filler.horizon = 0
}
