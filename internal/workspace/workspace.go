// Package workspace copies a git repository for a sandbox, and turns what the
// sandbox has made of it into a review, and that into a branch.
//
// The guest's git is hostile. Only names, modes and file contents come back, and
// the host builds its own trees from them, in a private repository that reads no
// configuration. The user's repository gets nothing until a review is applied.
package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	formatVersion = 1
	recordFile    = "workspace.json"
)

var validID = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// Repository is the user's, or one of its submodules, as it was when it was copied.
type Repository struct {
	// Path is its place in the workspace, and Parent the index of the one that holds it. The first has neither.
	Path   string `json:"path"`
	Parent int    `json:"parent"`
	// These are on the host.
	Dir      string `json:"dir"`
	LFSStore string `json:"lfsStore"`
	// Head is empty before the first commit, and Branch if it is detached.
	Head   string `json:"head"`
	Branch string `json:"branch"`
	// Staged is the tree of the index, and Base that of the files.
	Staged string `json:"staged"`
	Base   string `json:"base"`
}

// Applied is a review that has become a branch.
type Applied struct {
	Review   string `json:"review"`
	Branch   string `json:"branch"`
	Commit   string `json:"commit"`
	Worktree string `json:"worktree,omitempty"`
}

// Workspace is one sandbox's copy of a repository. Its ID is the sandbox's.
type Workspace struct {
	Version   int       `json:"version"`
	ID        string    `json:"id"`
	Team      string    `json:"team"`
	Principal string    `json:"principal"`
	Node      string    `json:"node"`
	CreatedAt time.Time `json:"createdAt"`
	UsedAt    time.Time `json:"usedAt"`
	// Name is the repository's in the policy, if it was named so. Folder is where the guest has it.
	Name   string `json:"name,omitempty"`
	Folder string `json:"folder"`

	Repositories []Repository `json:"repositories"`
	// HookPaths are files and folders of the tree that this repository's own configuration has git obey.
	HookPaths []string `json:"hookPaths,omitempty"`
	// LeftOut has what was not copied although git does not ignore it. Notices are for the user.
	LeftOut []string `json:"leftOut,omitempty"`
	Notices []string `json:"notices,omitempty"`

	// Seen has the review that each principal was last shown. Only those are kept.
	Seen    map[string]string `json:"seen"`
	Latest  string            `json:"latest,omitempty"`
	Applied []Applied         `json:"applied,omitempty"`

	dir  string
	lock *os.File
}

// Store is the folder of all workspaces, which several processes may share.
type Store string

// ErrNone is returned for a workspace that does not exist.
func ErrNone(id string) error { return fault.New(fault.NotFound, "there is no workspace %.64q", id) }

// New returns an empty one, locked. It exists for others once it has been saved.
func (s Store) New(id string) (*Workspace, error) {
	w := &Workspace{Version: formatVersion, ID: id, CreatedAt: time.Now().UTC(), Seen: map[string]string{}, dir: filepath.Join(string(s), id)}
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, err
	}
	if err := os.Mkdir(w.dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fault.New(fault.Conflict, "sandbox %q has a workspace already", id)
	} else if err != nil {
		return nil, err
	}
	return w, w.takeLock()
}

// Read returns one that is not locked, and so only to be looked at.
func (s Store) Read(id string) (*Workspace, error) {
	if !validID.MatchString(id) {
		return nil, ErrNone(id)
	}
	w := &Workspace{dir: filepath.Join(string(s), id)}
	return w, w.read()
}

func (w *Workspace) read() error {
	err := readJSON(filepath.Join(w.dir, recordFile), w)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNone(filepath.Base(w.dir))
	}
	if err == nil && w.Version != formatVersion {
		return fault.New(fault.Unsupported, "workspace %q is of version %d, and this Caisson reads %d", w.ID, w.Version, formatVersion)
	}
	return err
}

// List returns those that can be read.
func (s Store) List() (all []*Workspace) {
	entries, _ := os.ReadDir(string(s)) // there is none before the first
	for _, entry := range entries {
		if w, err := s.Read(entry.Name()); err == nil {
			all = append(all, w)
		}
	}
	return all
}

// Sweep removes what a crash left of a copy under way.
func (s Store) Sweep() {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		info, err := entry.Info()
		w := &Workspace{dir: filepath.Join(string(s), entry.Name())}
		if err == nil && time.Since(info.ModTime()) > time.Hour && w.takeLock() == nil {
			if fault.Is(w.read(), fault.NotFound) {
				_ = w.Remove() // the next sweep tries again
			}
			w.Unlock()
		}
	}
}

// Lock keeps others from changing it, and reads it again.
func (w *Workspace) Lock() error {
	err := w.takeLock()
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNone(w.ID)
	}
	if err == nil {
		if err = w.read(); err != nil {
			w.Unlock()
		}
	}
	return err
}

func (w *Workspace) takeLock() (err error) {
	if w.lock, err = os.Open(w.dir); err != nil {
		return err
	}
	if err = unix.Flock(int(w.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		w.lock.Close()
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fault.New(fault.Conflict, "workspace %q is busy with another call, or waits for an approval", w.ID)
	}
	return err
}

// Unlock ends Lock or New.
func (w *Workspace) Unlock() {
	_ = unix.Flock(int(w.lock.Fd()), unix.LOCK_UN) // a child between its fork and its exec shares the descriptor
	w.lock.Close()
}

// Save needs the lock.
func (w *Workspace) Save() error {
	w.UsedAt = time.Now().UTC()
	return writeJSON(filepath.Join(w.dir, recordFile), w)
}

// Remove needs the lock. Branches and worktrees stay.
func (w *Workspace) Remove() error { return os.RemoveAll(w.dir) }

func readJSON(path string, into any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, into); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, encoded, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}
