package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// mostOrdered is how many held files are moved to the start of a patch.
const mostOrdered = 100

// Receive makes a review of what download writes, which is a guest's export. It needs the lock.
func (w *Workspace) Receive(ctx context.Context, download func(io.Writer) error) (Review, error) {
	s := &stored{Version: formatVersion, of: w, dir: filepath.Join(w.reviewsDir(), ".incoming"), Trees: make([]string, len(w.Repositories))}
	scratch := filepath.Join(s.dir, "scratch")
	if err := errors.Join(os.RemoveAll(s.dir), os.MkdirAll(scratch, 0o700)); err != nil {
		return Review{}, err
	}
	defer os.RemoveAll(s.dir)
	parts := make([]exported, len(w.Repositories))
	err := piped(download, func(from io.Reader) (err error) {
		export := newExportReader(from, scratch, s.lfsStore())
		for i := 0; i < len(parts) && err == nil; i++ {
			parts[i], err = export.next()
		}
		if _, more := export.from.ReadByte(); err == nil && more == nil {
			return errMalformed
		}
		return err
	})
	if err == nil {
		err = s.build(ctx, parts)
	}
	if err == nil {
		err = cmp.Or(os.RemoveAll(scratch), writeJSON(filepath.Join(s.dir, reviewFile), s))
	}
	if err == nil {
		if err = os.Rename(s.dir, filepath.Join(w.reviewsDir(), s.ID)); errors.Is(err, fs.ErrExist) {
			err = nil // the same again
		}
	}
	return s.Review, err
}

// build judges the trees that the host has made, never the guest's word on what has changed.
func (s *stored) build(ctx context.Context, parts []exported) error {
	whole := tree{links: map[string]string{}, changed: map[string]bool{}, named: map[string]string{}, unseen: map[string]bool{}}
	kept, messages := map[string]bool{"": true}, []string{}
	s.Changes = []Change{}
	for i, r := range s.of.Repositories {
		if err := borrow(s.objectsOf(i), filepath.Join(s.of.privateDir(i), "objects")); err != nil {
			return err
		}
		if !kept[r.Path] || i > 0 && s.Trees[r.Parent] == "" {
			continue
		}
		if parts[i].gone {
			return fault.New(fault.Conflict, "the sandbox's %s is gone, so its changes cannot be read", path.Join(s.of.Folder, r.Path, ".git"))
		}
		if err := s.makeTree(ctx, i, parts[i].files); err != nil {
			return err
		}
		if err := s.survey(ctx, i, &whole, kept); err != nil {
			return err
		}
		if err := s.listChanges(ctx, i, &whole); err != nil {
			return err
		}
		messages = append(messages, parts[i].message)
	}
	for i := range s.of.Repositories {
		if err := s.of.findNamed(ctx, i, &whole); err != nil {
			return err
		}
	}
	held := whole.holds(s.of.HookPaths)
	for i, change := range s.Changes {
		s.Changes[i].Held = held[change.Path]
	}
	s.Message = CleanMessage(strings.Join(messages, "\n"))
	// The content of LFS counts too: the same pointer may come with it or without.
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q\n", s.of.ID, s.Trees, s.Message)
	_ = filepath.WalkDir(s.lfsStore(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			fmt.Fprintln(sum, entry.Name())
		}
		return nil
	})
	err := s.writePatch(ctx, sum)
	s.ID = fmt.Sprintf("%x", sum.Sum(nil)[:16])
	return err
}

// CleanMessage leaves of a commit's message what is safe to show wherever git shows it.
func CleanMessage(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return -1
	}, text[:min(len(text), maxMessage)]))
}

func (s *stored) makeTree(ctx context.Context, i int, files []file) (err error) {
	r := s.of.Repositories[i]
	var removed, written []file
	var contents strings.Builder
	for _, f := range files {
		whole := path.Join(r.Path, f.path)
		switch {
		case f.mode == modeNone:
			removed = append(removed, f)
		case f.mode == modeLink && path.Base(plainly(f.path)) == ".gitmodules":
			return fault.New(fault.Invalid, "git allows no link by the name %.200q: remove it", whole)
		case f.mode != modeSubmodule:
			written = append(written, f)
			contents.WriteString(f.object + "\n")
		case !slices.ContainsFunc(s.of.Repositories, func(sub Repository) bool { return sub.Path == whole }):
			return fault.New(fault.Unsupported, "%.200q is a git repository that was not copied in, and cannot come back: remove its .git, or have git ignore it", whole)
		} // of a submodule that was copied in, the files come back and the commit does not
	}
	objects, err := s.git(i).text(ctx, contents.String(), "hash-object", "-w", "--no-filters", "--stdin-paths")
	if err != nil {
		return err
	}
	for n, object := range strings.Fields(objects) {
		written[n].object = object
	}
	s.Trees[i], err = s.git(i).treeWith(ctx, s.index(), r.Base, append(removed, written...))
	return err
}

// survey adds a repository's new tree to the whole, and notes the submodules that it still has.
func (s *stored) survey(ctx context.Context, i int, whole *tree, kept map[string]bool) error {
	r, g := s.of.Repositories[i], s.git(i)
	files, err := g.filesOf(ctx, s.Trees[i])
	if err != nil {
		return err
	}
	for _, f := range files {
		if whole.paths = append(whole.paths, path.Join(r.Path, f.path)); f.mode == modeSubmodule {
			kept[path.Join(r.Path, f.path)] = true
		}
	}
	return g.eachContent(ctx, slices.DeleteFunc(files, func(f file) bool { return f.mode != modeLink }), func(f file, _ int64, content io.Reader) error {
		target, err := io.ReadAll(content)
		whole.links[path.Join(r.Path, f.path)] = string(target)
		return err
	})
}

// listChanges adds how a repository's new tree differs from its base, to the review and to the whole.
func (s *stored) listChanges(ctx context.Context, i int, whole *tree) error {
	r, g := s.of.Repositories[i], s.git(i)
	// Each change has two fields, and after them all a third.
	fields, err := g.fields(ctx, "", "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", "--raw", "--numstat", r.Base, s.Trees[i])
	if err != nil {
		return err
	}
	changed := make([]file, len(fields)/3)
	for n := range changed {
		words := strings.Fields(fields[2*n])
		changed[n] = file{words[1], words[3], fields[2*n+1]}
	}
	pointers, err := s.of.pointersAmong(ctx, i, g, changed)
	if err != nil {
		return err
	}
	var binaryBefore, binaryAfter []file
	for n, f := range changed {
		counts := strings.SplitN(fields[2*len(changed)+n], "\t", 3)
		change := Change{Path: path.Join(r.Path, f.path), Status: "modified", Mode: f.mode, Binary: counts[0] == "-"}
		change.Added, _ = strconv.Atoi(counts[0])
		change.Deleted, _ = strconv.Atoi(counts[1])
		if _, change.LFS = pointers[f.path]; f.mode == modeNone {
			change.Status, change.Mode = "deleted", ""
		} else if strings.HasPrefix(fields[2*n], ":"+modeNone) {
			change.Status = "added"
		}
		s.Changes, whole.changed[change.Path] = append(s.Changes, change), true
		if words := strings.Fields(fields[2*n]); change.Binary && f.isRegular() {
			binaryAfter = append(binaryAfter, file{f.mode, f.object, change.Path})
			if old := (file{words[0][1:], words[2], change.Path}); old.isRegular() {
				binaryBefore = append(binaryBefore, old)
			}
		}
	}
	return findUnseen(ctx, g, binaryBefore, binaryAfter, whole.unseen)
}

// writePatch puts each repository's held files first.
func (s *stored) writePatch(ctx context.Context, also io.Writer) error {
	patch, err := os.OpenFile(filepath.Join(s.dir, patchFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer patch.Close()
	held, order := s.Held(), filepath.Join(s.dir, "scratch", "order")
	for i, r := range s.of.Repositories {
		if s.Trees[i] == "" || s.Trees[i] == r.Base {
			continue
		}
		prefix, renames, first := "", "--find-renames", ""
		if i > 0 {
			prefix, renames = r.Path+"/", "--no-renames" // git would leave the prefix out of a rename's lines
		}
		for _, change := range held[:min(len(held), mostOrdered)] {
			first += globEscaper.Replace(strings.TrimPrefix(change.Path, prefix)) + "\n"
		}
		if err := os.WriteFile(order, []byte(first), 0o600); err != nil {
			return err
		}
		err := s.git(i).run(ctx, nil, io.MultiWriter(patch, also), "diff-tree", "-r", "--patch", "--binary", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none",
			renames, "-O"+order, "--src-prefix=a/"+prefix, "--dst-prefix=b/"+prefix, r.Base, s.Trees[i])
		if err != nil {
			return err
		}
	}
	if s.PatchSize, err = patch.Seek(0, io.SeekCurrent); err != nil {
		return err
	}
	return patch.Sync()
}
