package node

import (
	"context"
	"sync"
)

// openedSnapshots lets the creates of a burst share one unpacked copy of a snapshot.
type openedSnapshots struct {
	mu     sync.Mutex // guards byName, and the users of each
	byName map[string]*openedSnapshot
}

type openedSnapshot struct {
	users int
	open  func() (*Capture, error)
}

// OpenSnapshot returns a named one.
func (n *Node) OpenSnapshot(name string) (*Capture, error) {
	if n.snapshots == nil {
		return nil, errKeepsNothing
	}
	all := &n.opened
	all.mu.Lock()
	if all.byName == nil {
		all.byName = map[string]*openedSnapshot{}
	}
	if all.byName[name] == nil {
		all.byName[name] = &openedSnapshot{open: sync.OnceValues(func() (*Capture, error) {
			return n.open(context.Background(), n.lasting(), SnapshotPrefix+name, false)
		})}
	}
	opened := all.byName[name]
	opened.users++
	all.mu.Unlock()

	original, err := opened.open()
	leave := func() {
		all.mu.Lock()
		opened.users--
		last := opened.users == 0
		if last {
			delete(all.byName, name)
		}
		all.mu.Unlock()
		if last && err == nil {
			original.Close()
		}
	}
	if err != nil {
		leave()
		return nil, err
	}
	c := *original
	c.shared, c.about.Spent = leave, 0 // it serves as a template
	return &c, nil
}
