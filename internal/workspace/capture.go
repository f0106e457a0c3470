package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Top returns the top folder of the working tree that holds a folder.
func Top(ctx context.Context, dir string) (string, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", &GitError{"rev-parse", dir + " is not a folder on the server's host"}
	}
	return userGit(dir).text(ctx, "", "rev-parse", "--show-toplevel")
}

// baseGit is in the user's working tree, with an index and a place for new objects that are the workspace's.
func (w *Workspace) baseGit(repository int) git {
	private := w.privateDir(repository)
	return userGit(w.Repositories[repository].Dir).with("GIT_INDEX_FILE="+filepath.Join(private, "base"), "GIT_OBJECT_DIRECTORY="+filepath.Join(private, "objects"))
}

// Capture notes the state of a working tree and its submodules, and changes nothing in them.
func (w *Workspace) Capture(ctx context.Context, top string) error {
	w.Repositories = []Repository{{Dir: top}}
	for i := 0; i < len(w.Repositories); i++ {
		if err := w.capture(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) capture(ctx context.Context, i int) error {
	r := &w.Repositories[i]
	user := userGit(r.Dir)
	places, err := user.text(ctx, "", "rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir", "--git-path", "objects", "--git-path", "index")
	if err != nil {
		return err
	}
	answers := strings.Split(places, "\n")
	if len(answers) != 4 {
		return fault.New(fault.Unsupported, "workspaces need git 2.31 or later, and a repository with no line break in its path")
	}
	format, common, objects, index := answers[0], answers[1], answers[2], answers[3]
	r.Head, r.Branch = user.maybe(ctx, "rev-parse", "--verify", "-q", "HEAD^{commit}"), user.maybe(ctx, "symbolic-ref", "-q", "HEAD")
	r.LFSStore = within(common, cmp.Or(user.maybe(ctx, "config", "lfs.storage"), "lfs"))

	private := w.privateDir(i)
	if _, err := w.privateGit(i).text(ctx, "", "init", "-q", "--bare", "--template=", "--object-format="+format); err != nil {
		return err
	}
	if err := errors.Join(borrow(filepath.Join(private, "objects"), objects), copyIndex(index, filepath.Join(private, "base"))); err != nil {
		return err
	}
	if err := w.captureFiles(ctx, i); err != nil {
		return err
	}
	w.findHookPaths(ctx, *r, common)
	w.warnOfTrackedLogins(*r)
	return w.findSubmodules(ctx, i)
}

func within(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// copyIndex keeps the time, by which git knows the files that may have changed unseen.
func copyIndex(from, to string) error {
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	content, err := os.ReadFile(from)
	if err == nil {
		err = os.WriteFile(to, content, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Chtimes(to, info.ModTime(), info.ModTime())
}

// captureFiles runs the user's own filters on the user's own files, as git status does.
func (w *Workspace) captureFiles(ctx context.Context, i int) (err error) {
	r, base := &w.Repositories[i], w.baseGit(i)
	if base.maybe(ctx, "ls-files", "--unmerged") != "" {
		return fault.New(fault.Conflict, "the repository has a merge with conflicts: finish or abort it first")
	}
	if r.Staged, err = base.text(ctx, "", "write-tree"); err != nil {
		return err
	}
	edited, err := base.fields(ctx, "", "ls-files", "-z", "--modified")
	if err != nil {
		return err
	}
	if _, err := base.text(ctx, "", "add", "--update"); err != nil {
		return err
	}
	untracked, err := base.fields(ctx, "", "ls-files", "-z", "--others", "--exclude-standard")
	if err != nil {
		return err
	}
	var added strings.Builder
	for _, name := range untracked {
		// A folder is listed whole if it is a repository of its own.
		if isCredentialFile(name) || strings.HasSuffix(name, "/") || isSettings(name) && holdsCredential(r.Dir, name) {
			w.LeftOut = append(w.LeftOut, path.Join(r.Path, name))
		} else {
			added.WriteString(name + "\x00")
			edited = append(edited, name)
		}
	}
	if edited = slices.DeleteFunc(edited, func(name string) bool { return !holdsCredential(r.Dir, name) }); len(edited) > 0 {
		for n, name := range edited {
			edited[n] = path.Join(r.Path, name)
		}
		w.Notices = append(w.Notices, fmt.Sprintf("copied with uncommitted changes, and with what looks like a credential: %.500s", strings.Join(edited, ", ")))
	}
	if _, err := base.text(ctx, added.String(), "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
		return err
	}
	r.Base, err = base.text(ctx, "", "write-tree")
	return err
}

// findSubmodules adds those that are checked out.
func (w *Workspace) findSubmodules(ctx context.Context, i int) error {
	r := w.Repositories[i]
	files, err := w.privateGit(i).filesOf(ctx, r.Base)
	for _, f := range files {
		if dir := filepath.Join(r.Dir, f.path); f.mode == modeSubmodule && userGit(dir).maybe(ctx, "rev-parse", "--show-toplevel") == dir {
			w.Repositories = append(w.Repositories, Repository{Path: path.Join(r.Path, f.path), Parent: i, Dir: dir})
		}
	}
	return err
}

// obeyedSettings are those that name a program, or more settings.
const obeyedSettings = `^(core\.(hookspath|fsmonitor|editor|pager|sshcommand|askpass)|include(if\..*)?\.path|` +
	`(filter|diff|merge|difftool|mergetool|alias|hook|pager|credential|gpg|sequence|interactive|trailer)\..*)$`

// findHookPaths looks where a repository's hooks and settings lead into its tree, under names that no list can know.
func (w *Workspace) findHookPaths(ctx context.Context, r Repository, common string) {
	places, _ := filepath.Glob(filepath.Join(globEscaper.Replace(common), "hooks", "*"))
	// git starts a hook or a command at the top of whichever worktree it is in.
	addScripts := func(command string) {
		for _, name := range namesIn(command, false, r.Dir, "/") {
			if info, err := os.Stat(name); err == nil && !info.IsDir() {
				places = append(places, name)
			}
		}
	}
	hooks := slices.Clone(places)
	places = append(places, filepath.Join(common, "hooks"))
	settings, _ := userGit(r.Dir).fields(ctx, "", "config", "-z", "--get-regexp", obeyedSettings)
	for _, setting := range settings {
		switch name, value, _ := strings.Cut(setting, "\n"); {
		case strings.HasPrefix(name, "include"):
			places = append(places, within(common, value))
		case name == "core.hookspath":
			folder := within(r.Dir, userGit(r.Dir).maybe(ctx, "rev-parse", "--git-path", "hooks"))
			more, _ := filepath.Glob(filepath.Join(globEscaper.Replace(folder), "*"))
			places, hooks = append(places, within(r.Dir, value)), append(hooks, more...)
		default:
			addScripts(value)
		}
	}
	for _, hook := range hooks {
		if info, err := os.Stat(hook); err == nil && info.Mode().IsRegular() && info.Size() <= maxNaming && !strings.HasSuffix(hook, ".sample") {
			script, _ := os.ReadFile(hook) // git could not run one that cannot be read
			addScripts(string(script))
		}
	}
	top := w.Repositories[0].Dir
	for _, place := range places {
		resolved, _ := filepath.EvalSymlinks(place) // one that is not there yet counts by its name
		for _, place := range []string{place, resolved} {
			if name, err := filepath.Rel(top, place); err == nil && filepath.IsLocal(name) && !leadsIntoGit(name) && !slices.Contains(w.HookPaths, name) {
				w.HookPaths = append(w.HookPaths, name)
			}
		}
	}
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "\n", "?", "#", `\#`)

// warnOfTrackedLogins is for the addresses that cannot be cleaned, since they are part of the history.
func (w *Workspace) warnOfTrackedLogins(r Repository) {
	login := regexp.MustCompile(`https?://[^/\s@]+@`)
	for _, name := range []string{".gitmodules", ".lfsconfig"} {
		if content, _ := os.ReadFile(filepath.Join(r.Dir, name)); login.Match(content) {
			w.Notices = append(w.Notices, fmt.Sprintf("%s has a login in a URL, and is copied as it is, since git tracks it", path.Join(r.Path, name)))
		}
	}
}
