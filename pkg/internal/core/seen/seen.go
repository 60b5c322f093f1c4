// Package seen tells what has come and gone between two lists, without reading the items.
package seen

// Set is the items that its owner has taken in. The zero value is empty.
type Set[T comparable] struct {
	slots []slot[T]
	// at finds the first so many items. It catches up in Compare, so a set that is used once never pays for it.
	at      map[T]int32
	indexed int
}

type slot[T any] struct {
	item T
	// next is where the item was that followed this one in the last list. A cache lists its objects in much the same
	// order each time, so this guess mostly saves a lookup.
	next   int32
	listed bool
}

// Add takes an item in.
func (s *Set[T]) Add(item T) { s.slots = append(s.slots, slot[T]{item: item}) }

// Compare returns the items of a list that are not in the set, and removes and returns those that the list lacks.
func (s *Set[T]) Compare(list []T) (unknown, gone []T) {
	if len(s.slots) == 0 {
		return list, nil
	}
	if s.at == nil {
		s.at = make(map[T]int32, len(s.slots))
	}
	for i := s.indexed; i < len(s.slots); i++ {
		s.at[s.slots[i].item] = int32(i)
	}
	previous := &s.slots[0]
	for _, item := range list {
		if int(previous.next) >= len(s.slots) || s.slots[previous.next].item != item {
			i, known := s.at[item]
			if !known {
				unknown = append(unknown, item)
				continue
			}
			previous.next = i
		}
		previous = &s.slots[previous.next]
		previous.listed = true
	}
	for i := len(s.slots) - 1; i >= 0; i-- {
		if s.slots[i].listed {
			s.slots[i].listed = false
		} else {
			gone = append(gone, s.slots[i].item)
			s.remove(i)
		}
	}
	s.indexed = len(s.slots)
	return unknown, gone
}

func (s *Set[T]) remove(i int) {
	item, last := s.slots[i].item, len(s.slots)-1
	s.slots[i], s.at[s.slots[last].item] = s.slots[last], int32(i)
	clear(s.slots[last:])
	s.slots = s.slots[:last]
	delete(s.at, item)
}
