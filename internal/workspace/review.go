package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const reviewFile, patchFile = "review.json", "patch"

// Change is what has become of one path.
type Change struct {
	Path string `json:"path"`
	// Status is added, modified or deleted. Mode is git's, after the change.
	Status  string `json:"status"`
	Mode    string `json:"mode,omitempty"`
	Added   int    `json:"added"`
	Deleted int    `json:"deleted"`
	// Binary and LFS mark content that the patch does not show as text.
	Binary bool `json:"binary,omitempty"`
	LFS    bool `json:"lfs,omitempty"`
	// Held says why it needs a person's approval, if it does.
	Held string `json:"held,omitempty"`
}

// String returns a line for people. The path is quoted, so that it cannot pass for the rest.
func (c Change) String() string {
	size := fmt.Sprintf("+%d -%d", c.Added, c.Deleted)
	switch {
	case c.LFS:
		size = "LFS"
	case c.Binary:
		size = "binary"
	case c.Mode == modeLink:
		size = "link"
	}
	if c.Held != "" {
		return fmt.Sprintf("HELD %-8s %-11s %q: %s", c.Status, size, c.Path, c.Held)
	}
	return fmt.Sprintf("     %-8s %-11s %q", c.Status, size, c.Path)
}

// Review is a sandbox's changes at one moment. Its ID is a digest of all that applying it would write.
type Review struct {
	ID string `json:"id"`
	// Message has those of the commits that were made in the sandbox.
	Message   string   `json:"message"`
	Changes   []Change `json:"changes"`
	PatchSize int64    `json:"patchSize"`
}

// Held returns the changes that need approval.
func (r Review) Held() []Change {
	return slices.DeleteFunc(slices.Clone(r.Changes), func(c Change) bool { return c.Held == "" })
}

// stored is a review with what it takes to apply it.
type stored struct {
	Version int `json:"version"`
	Review
	// Trees has one for each repository, or nothing for a submodule that was removed.
	Trees []string `json:"trees"`

	of  *Workspace
	dir string
}

func (w *Workspace) reviewsDir() string { return filepath.Join(w.dir, "reviews") }

func (s *stored) objectsOf(repository int) string {
	return filepath.Join(s.dir, strconv.Itoa(repository))
}
func (s *stored) lfsStore() string { return filepath.Join(s.dir, "lfs") }
func (s *stored) index() string    { return filepath.Join(s.dir, "index") }

// git keeps a review's objects apart, so that they go with it.
func (s *stored) git(repository int) git {
	return s.of.privateGit(repository).with("GIT_OBJECT_DIRECTORY=" + s.objectsOf(repository))
}

func (w *Workspace) openReview(id string) (*stored, error) {
	s, err := &stored{of: w, dir: filepath.Join(w.reviewsDir(), id)}, fs.ErrNotExist
	if validID.MatchString(id) {
		err = readJSON(filepath.Join(s.dir, reviewFile), s)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound, "workspace %q has no review %.64q: it keeps only the last that each key has asked for", w.ID, id)
	}
	return s, err
}

// Review returns one that is kept.
func (w *Workspace) Review(id string) (Review, error) {
	s, err := w.openReview(id)
	if err != nil {
		return Review{}, err
	}
	return s.Review, nil
}

// Patch opens a review's, in git's format.
func (w *Workspace) Patch(id string) (*os.File, error) {
	s, err := w.openReview(id)
	if err != nil {
		return nil, err
	}
	return os.Open(filepath.Join(s.dir, patchFile))
}

// Show notes that a principal has been given a review, and drops those that are nobody's last. It needs the lock.
func (w *Workspace) Show(principal, review string) error {
	w.Seen[principal], w.Latest = review, review
	if err := w.Save(); err != nil {
		return err
	}
	entries, err := os.ReadDir(w.reviewsDir())
	for _, entry := range entries {
		if !slices.Contains(slices.Collect(maps.Values(w.Seen)), entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(w.reviewsDir(), entry.Name())))
		}
	}
	return err
}
