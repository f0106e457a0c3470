package snapshot

import (
	"container/list"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// lingers is how long a file that is costly to get again outlives its last snapshot.
const lingers = time.Hour

// leftover is a file that nothing needs.
type leftover struct {
	path string
	// cost is the space that its removal would free.
	cost  int64
	timer *time.Timer
}

// leftovers are in the order in which they were last needed.
type leftovers struct {
	order  list.List
	byPath map[string]*list.Element
	cost   int64
	// limit, if set, has files of all kinds linger, up to that cost.
	limit int64
	// fetched has each shared file that was downloaded, with the paths at which it was provided. They go with it.
	fetched map[string][]string
}

// CacheUpTo makes the store a cache of an archive: what nothing needs stays for an hour, up to that many bytes.
func (s *Store) CacheUpTo(limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leftovers.limit, s.leftovers.fetched = limit, map[string][]string{}
}

func (s *Store) isCache() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leftovers.limit > 0
}

// leaveLocked removes a file that has lost its last user, now or later.
func (s *Store) leaveLocked(path string) {
	all, left := &s.leftovers, &leftover{path: path}
	info, err := os.Stat(s.path(path))
	if err == nil && (info.Sys().(*syscall.Stat_t).Nlink == 1 || all.fetched[path] != nil) {
		left.cost = info.Size()
	}
	copied := left.cost > 0 && filepath.Dir(path) == sharedDir
	if err != nil || all.limit == 0 && !copied || all.limit > 0 && left.cost > all.limit {
		s.removeLocked(path)
		return
	}
	element := all.order.PushBack(left)
	all.byPath[path], all.cost = element, all.cost+left.cost
	left.timer = time.AfterFunc(lingers, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if all.byPath[path] == element {
			s.removeLocked(path)
		}
	})
	for all.limit > 0 && all.cost > all.limit {
		s.removeLocked(all.order.Front().Value.(*leftover).path)
	}
}

func (l *leftovers) forget(path string) {
	if element := l.byPath[path]; element != nil {
		left := l.order.Remove(element).(*leftover)
		left.timer.Stop()
		l.cost -= left.cost
		delete(l.byPath, path)
	}
}

func (s *Store) removeLocked(path string) {
	s.leftovers.forget(path)
	delete(s.sound, s.path(path))
	_ = os.Remove(s.path(path)) // the next start tries again
	for _, provided := range s.leftovers.fetched[path] {
		removeUnlessLocked(provided)
	}
	delete(s.leftovers.fetched, path)
}

// removeUnlessLocked spares an image that a template's machines have come to use.
func removeUnlessLocked(path string) {
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.Remove(path) // it costs only space
		}
	}
}

func (s *Store) noteFetched(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if all := s.leftovers.fetched; all != nil && all[path] == nil {
		all[path] = []string{}
	}
}

func (s *Store) noteProvided(path, at string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if all := s.leftovers.fetched; all[path] != nil && !slices.Contains(all[path], at) {
		all[path] = append(all[path], at)
	}
}
