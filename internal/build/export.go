package build

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// Where the guest agent puts the certificates that a sandbox is to trust.
const (
	systemBundle = "/etc/ssl/certs/ca-certificates.crt"
	AddedBundle  = "/usr/local/share/ca-certificates/caisson.crt"
	// addedLink is the name that update-ca-certificates gives to AddedBundle.
	addedLink = "caisson.pem"

	// MaxSetting is the size beyond which a file is not searched for Caisson's settings.
	MaxSetting = 4 << 20
	opaqueKey  = "SCHILY.xattr.trusted.overlay.opaque"
)

// Settings are what Caisson wrote into a sandbox. They belong to this deployment and this day, so
// no layer may hold them.
type Settings struct {
	// Files are the package mirrors' settings, by path.
	Files map[string]string
	// Added is what AddedBundle held, and Authority the gateway's own certificate.
	Added, Authority string
}

// An export turns a sandbox's writable layer into an OCI layer.
type export struct {
	lower   *rootfs.Tree
	dropped []string
	// restore returns a file as it would be had Caisson not written to it.
	restore map[string]func(text, original string) string
	// aside, if set, has the files that were dropped.
	aside *aside
}

func newExport(lower *rootfs.Tree, given Settings, dropped []string) *export {
	e := &export{lower: lower, dropped: append(dropped, lower.RealPath(AddedBundle)), restore: map[string]func(string, string) string{}}
	for name, written := range given.Files {
		e.restore[lower.RealPath(name)] = func(text, original string) string { return strings.Replace(text, written, original, 1) }
	}
	withoutAdded := func(text, original string) string {
		if rest, appended := strings.CutPrefix(text, original+"\n"+given.Added); appended {
			text = original + rest
		} else if before, after, found := strings.CutLast(text, given.Added); found {
			text = before + after
		}
		return strings.ReplaceAll(text, given.Authority, "")
	}
	e.restore[lower.RealPath(systemBundle)] = withoutAdded
	return e
}

func (e *export) drops(name string, header *tar.Header) bool {
	if header.Typeflag == tar.TypeSymlink && strings.HasPrefix(name, "/etc/ssl/certs/") {
		return header.Linkname == AddedBundle || strings.HasSuffix(header.Linkname, addedLink)
	}
	return name == "/" || slices.ContainsFunc(e.dropped, func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") })
}

func (e *export) convert(w io.Writer, upper io.Reader) error {
	reader, writer := tar.NewReader(upper), tar.NewWriter(w)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			// The export may yet fail, and a part must not pass for the whole.
			_, err = io.Copy(io.Discard, upper)
			return errors.Join(err, writer.Close())
		}
		if err != nil {
			return err
		}
		if name := path.Clean("/" + header.Name); e.drops(name, header) {
			err = e.aside.put(name, header, reader)
		} else {
			header, content := e.aside.resolve(name, header, reader)
			err = e.entry(writer, name, header, content)
		}
		if err != nil {
			return err
		}
	}
}

func (e *export) entry(writer *tar.Writer, name string, in *tar.Header, content io.Reader) error {
	if err := rootfs.CheckName(name); err != nil {
		return err
	}
	out := &tar.Header{
		Typeflag: in.Typeflag, Name: name[1:], Linkname: in.Linkname, Mode: in.Mode & 0o7777, Uid: in.Uid, Gid: in.Gid,
		// Cut and not rounded, as Python does for the time that its bytecode records.
		ModTime: time.Unix(in.ModTime.Unix(), 0),
	}
	marker := func(name string) error { return writer.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name[1:]}) }
	switch in.Typeflag {
	case tar.TypeDir:
		if err := writer.WriteHeader(out); err != nil || in.PAXRecords[opaqueKey] != "y" {
			return err
		}
		return marker(path.Join(name, rootfs.OpaqueMarker))
	case tar.TypeSymlink, tar.TypeLink:
		return writer.WriteHeader(out)
	case tar.TypeReg:
	default: // a whiteout, or a kind of file that no image keeps, but which hides what was there
		return marker(path.Join(path.Dir(name), rootfs.WhiteoutPrefix+path.Base(name)))
	}

	out.Size = in.Size
	if restore := e.restore[name]; restore != nil && in.Size <= MaxSetting {
		text, err := io.ReadAll(content)
		original, lowerErr := e.lower.ReadFile(name)
		if err := errors.Join(err, lowerErr); err != nil {
			return err
		}
		restored := restore(string(text), original)
		if restored == original {
			return nil
		}
		out.Size, content = int64(len(restored)), strings.NewReader(restored)
	}
	if err := writer.WriteHeader(out); err != nil {
		return err
	}
	_, err := io.Copy(writer, content)
	return err
}
