package packer

import "math"

// rows is the most constraints that a program has: one for each measure, and one for the number of nodes.
const rows = len(measure{}) + 1

// simplex solves "buy fractions of bins that cover a demand, at the least price" by the dual simplex method.
// Its rows are scaled so that each demand is 1. The zero value is ready, and keeps its memory between programs.
type simplex struct {
	height int
	scale  [rows]float64
	// columns holds each bin's share of each demand, and tableau the same as the pivots have changed it.
	columns, tableau [][rows]float64
	prices, reduced  []float64
}

// reset starts a program that covers the first so many measures of a demand, with at least so many nodes.
func (s *simplex) reset(measures int, demand *measure, nodes float64) {
	s.height, s.columns, s.prices = measures+1, s.columns[:0], s.prices[:0]
	for row := range measures {
		if s.scale[row] = 0; demand[row] > 0 {
			s.scale[row] = 1 / demand[row]
		}
	}
	s.scale[measures] = 1 / nodes
}

// addBin adds a column. A bin covers at most the whole demand, which is true of whole nodes and tightens the bound.
func (s *simplex) addBin(price float64, room *measure) {
	s.columns, s.prices = append(s.columns, [rows]float64{}), append(s.prices, price)
	column := &s.columns[len(s.columns)-1]
	for row := range s.height - 1 {
		if column[row] = room[row] * s.scale[row]; column[row] > 1 {
			column[row] = 1
		}
	}
	column[s.height-1] = s.scale[s.height-1]
}

// solve returns what covering each whole demand is worth. No bin's contents are worth more than its price, so their
// sum is a true lower bound, even if the pivots stop early.
func (s *simplex) solve() (worth [rows]float64) {
	bins := len(s.columns)
	s.tableau, s.reduced = append(s.tableau[:0], s.columns...), append(s.reduced[:0], s.prices...)
	var unmet [rows]float64
	for d := range s.height {
		var surplus [rows]float64
		surplus[d] = -1
		s.tableau, s.reduced = append(s.tableau, surplus), append(s.reduced, 0)
		for j := range bins {
			if s.columns[j][d] > 0 {
				unmet[d] = 1
				break
			}
		}
	}
	for range 8 * rows {
		row := 0
		for d := range s.height {
			if unmet[d] > unmet[row] {
				row = d
			}
		}
		if unmet[row] < 1e-9 || !s.pivot(row, &unmet) {
			break
		}
	}
	for d := range s.height {
		worth[d] = max(0, s.reduced[bins+d])
	}
	s.makeFeasible(&worth)
	return worth
}

func (s *simplex) pivot(row int, unmet *[rows]float64) bool {
	entering, ratio := -1, math.Inf(1)
	for j := range s.tableau {
		if share := s.tableau[j][row]; share > 1e-12 && s.reduced[j] < ratio*share {
			entering, ratio = j, s.reduced[j]/share
		}
	}
	if entering < 0 {
		return false
	}
	pivot := s.tableau[entering]
	inverse := 1 / pivot[row]
	eliminate := func(column *[rows]float64) {
		factor := column[row] * inverse
		for d := range column[:s.height] {
			column[d] -= factor * pivot[d]
		}
		column[row] = -factor
	}
	for j := range s.tableau {
		if s.reduced[j] -= ratio * s.tableau[j][row]; s.reduced[j] < 0 {
			s.reduced[j] = 0
		}
		eliminate(&s.tableau[j])
	}
	eliminate(unmet)
	return true
}

// makeFeasible scales away whatever rounding has added.
func (s *simplex) makeFeasible(worth *[rows]float64) {
	scale := 1.0
	for j := range s.columns {
		value := 0.0
		for d := range s.height {
			value += worth[d] * s.columns[j][d]
		}
		if value*scale > s.prices[j] {
			scale = s.prices[j] / value
		}
	}
	for d := range s.height {
		worth[d] *= scale
	}
}
