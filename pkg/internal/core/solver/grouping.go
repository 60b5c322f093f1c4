package solver

// partition keeps track of which values have been joined, directly or through others.
type partition[T comparable] map[T]T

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
