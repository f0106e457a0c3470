package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/home"
)

const maxWarnings = 100

// notWalked are held by the moment, or belong to the processes that run now.
var notWalked = []string{
	databaseName, databaseName + "-wal", databaseName + "-shm", auditDir, snapshotsDir, layersDir, "server.json", "listeners.json", "runs", "lost+found",
}

type writer struct {
	ctx      context.Context
	tar      *tar.Writer
	checksum checksum
	summary  Summary
	buffer   []byte
}

// Write writes an archive of a data directory. The database, the snapshots, the templates' layers and the
// audit log are of one moment. Other files are each as they were when read, and a warning says if they changed meanwhile.
func Write(ctx context.Context, dirs home.Dirs, version string, to io.Writer) (Summary, error) {
	top, err := os.Open(dirs.Data)
	if err != nil {
		return Summary{}, err
	}
	defer top.Close()
	m, err := takeMoment(ctx, dirs)
	if err != nil {
		return Summary{}, err
	}
	defer m.close()
	packer, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return Summary{}, err
	}
	w := &writer{ctx: ctx, tar: tar.NewWriter(packer), checksum: newChecksum(), buffer: make([]byte, 256<<10)}
	if err = w.addAll(m, top, version); err != nil {
		packer.Reset(io.Discard) // so that what was written does not end as an archive does
	}
	return w.summary, errors.Join(err, packer.Close())
}

func (w *writer) addAll(m *moment, top *os.File, version string) error {
	has := m.inventory
	w.summary.About = About{
		Version: formatVersion, Caisson: version, CreatedAt: time.Now().UTC().Truncate(time.Second),
		Saved: len(has.Paused), Snapshots: len(has.Snapshots), Volumes: len(has.Volumes),
	}
	for _, id := range has.Running {
		if m.saved[id] {
			w.summary.Saved++
		} else {
			w.summary.Unsaved++
		}
	}
	for _, id := range m.lacking() {
		w.warn("%s has a record, and its saved state is missing or incomplete in the data directory", id)
	}
	about, _ := json.Marshal(w.summary.About) // it is plain data
	if err := w.addText(aboutName, string(about)+"\n"); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		file := m.files[name]
		if err := w.add(name, file.File, file.info); err != nil {
			return err
		}
		file.Close() // so that the space of one that has been removed is free
	}
	if err := w.addFolder(top, ""); err != nil {
		return err
	}
	for _, id := range has.Volumes {
		if _, err := os.Stat(path.Join(top.Name(), volumesDir, id)); err != nil {
			w.warn("the volume %s has been deleted meanwhile, or has no folder", id)
		}
	}
	if err := w.addText(checksumName, w.checksum.line()); err != nil {
		return err
	}
	return w.tar.Close()
}

func (w *writer) warn(format string, args ...any) {
	warning, all := fmt.Sprintf(format, args...), &w.summary.Warnings
	if len(*all) >= maxWarnings {
		warning = "there are more warnings than these"
	}
	if !slices.Contains(*all, warning) {
		*all = append(*all, warning)
	}
}

func (w *writer) addText(name, text string) error {
	return w.addEntry(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o600, Size: int64(len(text)), ModTime: w.summary.CreatedAt}, strings.NewReader(text))
}

func (w *writer) addEntry(header *tar.Header, content io.Reader) error {
	// A guest can give a file a time that tar would not write as it is, and the checksum would then fail.
	if year := header.ModTime.Year(); year < 1700 || year > 2200 {
		header.ModTime = time.Unix(0, 0)
	}
	header.Format = tar.FormatPAX
	if err := errors.Join(w.ctx.Err(), w.tar.WriteHeader(header)); err != nil {
		return err
	}
	_, err := io.CopyBuffer(io.MultiWriter(w.tar, w.checksum.add(header)), io.LimitReader(until{w.ctx, content}, header.Size), w.buffer)
	return err
}

func (w *writer) add(name string, file *os.File, info fs.FileInfo) error {
	header := &tar.Header{Typeflag: tar.TypeDir, Name: dataPrefix + name + "/", Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if !info.IsDir() {
		header.Typeflag, header.Name, header.Size = tar.TypeReg, dataPrefix+name, info.Size()
		w.summary.Files, w.summary.Bytes = w.summary.Files+1, w.summary.Bytes+info.Size()
	}
	var err error
	if header.PAXRecords, err = attributeRecords(int(file.Fd()), w.buffer); err == nil {
		// One that has shrunk is padded, since its header has been written.
		err = w.addEntry(header, io.MultiReader(io.NewSectionReader(file, 0, header.Size), zeros{}))
	}
	if err != nil {
		return fmt.Errorf("backing up %.256q: %w", name, err)
	}
	return nil
}

func attributeRecords(fd int, buffer []byte) (map[string]string, error) {
	size, err := unix.Flistxattr(fd, buffer)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if strings.HasPrefix(name, keptAttributes) {
			if size, err = unix.Fgetxattr(fd, name, buffer); err != nil {
				return nil, err
			}
			records[attributeRecord+name] = string(buffer[:size])
		}
	}
	return records, nil
}

func (w *writer) addFolder(folder *os.File, name string) error {
	children, err := folder.Readdirnames(-1)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("backing up %.256q: %w", name, err)
	}
	slices.Sort(children)
	for _, child := range children {
		if below := strings.TrimPrefix(name+"/"+child, "/"); !isLeftOut(below) {
			if err := w.addChild(folder, child, below); err != nil {
				return err
			}
		}
	}
	return nil
}

func isLeftOut(name string) bool {
	parts := strings.SplitN(name, "/", 5)
	switch parts[0] {
	case volumesDir: // its trash has what is only still open
		return len(parts) > 3 && parts[2] == "trash"
	case "cassettes": // which callers name
		return false
	}
	return slices.Contains(notWalked, name) || strings.HasPrefix(name, draftPrefix) || strings.HasSuffix(name, ".lock")
}

// addChild opens by the parent's descriptor, so that a folder which is moved meanwhile leads nowhere else.
func (w *writer) addChild(parent *os.File, child, name string) error {
	if len(name) > maxPath {
		w.warn("%s has paths of over %d bytes, which are left out", ownerOf(name), maxPath)
		return nil
	}
	flags := unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	// An operator may have linked a folder to another disk, or a key to a store of secrets.
	if strings.Contains(name, "/") && !strings.HasPrefix(name, "keys/") {
		flags |= unix.O_NOFOLLOW
	}
	fd, err := unix.Openat(int(parent.Fd()), child, flags, 0)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENXIO): // the second is a socket
		return nil
	case errors.Is(err, unix.ELOOP):
		w.warn("%.256q is a symbolic link, and is left out", name)
		return nil
	case err != nil:
		return fmt.Errorf("backing up %.256q: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), child)
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return err
	}
	if err = w.add(name, file, info); err == nil && info.IsDir() {
		err = w.addFolder(file, name)
	}
	if after, _ := file.Stat(); after != nil && strings.Contains(name, "/") && (after.Size() != info.Size() || !after.ModTime().Equal(info.ModTime())) {
		w.warn("%s changed while it was read, so its files may not be of one moment", ownerOf(name))
	}
	return err
}

// ownerOf returns the volume, workspace or team's folder that a path is in.
func ownerOf(name string) string {
	parts := strings.SplitN(name, "/", 3)
	return path.Join(parts[:min(2, len(parts))]...)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// until is a reader that ends with a context.
type until struct {
	ctx context.Context
	io.Reader
}

func (u until) Read(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.Reader.Read(p)
}
