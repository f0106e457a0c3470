package pod

import "sync"

// slots are the names that a worker's pods may have. They are used in turn, since a pod keeps its own for a while as it ends.
type slots struct {
	count int

	mu    sync.Mutex // guards the fields below
	next  int
	taken map[int]bool
}

func (s *slots) take() (slot int, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range s.count {
		if slot, s.next = s.next, (s.next+1)%s.count; !s.taken[slot] {
			s.taken[slot] = true
			return slot, true
		}
	}
	return 0, false
}

func (s *slots) give(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.taken, slot)
}
