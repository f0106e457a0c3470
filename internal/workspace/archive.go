package workspace

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Send passes upload an archive with a new .git for each repository. No file of the user's own .git
// is in it but the lists of what is ignored and shallow, and its attributes.
func (w *Workspace) Send(ctx context.Context, upload func(io.Reader) error) error {
	return piped(func(to io.Writer) error {
		archive := tar.NewWriter(to)
		for i, r := range w.Repositories {
			into := gitFolder{archive, path.Join(r.Path, ".git"), w}
			if err := into.addSettings(ctx, r); err != nil {
				return err
			}
			if err := into.addHistory(ctx, i); err != nil {
				return err
			}
			if err := into.addLFS(ctx, i); err != nil {
				return err
			}
		}
		return archive.Close()
	}, upload)
}

type gitFolder struct {
	archive *tar.Writer
	path    string
	of      *Workspace
}

func (g gitFolder) add(name string, size int64, content io.Reader) error {
	err := g.archive.WriteHeader(&tar.Header{Name: path.Join(g.path, name), Mode: 0o644, Size: size, ModTime: g.of.CreatedAt})
	if err == nil {
		_, err = io.CopyN(g.archive, content, size)
	}
	return err
}

func (g gitFolder) addText(name, text string) error {
	if text == "" {
		return nil
	}
	return g.add(name, int64(len(text)), strings.NewReader(text))
}

func quoted(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace(value) + `"`
}

func (g gitFolder) addSettings(ctx context.Context, r Repository) error {
	user := userGit(r.Dir)
	name, email := authorOf(ctx, r)
	config := fmt.Sprintf("[user]\n\tname = %s\n\temail = %s\n", quoted(name), quoted(email))
	if len(r.Base) == 64 {
		config += "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	const filter = `sh "$(git rev-parse --git-common-dir)/caisson-lfs" `
	config += fmt.Sprintf("[filter \"lfs\"]\n\tclean = %s\n\tsmudge = %s\n\trequired = true\n[lfs]\n\tskipdownloaderrors = true\n", quoted(filter+"clean"), quoted(filter+"smudge"))
	remotes, _ := user.fields(ctx, "", "config", "--local", "-z", "--get-regexp", `^remote\.[A-Za-z0-9_-]+\.url$`)
	for _, remote := range remotes {
		key, address, _ := strings.Cut(remote, "\n")
		if name, address := strings.Split(key, ".")[1], publicURL(address); address != "" {
			config += fmt.Sprintf("[remote %q]\n\turl = %s\n\tfetch = +refs/heads/*:refs/remotes/%[1]s/*\n", name, quoted(address))
		}
	}
	read := func(name string) string {
		content, _ := os.ReadFile(within(r.Dir, name)) // each is optional
		return string(content)
	}
	own := func(name string) string { return read(user.maybe(ctx, "rev-parse", "--git-path", name)) }
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
	ignored := read(cmp.Or(user.maybe(ctx, "config", "--path", "core.excludesFile"), filepath.Join(configHome, "git", "ignore")))
	return errors.Join(g.addText("config", config), g.addText("caisson-lfs", lfsScript), g.addText("shallow", own("shallow")),
		g.addText("info/exclude", ignored+"\n"+own("info/exclude")), g.addText("info/attributes", own("info/attributes")))
}

func authorOf(ctx context.Context, r Repository) (name, email string) {
	user := userGit(r.Dir)
	return cmp.Or(user.maybe(ctx, "config", "user.name"), "Caisson"), cmp.Or(user.maybe(ctx, "config", "user.email"), "caisson@localhost")
}

// addHistory takes what the checked-out commit reaches, and its tags. Other branches and stashes stay behind.
func (g gitFolder) addHistory(ctx context.Context, i int) error {
	r, base := g.of.Repositories[i], g.of.baseGit(i)
	head, wanted := r.Head, []string{r.Base, r.Staged}
	var refs strings.Builder
	if r.Branch != "" {
		head = "ref: " + r.Branch
	}
	if r.Head != "" {
		tags, err := base.text(ctx, "", "for-each-ref", "--merged="+r.Head, "--format=%(objectname) %(refname)", "refs/tags")
		if err != nil {
			return err
		}
		for line := range strings.Lines(tags) {
			wanted = append(wanted, strings.Fields(line)[0])
			fmt.Fprintln(&refs, strings.TrimSpace(line))
		}
		if wanted = append(wanted, r.Head); r.Branch != "" {
			fmt.Fprintln(&refs, r.Head, r.Branch)
		}
	}
	if err := errors.Join(g.addText("HEAD", head+"\n"), g.addText("packed-refs", refs.String()), g.addText("refs/caisson/base", r.Base+"\n")); err != nil {
		return err
	}

	packs := filepath.Join(g.of.privateDir(i), "outgoing")
	if err := os.Mkdir(packs, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(packs)
	_, err := base.text(ctx, strings.Join(wanted, "\n")+"\n", "pack-objects", "-q", "--revs", "--delta-base-offset", "--missing=allow-promisor", filepath.Join(packs, "pack"))
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(packs)
	for _, entry := range entries {
		content, err := os.Open(filepath.Join(packs, entry.Name()))
		if err != nil {
			return err
		}
		if err := g.addFile("objects/pack/"+entry.Name(), content); err != nil {
			return err
		}
	}
	return err
}

func (g gitFolder) addFile(name string, content *os.File) error {
	defer content.Close()
	info, err := content.Stat()
	if err != nil {
		return err
	}
	return g.add(name, info.Size(), content)
}

// addLFS takes the content of the files that are checked out.
func (g gitFolder) addLFS(ctx context.Context, i int) error {
	r, private := g.of.Repositories[i], g.of.privateGit(i)
	files, err := private.filesOf(ctx, r.Base)
	if err != nil {
		return err
	}
	pointers, err := g.of.pointersAmong(ctx, i, private, files)
	sent := map[pointer]bool{}
	for name, p := range pointers {
		checkedOut := filepath.Join(r.Dir, name)
		if info, err := os.Lstat(checkedOut); sent[p] || err != nil || info.Size() != p.size {
			continue
		}
		if content := p.open(p.in(r.LFSStore), checkedOut); content != nil {
			if err := g.addFile(p.in("lfs"), content); err != nil {
				return err
			}
			sent[p] = true
		}
	}
	return err
}
