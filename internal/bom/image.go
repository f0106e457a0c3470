package bom

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// These bound what one image can cost. Hard links could repeat a large file any number of times.
const (
	maxPackages = 100_000
	maxRead     = 512 << 20
	maxManifest = 4 << 20
	maxLine     = 1 << 20
	maxDepth    = 128
)

var errTooMuch = errors.New("it has more than 100,000 packages, or 512MiB of their records")

// Template is an image that sandboxes start from.
type Template struct {
	Name string
	// Build is empty for one that is built in, or comes straight from a registry.
	Build string
	// Digest is that of its flattened image, which the audit log has too.
	Digest string
}

// AddTemplate lists a template, and the packages that its files record.
func (b *Bill) AddTemplate(ctx context.Context, t Template, files *rootfs.Tree) error {
	ref := "template:" + t.Name
	b.add(root, cdx.Component{
		BOMRef: ref, Type: cdx.ComponentTypeContainer, Group: "template", Name: t.Name, Version: t.Build, Hashes: hashes(t.Digest),
	})
	if files == nil {
		return nil
	}
	s := &survey{bill: b, template: t.Name, ref: ref, files: files}
	s.readSystem()
	s.walk(ctx, "/", files.Stat("/"), 0)
	if s.isSpent() {
		s.unreadable("/", errTooMuch)
	}
	if s.failures > 0 {
		b.Gap("template %s: records of packages that could not be read: %d, such as %s", t.Name, s.failures, s.firstFailure)
	}
	return ctx.Err()
}

// survey is one pass over an image.
type survey struct {
	bill          *Bill
	template, ref string
	files         *rootfs.Tree

	packages     int
	read         int64
	failures     int
	firstFailure string
}

func (s *survey) isSpent() bool { return s.packages > maxPackages || s.read > maxRead }

func (s *survey) found(p pkg) {
	if s.packages++; !s.isSpent() {
		s.bill.addPackage(s.ref, p)
	}
}

func (s *survey) unreadable(name string, err error) {
	s.failures++
	s.firstFailure = cmp.Or(s.firstFailure, clip(name)+": "+clip(err.Error()))
}

// paragraphs calls visit, until it returns false, with the fields that stand between empty lines. Of a
// field that is continued or repeated it has the first line, and its names are in lower case unless they are one letter.
func (s *survey) paragraphs(name string, file *rootfs.Node, separator string, visit func(fields map[string]string) bool) {
	if !file.IsFile() {
		return
	}
	lines, fields := bufio.NewScanner(file.Open()), map[string]string{}
	lines.Buffer(nil, maxLine)
	for !s.isSpent() && lines.Scan() {
		s.read += int64(len(lines.Bytes())) + 1
		line := lines.Text()
		if line == "" {
			if len(fields) > 0 && !visit(fields) {
				return
			}
			clear(fields)
		} else if key, value, ok := strings.Cut(line, separator); ok && line[0] != ' ' && line[0] != '\t' && len(fields) < 100 {
			if len(key) > 1 {
				key = strings.ToLower(key)
			}
			fields[key] = cmp.Or(fields[key], strings.TrimSpace(value))
		}
	}
	if err := lines.Err(); err != nil {
		s.unreadable(name, err)
	} else if len(fields) > 0 {
		visit(fields)
	}
}

func (s *survey) readSystem() {
	release := map[string]string{}
	s.paragraphs("os-release", cmp.Or(s.files.Stat("/etc/os-release"), s.files.Stat("/usr/lib/os-release")), "=", func(fields map[string]string) bool {
		for _, key := range []string{"id", "version_id", "pretty_name"} {
			release[key] = cmp.Or(release[key], clip(strings.Trim(fields[key], `"'`)))
		}
		return true
	})
	vendor, distro := strings.ToLower(release["id"]), ""
	if vendor != "" {
		distro = strings.TrimSuffix(vendor+"-"+release["version_id"], "-")
		s.bill.add(s.ref, cdx.Component{
			BOMRef: "os:" + distro, Type: cdx.ComponentTypeOS, Name: vendor, Version: release["version_id"], Description: release["pretty_name"],
		})
	}

	// Distroless images have a file for each package.
	const dpkg, distroless = "/var/lib/dpkg/status", "/var/lib/dpkg/status.d"
	databases := []string{dpkg}
	if folder := s.files.Stat(distroless); folder.IsDir() {
		for _, name := range folder.Names() {
			databases = append(databases, path.Join(distroless, name))
		}
	}
	for _, name := range databases {
		s.paragraphs(name, s.files.Stat(name), ":", func(f map[string]string) bool {
			if status := f["status"]; !strings.HasSuffix(status, " not-installed") && !strings.HasSuffix(status, " config-files") {
				source, _, _ := strings.Cut(f["source"], " ")
				s.found(pkg{ecosystem: "deb", vendor: cmp.Or(vendor, "debian"), distro: distro, name: f["package"], version: f["version"], arch: f["architecture"], source: source})
			}
			return true
		})
	}
	s.paragraphs("apk's database", cmp.Or(s.files.Stat("/lib/apk/db/installed"), s.files.Stat("/usr/lib/apk/db/installed")), ":", func(f map[string]string) bool {
		if f["o"] == f["P"] {
			delete(f, "o")
		}
		s.found(pkg{ecosystem: "apk", vendor: cmp.Or(vendor, "alpine"), distro: distro, name: f["P"], version: f["V"], arch: f["A"], source: f["o"], license: f["L"]})
		return true
	})
	for _, name := range []string{"/var/lib/rpm", "/usr/lib/sysimage/rpm"} {
		if folder := s.files.Stat(name); folder.IsDir() && len(folder.Names()) > 0 {
			s.bill.Gap("template %s: its RPM packages are not listed", s.template)
		}
	}
}

// walk finds the packages of Python and Node, wherever they are.
func (s *survey) walk(ctx context.Context, dir string, folder *rootfs.Node, depth int) {
	if depth > maxDepth {
		s.unreadable(dir, errors.New("it is nested too deeply"))
		return
	}
	parent := path.Base(dir)
	holdsModules := parent == "node_modules" || strings.HasPrefix(parent, "@") && path.Base(path.Dir(dir)) == "node_modules"
	for _, name := range folder.Names() {
		if ctx.Err() != nil || s.isSpent() {
			return
		}
		switch child := folder.Child(name); {
		case strings.HasSuffix(name, ".dist-info"):
			s.readPython(path.Join(dir, name), child.Child("METADATA"))
		case strings.HasSuffix(name, ".egg-info") || name == "EGG-INFO":
			s.readPython(path.Join(dir, name), cmp.Or(child.Child("PKG-INFO"), child))
		case name == "conda-meta" && child.IsDir():
			s.bill.Gap("template %s: of its conda packages, only those that Python records are listed", s.template)
		case child.IsDir():
			if holdsModules {
				s.readNode(path.Join(dir, name), child.Child("package.json"))
			}
			s.walk(ctx, path.Join(dir, name), child, depth+1)
		}
	}
}

func (s *survey) readPython(dir string, metadata *rootfs.Node) {
	s.paragraphs(dir, metadata, ":", func(f map[string]string) bool {
		license := f["license-expression"]
		// The older field often holds the whole text.
		if older := f["license"]; license == "" && len(older) <= 40 && older != "UNKNOWN" && !strings.HasPrefix(older, "Copyright") {
			license = older
		}
		s.found(pkg{ecosystem: "pypi", name: f["name"], version: f["version"], license: license, place: dir})
		return false
	})
}

func (s *survey) readNode(dir string, manifest *rootfs.Node) {
	if !manifest.IsFile() {
		return
	}
	source, err := io.ReadAll(io.LimitReader(manifest.Open(), maxManifest))
	s.read += int64(len(source))
	var fields struct{ Name, Version, License any }
	if err == nil {
		err = json.Unmarshal([]byte(strings.TrimPrefix(string(source), "\ufeff")), &fields)
	}
	if err != nil {
		s.unreadable(dir, err)
		return
	}
	text := func(value any) string {
		if older, ok := value.(map[string]any); ok {
			value = older["type"]
		}
		text, _ := value.(string)
		return text
	}
	s.found(pkg{ecosystem: "npm", name: text(fields.Name), version: text(fields.Version), license: text(fields.License), place: dir})
}
