package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// The modes of a tree's entries.
const (
	modeNone       = "000000"
	modeFile       = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
	modeSubmodule  = "160000"
)

// inert has git start no hook, monitor, transfer or upkeep, whatever a repository's configuration says.
var inert = []string{
	"core.hooksPath=" + os.DevNull, "core.fsmonitor=false", "protocol.allow=never", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false",
	"core.splitIndex=false", "core.safecrlf=false",
}

// GitError is a failure of git on the host. Its words may have the host's paths.
type GitError struct{ Command, Said string }

func (e *GitError) Error() string { return "git " + e.Command + " failed: " + e.Said }

// git runs the host's, in one repository.
type git struct {
	dir string
	env []string
}

// userGit is for the user's own repository, under their configuration.
func userGit(dir string) git {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		// The rest would aim it at the repository of a hook that has started us.
		return strings.HasPrefix(name, "GIT_") && !slices.Contains([]string{"GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}, name)
	})
	return git{dir, env}.with("GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_NO_REPLACE_OBJECTS=1", "GIT_TERMINAL_PROMPT=0", "LC_ALL=C")
}

// privateDir is a bare repository that borrows the objects of the user's.
func (w *Workspace) privateDir(repository int) string {
	return filepath.Join(w.dir, strconv.Itoa(repository)+".git")
}

// privateGit has no configuration and no working tree, so no attribute can name a program.
func (w *Workspace) privateGit(repository int) git {
	return userGit(w.dir).with("GIT_DIR="+w.privateDir(repository), "HOME="+w.dir, "XDG_CONFIG_HOME="+w.dir,
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1")
}

func (g git) with(env ...string) git { return git{g.dir, slices.Concat(g.env, env)} }

// borrow makes a folder of objects that also has those of another.
func borrow(objects, from string) error {
	if err := os.MkdirAll(filepath.Join(objects, "info"), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(objects, "info", "alternates"), []byte(from+"\n"), 0o600)
}

func (g git) run(ctx context.Context, input io.Reader, output io.Writer, args ...string) error {
	var all []string
	for _, setting := range inert {
		all = append(all, "-c", setting)
	}
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", append(all, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = g.dir, g.env, input, output, &said, 5*time.Second
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return fault.New(fault.Unsupported, "workspaces need git on the server's host")
	default:
		return &GitError{args[0], fmt.Sprintf("%.2000s", cmp.Or(strings.TrimSpace(said.String()), err.Error()))}
	}
}

// text returns the output without its last newline.
func (g git) text(ctx context.Context, input string, args ...string) (string, error) {
	var output strings.Builder
	err := g.run(ctx, strings.NewReader(input), &output, args...)
	return strings.TrimSuffix(output.String(), "\n"), err
}

// maybe is for a question that has no answer when git fails.
func (g git) maybe(ctx context.Context, args ...string) string {
	if answer, err := g.text(ctx, "", args...); err == nil {
		return answer
	}
	return ""
}

// fields returns the output of a command that ends each with a NUL.
func (g git) fields(ctx context.Context, input string, args ...string) ([]string, error) {
	var output strings.Builder
	err := g.run(ctx, strings.NewReader(input), &output, args...)
	all := strings.Split(output.String(), "\x00")
	return all[:len(all)-1], err
}

// file is an entry of a tree, with its path in that tree.
type file struct{ mode, object, path string }

func (f file) isRegular() bool { return f.mode == modeFile || f.mode == modeExecutable }

func (g git) filesOf(ctx context.Context, tree string) ([]file, error) {
	lines, err := g.fields(ctx, "", "ls-tree", "-r", "-z", tree)
	files := make([]file, len(lines))
	for i, line := range lines {
		head, path, _ := strings.Cut(line, "\t")
		words := strings.Fields(head)
		files[i] = file{words[0], words[len(words)-1], path}
	}
	return files, err
}

// eachContent passes the content of each file to visit, which need not read it all.
func (g git) eachContent(ctx context.Context, files []file, visit func(f file, size int64, content io.Reader) error) error {
	if len(files) == 0 {
		return nil
	}
	var wanted strings.Builder
	for _, f := range files {
		wanted.WriteString(f.object + "\n")
	}
	return piped(func(to io.Writer) error {
		return g.run(ctx, strings.NewReader(wanted.String()), to, "cat-file", "--batch")
	}, func(from io.Reader) error {
		batch := bufio.NewReaderSize(from, 64<<10)
		for _, f := range files {
			head, err := batch.ReadString('\n')
			if err != nil {
				return err
			}
			var size int64
			if _, err := fmt.Sscanf(head, f.object+" blob %d\n", &size); err != nil {
				return fault.New(fault.Conflict, "the repository lacks the content of %.200q: it is a partial clone, or has been pruned since it was copied", f.path)
			}
			content := &io.LimitedReader{R: batch, N: size}
			if err := visit(f, size, content); err != nil {
				return err
			}
			if _, err := io.CopyN(io.Discard, batch, content.N+1); err != nil {
				return err
			}
		}
		return nil
	})
}

// piped runs both, and returns the error of the one that failed first.
func piped(write func(io.Writer) error, read func(io.Reader) error) error {
	from, to := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(to)
		written <- err
		to.CloseWithError(err)
	}()
	err := read(from)
	select {
	case failed := <-written:
		return cmp.Or(failed, err)
	default:
	}
	if err == nil {
		_, _ = io.Copy(io.Discard, from) // the writer has the error
	}
	from.Close()
	return cmp.Or(err, <-written)
}

// treeWith returns a tree with some entries set, or with modeNone removed. The index is scratch.
func (g git) treeWith(ctx context.Context, index, tree string, files []file) (string, error) {
	if len(files) == 0 {
		return tree, nil
	}
	defer os.Remove(index)
	g = g.with("GIT_INDEX_FILE=" + index)
	var entries strings.Builder
	for _, f := range files {
		fmt.Fprintf(&entries, "%s %s\t%s\x00", f.mode, cmp.Or(f.object, strings.Repeat("0", len(tree))), f.path)
	}
	if _, err := g.text(ctx, "", "read-tree", tree); err != nil {
		return "", err
	}
	if _, err := g.text(ctx, entries.String(), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return g.text(ctx, "", "write-tree")
}
