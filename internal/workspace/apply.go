package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var branchName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)

// Destination is where a review is applied. Neither the branch nor the worktree may exist.
type Destination struct {
	Branch, Worktree string
	// Message takes the place of the review's.
	Message string
}

// Check says why a review could not be applied there.
func (w *Workspace) Check(ctx context.Context, review string, to Destination) error {
	s, err := w.openReview(review)
	if err != nil {
		return err
	}
	if len(s.Changes) == 0 {
		return fault.New(fault.Invalid, "the review has no changes to apply")
	}
	if _, err := Top(ctx, w.Repositories[0].Dir); err != nil {
		return err
	}
	if len(to.Branch) > 200 || !branchName.MatchString(to.Branch) || userGit(w.Repositories[0].Dir).maybe(ctx, "check-ref-format", "--branch", to.Branch) == "" {
		return fault.New(fault.Invalid, "%.200q cannot name a branch: use letters, digits and any of . _ - /", to.Branch)
	}
	for _, r := range w.Repositories {
		if userGit(r.Dir).maybe(ctx, "for-each-ref", "refs/heads/"+to.Branch) != "" {
			return fault.New(fault.Conflict, "the branch %q exists already: name another", to.Branch)
		}
	}
	if _, err := os.Lstat(to.Worktree); !errors.Is(err, fs.ErrNotExist) {
		return errWorktreeExists(to)
	}
	return nil
}

func errWorktreeExists(to Destination) error {
	return fault.New(fault.Conflict, "the folder %q for the worktree exists already: name another branch or folder", filepath.Base(to.Worktree))
}

// Apply makes the branch and its worktree, or after a failure leaves neither. It needs the lock.
func (w *Workspace) Apply(ctx context.Context, review string, to Destination) (_ Applied, err error) {
	if err := w.Check(ctx, review, to); err != nil {
		return Applied{}, err
	}
	s, err := w.openReview(review)
	if err != nil {
		return Applied{}, err
	}
	message := cmp.Or(CleanMessage(to.Message), s.Message, "Apply the changes of workspace "+w.ID)
	commits, err := s.commitAll(ctx, fmt.Sprintf("%s\n\nCaisson-Workspace: %s\nCaisson-Review: %s\n", message, w.ID, s.ID))
	if err != nil {
		return Applied{}, err
	}

	if err := os.MkdirAll(filepath.Dir(to.Worktree), 0o777); err != nil {
		return Applied{}, err
	}
	if err := os.Mkdir(to.Worktree, 0o777); errors.Is(err, fs.ErrExist) {
		return Applied{}, errWorktreeExists(to)
	} else if err != nil {
		return Applied{}, err
	}
	undo := []func(){func() { os.RemoveAll(to.Worktree) }}
	defer func() {
		for i := len(undo) - 1; i >= 0 && err != nil; i-- {
			undo[i]()
		}
	}()
	// Every git of the user's has run before the first file is there.
	for i, commit := range commits {
		if commit != "" {
			if err := s.addWorktree(ctx, i, commit, to, &undo); err != nil {
				return Applied{}, err
			}
		}
	}
	if err := s.checkOut(ctx, to.Worktree); err != nil {
		return Applied{}, err
	}
	applied := Applied{s.ID, to.Branch, commits[0], to.Worktree}
	w.Applied = append(w.Applied, applied)
	return applied, w.Save()
}

// commitAll returns a commit for each repository that is kept. The user's uncommitted
// changes get one of their own, so that the last has just what was reviewed.
func (s *stored) commitAll(ctx context.Context, message string) (commits []string, err error) {
	repositories := s.of.Repositories
	bases, commits := make([]string, len(repositories)), make([]string, len(repositories))
	for i, r := range slices.Backward(repositories) {
		if s.Trees[i] == "" {
			continue
		}
		var before, after []file
		for n, sub := range repositories {
			if n > 0 && sub.Parent == i && commits[n] != "" {
				name := strings.TrimPrefix(sub.Path, r.Path+"/")
				before, after = append(before, file{modeSubmodule, bases[n], name}), append(after, file{modeSubmodule, commits[n], name})
			}
		}
		name, email := authorOf(ctx, r)
		g := s.git(i).with("GIT_AUTHOR_NAME="+name, "GIT_AUTHOR_EMAIL="+email, "GIT_COMMITTER_NAME="+name, "GIT_COMMITTER_EMAIL="+email)
		if bases[i], err = s.commit(ctx, g, r.Head, r.Base, before, "Keep the uncommitted changes that the workspace started with\n"); err != nil {
			return nil, err
		}
		if commits[i], err = s.commit(ctx, g, bases[i], s.Trees[i], after, message); err != nil {
			return nil, err
		}
	}
	return commits, nil
}

// commit returns the parent if the tree is no different.
func (s *stored) commit(ctx context.Context, g git, parent, tree string, submodules []file, message string) (string, error) {
	tree, err := g.treeWith(ctx, s.index(), tree, submodules)
	if err != nil {
		return "", err
	}
	if parent == "" {
		return g.text(ctx, message, "commit-tree", tree)
	}
	if earlier, err := g.text(ctx, "", "rev-parse", "--verify", parent+"^{tree}"); err != nil || earlier == tree {
		return parent, err
	}
	return g.text(ctx, message, "commit-tree", "-p", parent, tree)
}

// addWorktree leaves it empty. A submodule gets the branch too if it has changed.
func (s *stored) addWorktree(ctx context.Context, i int, commit string, to Destination, undo *[]func()) error {
	r := s.of.Repositories[i]
	user, dir, lasting := userGit(r.Dir), filepath.Join(to.Worktree, r.Path), context.WithoutCancel(ctx)
	start := []string{"--detach", dir, commit}
	if commit != r.Head {
		wanted := commit + "\n"
		if r.Head != "" {
			wanted += "^" + r.Head + "\n"
		}
		err := piped(func(pack io.Writer) error {
			return s.git(i).run(ctx, strings.NewReader(wanted), pack, "pack-objects", "-q", "--revs", "--stdout")
		}, func(pack io.Reader) error { return user.run(ctx, pack, nil, "unpack-objects", "-q", "--strict") })
		if err != nil {
			return err
		}
		// The empty old value has it fail if the branch has appeared meanwhile.
		if _, err := user.text(ctx, "", "update-ref", "-m", "caisson workspace apply", "refs/heads/"+to.Branch, commit, ""); err != nil {
			return err
		}
		*undo = append(*undo, func() { user.maybe(lasting, "update-ref", "-d", "refs/heads/"+to.Branch, commit) })
		start = []string{dir, to.Branch}
	}
	*undo = append(*undo, func() { user.maybe(lasting, "worktree", "remove", "--force", "--force", dir) })
	if _, err := user.text(ctx, "", append([]string{"worktree", "add", "-q", "--no-checkout"}, start...)...); err != nil {
		return err
	}
	_, err := userGit(dir).text(ctx, "", "read-tree", commit)
	return err
}

// checkOut writes the files itself, since git would run filters on them. The links come last, so nothing is written through one.
func (s *stored) checkOut(ctx context.Context, worktree string) error {
	root, err := os.OpenRoot(worktree)
	if err != nil {
		return err
	}
	defer root.Close()
	links := map[string]string{}
	for i, tree := range s.Trees {
		if tree != "" {
			if err := s.writeFiles(ctx, i, root, links); err != nil {
				return err
			}
		}
	}
	for name, target := range links {
		if err := root.Symlink(target, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *stored) writeFiles(ctx context.Context, i int, root *os.Root, links map[string]string) error {
	r, g := s.of.Repositories[i], s.git(i)
	files, err := g.filesOf(ctx, s.Trees[i])
	if err != nil {
		return err
	}
	pointers, err := s.of.pointersAmong(ctx, i, g, files)
	if err != nil {
		return err
	}
	made := map[string]bool{}
	for _, f := range files {
		dir := filepath.Join(".", r.Path, f.path)
		if f.mode != modeSubmodule {
			dir = filepath.Dir(dir)
		}
		if !made[dir] {
			if err := root.MkdirAll(dir, 0o777); err != nil {
				return err
			}
			made[dir] = true
		}
	}
	files = slices.DeleteFunc(files, func(f file) bool { return f.mode == modeSubmodule })
	return g.eachContent(ctx, files, func(f file, size int64, content io.Reader) error {
		name := filepath.Join(r.Path, f.path)
		if f.mode == modeLink {
			target, err := io.ReadAll(content)
			links[name] = string(target)
			return err
		}
		if size < maxPointer {
			small, err := io.ReadAll(content)
			if p, ok := parsePointer(small); ok && err == nil {
				err = s.keepLFS(p, r.LFSStore)
			}
			if err != nil {
				return err
			}
			content = strings.NewReader(string(small))
		}
		if p, ok := pointers[f.path]; ok {
			if large := p.open(p.in(r.LFSStore)); large != nil {
				defer large.Close()
				content = large
			}
		}
		return writeNew(root, name, f.mode == modeExecutable, content)
	})
}

// keepLFS puts a content that came with the review in the user's store.
func (s *stored) keepLFS(p pointer, store string) error {
	if _, err := os.Lstat(p.in(store)); err == nil {
		return nil
	}
	content := p.open(p.in(s.lfsStore()))
	if content == nil {
		return nil
	}
	defer content.Close()
	dir := filepath.Dir(p.in(store))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	kept, err := renameio.NewPendingFile(p.in(store), renameio.WithTempDir(dir), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer kept.Cleanup() //nolint:errcheck // it is a temporary file
	if _, err := io.Copy(kept, content); err != nil {
		return err
	}
	return kept.CloseAtomicallyReplace()
}

func writeNew(root *os.Root, name string, executable bool, content io.Reader) error {
	permissions := fs.FileMode(0o666)
	if executable {
		permissions = 0o777
	}
	written, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	_, err = io.Copy(written, content)
	return errors.Join(err, written.Close())
}
