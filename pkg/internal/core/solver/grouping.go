package solver

// groupBy divides items by a key, keeping their order and that in which the keys first appear.
func groupBy[T any, K comparable](items []T, keyOf func(T) K) [][]T {
	var groups [][]T
	places := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		at, ok := places[key]
		if !ok {
			at, groups = len(groups), append(groups, nil)
			places[key] = at
		}
		groups[at] = append(groups[at], item)
	}
	return groups
}

// partition keeps track of which values have been joined, directly or through others.
type partition[T comparable] map[T]T

func newPartition[T comparable]() partition[T] { return partition[T]{} }

func (p partition[T]) root(value T) T {
	parent, ok := p[value]
	if !ok {
		return value
	}
	p[value] = p.root(parent)
	return p[value]
}

func (p partition[T]) join(values ...T) {
	for _, value := range values[1:] {
		if a, b := p.root(values[0]), p.root(value); a != b {
			p[b] = a
		}
	}
}
