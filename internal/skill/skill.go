// Package skill finds and reads agent skills: folders with a SKILL.md, in the Agent Skills format.
// A skill is hostile input. Nothing of it is run, and nothing outside its folder is read.
package skill

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ManifestName is that of the file which makes a folder a skill.
const ManifestName = "SKILL.md"

const (
	// MaxContent is how much of a file is looked at. All of it is in its digest.
	MaxContent = 8 << 20

	maxEntries = 20_000
	maxBytes   = 1 << 30
)

// Skill is one as it was read.
type Skill struct {
	// Dir is its folder, as the user named it.
	Dir string `json:"folder"`
	Manifest
	// Digest covers each file's name and content, and each link's target.
	Digest string `json:"digest"`
	Files  []File `json:"files"`
	// HasGit is set if it has a .git, which is not read.
	HasGit bool `json:"-"`
}

// File is one of a skill's, or a link.
type File struct {
	Path string `json:"path"`
	// Digest is "sha256:" and hex digits, or for a link "link:" and its target.
	Digest     string `json:"digest"`
	Size       int64  `json:"size"`
	Executable bool   `json:"executable,omitempty"`
	Link       string `json:"link,omitempty"`
	// Leaves is set for a link that does not lead to something in the skill.
	Leaves bool `json:"leaves,omitempty"`
}

// IsManifest ignores letter case, as some agents and file systems do.
func IsManifest(name string) bool { return strings.EqualFold(path.Base(name), ManifestName) }

// Title is its name, or else its folder's.
func (s *Skill) Title() string {
	if s.Name != "" {
		return s.Name
	}
	return s.FolderName()
}

// FolderName is the name that the specification wants it to have.
func (s *Skill) FolderName() string {
	dir, _ := filepath.Abs(s.Dir) // it has been opened
	return filepath.Base(dir)
}

// Read takes in a skill. It gives visit, which may be nil, the start of the same bytes that it digests. A link
// to a file of the skill has that file's content, since its own name says how it would be run.
func Read(dir string, visit func(f File, content []byte)) (*Skill, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	r := reader{Skill: &Skill{Dir: dir}, root: root, visit: visit}
	if err := r.folder("."); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	if r.manifest == "" {
		return nil, fmt.Errorf("%s: its %s is no file of its own: if that is a link, name the folder that it leads to", dir, ManifestName)
	}
	slices.SortFunc(r.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	sum := sha256.New()
	for _, f := range r.Files {
		fmt.Fprintf(sum, "%s\x00%s\x00", f.Path, f.Digest)
	}
	r.Digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return r.Skill, nil
}

type reader struct {
	*Skill
	root     *os.Root
	visit    func(File, []byte)
	manifest string
	entries  int
	bytes    int64
}

func (r *reader) folder(dir string) error {
	opened, err := r.root.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	entries, err := opened.ReadDir(-1)
	if opened.Close(); err != nil {
		return err
	}
	if r.entries += len(entries); r.entries > maxEntries {
		return fmt.Errorf("it has more than %d files and folders", maxEntries)
	}
	for _, entry := range entries {
		switch name := path.Join(dir, entry.Name()); {
		case name == ".git":
			r.HasGit = true
		case entry.IsDir():
			err = r.folder(name)
		case entry.Type() == fs.ModeSymlink:
			err = r.link(name)
		default:
			err = r.file(File{Path: name})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) link(name string) (err error) {
	f := File{Path: name}
	if f.Link, err = r.root.Readlink(name); err != nil {
		return err
	}
	f.Digest = "link:" + f.Link
	target, err := r.root.Stat(name)
	if f.Leaves = err != nil; !f.Leaves && !target.IsDir() {
		return r.file(f)
	}
	r.Files = append(r.Files, f)
	return nil
}

func (r *reader) file(f File) error {
	info, err := r.root.Stat(f.Path)
	if err != nil {
		return err
	}
	if f.Executable = info.Mode()&0o100 != 0; !info.Mode().IsRegular() {
		return fmt.Errorf("%s is a pipe, a socket or a device", f.Path)
	}
	opened, err := r.root.OpenFile(f.Path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer opened.Close()
	sum := sha256.New()
	from := io.TeeReader(io.LimitReader(opened, maxBytes-r.bytes+1), sum)
	content, err := io.ReadAll(io.LimitReader(from, MaxContent))
	if err != nil {
		return err
	}
	rest, err := io.Copy(io.Discard, from)
	if f.Size = int64(len(content)) + rest; err != nil {
		return err
	}
	if r.bytes += f.Size; r.bytes > maxBytes {
		return errors.New("it is larger than 1 GiB")
	}
	if f.Link == "" {
		f.Digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	}
	if r.Files = append(r.Files, f); f.Path == ManifestName || r.manifest == "" && strings.EqualFold(f.Path, ManifestName) {
		r.manifest, r.Manifest = f.Path, Parse(Text(content)).Manifest
	}
	if r.visit != nil {
		r.visit(f, content)
	}
	return nil
}

// Text decodes a file by its byte order mark, and ends each line with a line feed alone.
func Text(content []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // neither decoder fails
	if !bytes.Contains(decoded, []byte("\n")) {
		return strings.ReplaceAll(string(decoded), "\r", "\n")
	}
	return strings.ReplaceAll(string(decoded), "\r\n", "\n")
}
