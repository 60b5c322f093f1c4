// Package seen tells what has come and gone between two lists, at one lookup an item and without reading the items.
package seen

// Set is the items that its owner has taken in. The zero value is empty.
type Set[T comparable] struct {
	items []T
	// at finds the first so many items. It catches up in Compare, so a set that is used once never pays for it.
	at      map[T]int32
	indexed int
}

// Add takes an item in.
func (s *Set[T]) Add(item T) { s.items = append(s.items, item) }

// Compare returns the items of a list that are not in the set, and removes and returns those that the list lacks.
func (s *Set[T]) Compare(list []T) (unknown, gone []T) {
	if len(s.items) == 0 {
		return list, nil
	}
	if s.at == nil {
		s.at = make(map[T]int32, len(s.items))
	}
	for i := s.indexed; i < len(s.items); i++ {
		s.at[s.items[i]] = int32(i)
	}
	listed := make([]bool, len(s.items))
	for _, item := range list {
		if i, ok := s.at[item]; ok {
			listed[i] = true
		} else {
			unknown = append(unknown, item)
		}
	}
	for i := len(listed) - 1; i >= 0; i-- {
		if !listed[i] {
			gone = append(gone, s.items[i])
			s.remove(i)
		}
	}
	s.indexed = len(s.items)
	return unknown, gone
}

func (s *Set[T]) remove(i int) {
	item, last := s.items[i], len(s.items)-1
	s.items[i], s.at[s.items[last]] = s.items[last], int32(i)
	clear(s.items[last:])
	s.items = s.items[:last]
	delete(s.at, item)
}
