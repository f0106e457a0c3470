package node

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/footprint"
)

// stagingPrefix starts the name of a node's folder in the scratch folder.
const stagingPrefix = "node-"

// staging holds snapshots in their driver's form, on their way to or from the store.
type staging struct {
	mu sync.Mutex
	// dir is made when first needed, and locked against other nodes' sweeps.
	dir *os.File
	// removing counts the folders on their way out. None is added once it is closed.
	removing sync.WaitGroup
	closed   bool
}

// stage returns an empty folder, which the caller removes.
func (n *Node) stage() (_ string, err error) {
	s, path := &n.staging, filepath.Join(n.config.ScratchDir(), stagingPrefix+n.config.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return "", errClosed
	}
	if _, err := os.Stat(path); err != nil { // the cache may be emptied at any time
		s.dir.Close()
		s.dir = nil
	}
	if s.dir == nil {
		if err := os.MkdirAll(n.config.ScratchDir(), 0o700); err != nil {
			return "", err
		}
		if s.dir, err = footprint.Base(n.config.ScratchDir()).Claim(filepath.Base(path)); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(path, "")
}

// removeSoon spares a caller the wait for the kernel to drop a snapshot's pages.
func (s *staging) removeSoon(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed { // else it has gone with the others
		s.removing.Go(func() { _ = os.RemoveAll(dir) }) // close tries again
	}
}

func (s *staging) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.removing.Wait()
	if s.dir != nil {
		_ = os.RemoveAll(s.dir.Name()) // a later sweep does
		s.dir.Close()
	}
}

// sweepStaging removes what nodes left that did not close.
func (n *Node) sweepStaging() {
	entries, _ := os.ReadDir(n.config.ScratchDir()) // it is made by the first machine
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if lock, err := footprint.TryLock(filepath.Join(n.config.ScratchDir(), entry.Name())); err == nil {
			_ = os.RemoveAll(lock.Name()) // the next sweep does
			lock.Close()
		}
	}
}
