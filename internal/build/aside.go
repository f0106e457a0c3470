package build

import (
	"archive/tar"
	"io"
	"os"
	"path"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// An aside holds the files of a step's cache mounts while its layer is made. uv and pnpm install by
// hard links to their caches, and an export has a file's bytes only under the first of its names.
type aside struct {
	file   *os.File
	limits policy.ImageLimits
	size   int64
	// spent counts entries, and a long name as several.
	spent int
	files map[string]*asideFile
}

type asideFile struct {
	offset, size int64
	// kept is its first name in the layer, once it has one.
	kept string
}

var errAsideFull = fault.New(fault.TooLarge, "its cache and tmpfs mounts hold more than images.max_size or images.max_files in the policy")

// put takes an entry that the layer leaves out.
func (a *aside) put(name string, header *tar.Header, content io.Reader) error {
	if a == nil || header.Typeflag != tar.TypeReg {
		return nil
	}
	if a.spent += 1 + len(name)/255; a.spent > a.limits.Files || header.Size > int64(a.limits.Size)-a.size {
		return errAsideFull
	}
	a.files[name] = &asideFile{offset: a.size, size: header.Size}
	a.size += header.Size
	_, err := io.Copy(a.file, content)
	return err
}

// resolve returns an entry that the layer keeps, in a form that needs none that it leaves out.
func (a *aside) resolve(name string, header *tar.Header, content io.Reader) (*tar.Header, io.Reader) {
	if a == nil || header.Typeflag != tar.TypeLink {
		return header, content
	}
	switch file := a.files[path.Clean("/"+header.Linkname)]; {
	case file == nil:
	case file.kept != "":
		header.Linkname = file.kept
	default:
		file.kept = name[1:]
		header.Typeflag, header.Linkname, header.Size = tar.TypeReg, "", file.size
		content = io.NewSectionReader(a.file, file.offset, file.size)
	}
	return header, content
}
