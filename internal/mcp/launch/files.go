package launch

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// MaxArchive and maxFiles bound what is copied for one server.
	MaxArchive = 1 << 30
	maxFiles   = 100_000
	// maxSource is how much of a file is searched for what it imports.
	maxSource = 4 << 20
	// sandboxUser owns the copies.
	sandboxUser = 1000
)

// role says what is copied of a folder, and what of that counts towards the program's digest.
type role int

const (
	// data is copied whole, and does not count.
	data role = iota
	// source is a project's folder: no hidden file is copied, and its code counts.
	source
	// dependency is an installed package, all of which counts.
	dependency
	// code is one file, which counts.
	code
)

var codeExtensions = map[string]bool{
	".js": true, ".mjs": true, ".cjs": true, ".ts": true, ".mts": true, ".cts": true, ".node": true, ".wasm": true,
	".py": true, ".pyc": true, ".pth": true, ".so": true, ".sh": true,
}

// isPrivate knows the names that usually hold credentials. They are copied only if an argument names them.
func isPrivate(name string) bool {
	return slices.Contains([]string{
		".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".config", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git", ".git-credentials",
		".env", ".envrc", ".claude.json", ".mcp.json", "mcp.json", "claude_desktop_config.json", "credentials.json", "id_rsa", "id_ed25519", "id_ecdsa",
	}, name) || strings.HasPrefix(name, ".env.") && !strings.HasSuffix(name, ".example")
}

type member struct {
	// from is where a file is read, and link where a link leads.
	from, link string
	info       fs.FileInfo
	counts     bool
}

// collection is the files for one sandbox, by their paths in it.
type collection struct {
	members  map[string]member
	packages map[string]bool
	withheld []string
	home     string
	size     int64
	leftOut  []string
	err      error
}

func newCollection(withheld []string) *collection {
	c := &collection{members: map[string]member{}, packages: map[string]bool{}}
	c.home, _ = os.UserHomeDir()
	for _, path := range withheld {
		if absolute, err := filepath.Abs(path); err == nil && path != "" {
			real, _ := filepath.EvalSymlinks(absolute)
			c.withheld = append(c.withheld, cmp.Or(real, absolute))
		}
	}
	return c
}

// isTooWide knows the folders that are no project, whatever file they hold.
func (c *collection) isTooWide(folder string) bool {
	return filepath.Dir(folder) == "/" || within(c.home, folder)
}

func within(path, folder string) bool {
	return path == folder || folder == "/" || strings.HasPrefix(path, folder+"/")
}

func (c *collection) isWithheld(path string) bool {
	return slices.ContainsFunc(c.withheld, func(folder string) bool { return within(path, folder) })
}

// add takes a file or a folder. A link is followed only if it is named itself.
func (c *collection) add(path, name string, as role) {
	real, err := filepath.EvalSymlinks(path)
	top, _, _ := strings.Cut(strings.TrimPrefix(real, "/"), "/")
	switch {
	case c.err != nil:
		return
	case err != nil:
		c.err = fmt.Errorf("copying its files: %w", err)
		return
	case c.isWithheld(real):
		c.err = fmt.Errorf("%s is Caisson's own, and is not copied into a sandbox", path)
		return
	case within(c.home, real) || top == "proc" || top == "sys" || slices.Contains([]string{"/tmp", "/etc", "/usr", "/var"}, real):
		c.err = fmt.Errorf("a sandbox gets a copy of each folder in the arguments, and %s is too much to copy: name the folders that the server needs", path)
		return
	}
	c.err = filepath.WalkDir(real, func(from string, entry fs.DirEntry, err error) error {
		if from != real && (err != nil || c.omits(from, entry, as)) {
			if err != nil {
				c.leftOut = append(c.leftOut, from)
			}
			if entry != nil && entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		m := member{from: from}
		if err == nil {
			m.info, err = entry.Info()
		}
		if err == nil && entry.Type() == fs.ModeSymlink {
			m.link, err = os.Readlink(from)
		}
		if err != nil {
			return fmt.Errorf("copying its files: %w", err)
		}
		isCode := codeExtensions[filepath.Ext(from)] || entry.Name() == "package.json" || m.info.Mode()&0o100 != 0
		m.counts = !entry.IsDir() && (as >= dependency || as == source && isCode)
		return c.put(name+from[len(real):], m, path)
	})
}

func (c *collection) omits(path string, entry fs.DirEntry, as role) bool {
	name := entry.Name()
	switch {
	case as != data && (name == "node_modules" || name == "__pycache__" || name == ".git"):
	case as == source && entry.IsDir() && readStart(filepath.Join(path, "pyvenv.cfg"), 1) != nil:
	case as == dependency && slices.ContainsFunc([]string{".map", ".d.ts", ".d.cts", ".d.mts"}, func(end string) bool { return strings.HasSuffix(name, end) }):
	case isPrivate(name) && (as != dependency || name[0] == '.') || c.isWithheld(path) || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
		if as != dependency {
			c.leftOut = append(c.leftOut, path)
		}
	case as == source && name[0] == '.':
	default:
		return false
	}
	return true
}

func (c *collection) put(name string, m member, asked string) error {
	earlier, known := c.members[name]
	if m.counts = m.counts || earlier.counts; !known && m.info != nil {
		c.size += m.info.Size() + 2048 // with its headers
	}
	if c.members[name] = m; len(c.members) > maxFiles || c.size > MaxArchive {
		return fmt.Errorf("with %s, more than 1GiB or %d files would be copied into its sandbox: name less, or use a volume", asked, maxFiles)
	}
	return nil
}

func (c *collection) addLink(name, target string) {
	relative, _ := filepath.Rel(filepath.Dir(name), target) // both are absolute
	c.err = cmp.Or(c.err, c.put(name, member{link: relative}, name))
}

func (c *collection) addEmptyFolder(name string) {
	info, err := os.Stat(name)
	if err != nil || !info.IsDir() {
		c.err = cmp.Or(c.err, fmt.Errorf("its working folder %s does not exist", name))
	} else if filepath.Dir(name) != "/" {
		c.members[name] = member{info: info}
	}
}

func (c *collection) notices() []string {
	const shown = 5
	if len(c.leftOut) == 0 {
		return nil
	}
	slices.Sort(c.leftOut)
	c.leftOut = slices.Compact(c.leftOut)
	list := strings.Join(c.leftOut[:min(shown, len(c.leftOut))], ", ")
	if len(c.leftOut) > shown {
		list += fmt.Sprintf(" and %d more", len(c.leftOut)-shown)
	}
	return []string{"not copied, as private, special or unreadable: " + list}
}

// pack writes the archive. The digest is of the very bytes in it, and of no path above the program.
func (c *collection) pack(plan *Plan, spool string) (err error) {
	if c.err != nil || len(c.members) == 0 {
		return c.err
	}
	if plan.Files, err = NewSpoolFile(spool); err != nil {
		return fmt.Errorf("copying its files: %w", err)
	}
	names, root := slices.Sorted(maps.Keys(c.members)), ""
	for _, name := range names {
		for c.members[name].counts && (root == "" || !within(name, root)) {
			root = filepath.Dir(cmp.Or(root, name))
		}
	}
	buffered, digest := bufio.NewWriterSize(plan.Files, 256<<10), sha256.New()
	archive := tar.NewWriter(buffered)
	for _, name := range names {
		m := c.members[name]
		var sum []byte
		if sum, err = m.write(archive, name); err != nil {
			break
		}
		if m.counts {
			fmt.Fprintf(digest, "%q %q %x\n", strings.TrimPrefix(name, root), m.link, sum)
		}
	}
	if err = errors.Join(err, archive.Close(), buffered.Flush()); err == nil {
		plan.Size, err = plan.Files.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		plan.Files.Close()
		return fmt.Errorf("copying its files: %w", err)
	}
	if root != "" {
		plan.Program = fmt.Sprintf("sha256:%x", digest.Sum(nil))
	}
	return nil
}

func (m member) write(archive *tar.Writer, name string) (sum []byte, _ error) {
	header := &tar.Header{Name: name[1:], Mode: 0o755, Uid: sandboxUser, Gid: sandboxUser}
	if m.link != "" {
		header.Typeflag, header.Linkname = tar.TypeSymlink, m.link
		return nil, archive.WriteHeader(header)
	}
	if header.ModTime = m.info.ModTime(); m.info.IsDir() {
		header.Typeflag = tar.TypeDir
		return nil, archive.WriteHeader(header)
	}
	// It may have been replaced since it was listed.
	file, err := os.OpenFile(m.from, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() || !os.SameFile(now, m.info) {
		return nil, fmt.Errorf("%s is no regular file, or changed while it was copied", m.from)
	}
	if header.Size = m.info.Size(); m.info.Mode()&0o100 == 0 {
		header.Mode = 0o644
	}
	if err := archive.WriteHeader(header); err != nil {
		return nil, err
	}
	digest := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(archive, digest), file, header.Size); err != nil {
		return nil, fmt.Errorf("%s: %w", m.from, err)
	}
	return digest.Sum(nil), nil
}

// readStart returns the first bytes of a regular file, and nil for anything else.
func readStart(path string, most int64) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, most))
	return start
}
