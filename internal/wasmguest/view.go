package wasmguest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/disk"
)

const (
	maxOpenFiles = 1024
	// pieceSize bounds how long a read or a write keeps the disk from others, and a kill from its process.
	pieceSize = 1 << 20
)

var openFlags = map[wasi.Oflag]int{
	wasi.O_RDWR: os.O_RDWR, wasi.O_WRONLY: os.O_WRONLY, wasi.O_CREAT: os.O_CREATE, wasi.O_EXCL: os.O_EXCL, wasi.O_TRUNC: os.O_TRUNC,
	wasi.O_DIRECTORY: unix.O_DIRECTORY, wasi.O_NOFOLLOW: unix.O_NOFOLLOW,
}

// view is the disk as one process sees it through WASI.
type view struct {
	// There is no Chmod in WASI.
	wasi.UnimplementedFS
	process *process
	// overlays makes up for WASI having no working folder. C and Rust take it to be the
	// root, so there the working folder's names show wherever the root has none.
	overlays bool
	open     int
}

func (v *view) disk() *disk.Disk { return v.process.worker.disk }

func (v *view) locate(name string) string {
	if !v.overlays {
		return name
	}
	if first, _, _ := strings.Cut(strings.TrimLeft(name, "/"), "/"); first != "." && first != "" {
		if _, err := v.disk().Stat(first, false); err == nil {
			return name
		}
	}
	return v.process.dir + "/" + name
}

func (v *view) errno(err error) wasi.Errno {
	if v.process.noteFailure(err); errors.Is(err, unix.EBUSY) {
		return wasi.EPERM
	}
	return wasi.UnwrapOSError(err)
}

func statOf(info disk.Info) sys.Stat_t {
	at := info.Modified.UnixNano()
	return sys.Stat_t{Dev: 1, Ino: info.Ino, Mode: info.Mode, Nlink: uint64(info.Links), Size: info.Size, Atim: at, Mtim: at, Ctim: at}
}

func (v *view) OpenFile(name string, flag wasi.Oflag, _ fs.FileMode) (wasi.File, wasi.Errno) {
	if k := v.process.kernel; k != nil && name == channelName {
		return &channel{kernel: k}, 0
	}
	if v.open >= maxOpenFiles {
		return nil, wasi.EIO
	}
	flags := 0
	for theirs, ours := range openFlags {
		if flag&theirs != 0 {
			flags |= ours
		}
	}
	file, err := v.disk().Open(v.locate(name), flags, 0o644)
	if err != nil {
		return nil, v.errno(err)
	}
	v.open++
	return &openFile{view: v, file: file, reads: flag&wasi.O_WRONLY == 0, writes: flag&(wasi.O_WRONLY|wasi.O_RDWR) != 0, appends: flag&wasi.O_APPEND != 0}, 0
}

func (v *view) Lstat(name string) (sys.Stat_t, wasi.Errno) {
	info, err := v.disk().Stat(v.locate(name), false)
	return statOf(info), v.errno(err)
}

func (v *view) Stat(name string) (sys.Stat_t, wasi.Errno) {
	info, err := v.disk().Stat(v.locate(name), true)
	return statOf(info), v.errno(err)
}

func (v *view) Readlink(name string) (string, wasi.Errno) {
	info, err := v.disk().Stat(v.locate(name), false)
	if err == nil && info.Target == "" {
		err = unix.EINVAL
	}
	return info.Target, v.errno(err)
}

func (v *view) Mkdir(name string, _ fs.FileMode) wasi.Errno {
	return v.errno(v.disk().Mkdir(v.locate(name)))
}

func (v *view) Rename(from, to string) wasi.Errno {
	return v.errno(v.disk().Rename(v.locate(from), v.locate(to)))
}

func (v *view) Rmdir(name string) wasi.Errno {
	return v.errno(v.disk().Remove(v.locate(name), disk.EmptyFolder))
}

func (v *view) Unlink(name string) wasi.Errno {
	return v.errno(v.disk().Remove(v.locate(name), disk.NoFolder))
}

func (v *view) Link(old, name string) wasi.Errno {
	return v.errno(v.disk().Link(v.locate(old), v.locate(name)))
}

func (v *view) Symlink(target, name string) wasi.Errno {
	return v.errno(v.disk().Symlink(target, v.locate(name)))
}

func (v *view) Utimens(name string, accessed, modified int64) wasi.Errno {
	file, errno := v.OpenFile(name, wasi.O_RDONLY, 0)
	if errno != 0 {
		return errno
	}
	defer file.Close()
	return file.Utimens(accessed, modified)
}

type openFile struct {
	// Syncing does nothing, since no file outlives the worker.
	wasi.UnimplementedFile
	view                   *view
	file                   *disk.File
	reads, writes, appends bool
	closed                 bool
	offset                 int64
	// unlisted is the rest of a folder's entries, once listing is set.
	unlisted []disk.Info
	listing  bool
}

func (f *openFile) Dev() (uint64, wasi.Errno)      { return 1, 0 }
func (f *openFile) Ino() (sys.Inode, wasi.Errno)   { return f.file.Stat().Ino, 0 }
func (f *openFile) IsDir() (bool, wasi.Errno)      { return f.file.Stat().Mode.IsDir(), 0 }
func (f *openFile) Stat() (sys.Stat_t, wasi.Errno) { return statOf(f.file.Stat()), 0 }
func (f *openFile) IsAppend() bool                 { return f.appends }

func (f *openFile) SetAppend(appends bool) wasi.Errno {
	f.appends = appends
	return 0
}

func (f *openFile) Read(p []byte) (int, wasi.Errno) {
	n, errno := f.Pread(p, f.offset)
	f.offset += int64(n)
	return n, errno
}

func (f *openFile) Pread(p []byte, offset int64) (done int, _ wasi.Errno) {
	if !f.reads {
		return 0, wasi.EBADF
	}
	for piece := range slices.Chunk(p, pieceSize) {
		f.view.process.endIfKilled()
		n, err := f.file.ReadAt(piece, offset+int64(done))
		if done += n; err != nil {
			return done, f.view.errno(err) // which is none at the end
		}
	}
	return done, 0
}

func (f *openFile) Write(p []byte) (int, wasi.Errno) {
	return f.write(p, &f.offset, f.appends)
}

func (f *openFile) Pwrite(p []byte, offset int64) (int, wasi.Errno) {
	if offset < 0 {
		return 0, wasi.EINVAL
	}
	return f.write(p, &offset, false)
}

func (f *openFile) write(p []byte, offset *int64, appends bool) (done int, _ wasi.Errno) {
	if !f.writes {
		return 0, wasi.EBADF
	}
	for piece := range slices.Chunk(p, pieceSize) {
		f.view.process.endIfKilled()
		at := *offset
		if appends {
			at = disk.AtEnd
		}
		end, err := f.file.Write(piece, at)
		if err != nil {
			return done, f.view.errno(err)
		}
		done, *offset = done+len(piece), end
	}
	return done, 0
}

//nolint:govet // the signature is wazero's
func (f *openFile) Seek(offset int64, whence int) (int64, wasi.Errno) {
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.file.Stat().Size
	default:
		return 0, wasi.EINVAL
	}
	if offset < 0 {
		return 0, wasi.EINVAL
	}
	f.offset, f.listing = offset, false
	return offset, 0
}

func (f *openFile) Readdir(count int) (entries []wasi.Dirent, _ wasi.Errno) {
	if !f.file.Stat().Mode.IsDir() {
		return nil, wasi.EBADF
	}
	if !f.listing {
		f.unlisted, f.listing = f.file.List(), true
	}
	if count <= 0 || count > len(f.unlisted) {
		count = len(f.unlisted)
	}
	for _, info := range f.unlisted[:count] {
		entries = append(entries, wasi.Dirent{Ino: info.Ino, Name: info.Name, Type: info.Mode.Type()})
	}
	f.unlisted = f.unlisted[count:]
	return entries, 0
}

func (f *openFile) Truncate(size int64) wasi.Errno {
	if !f.writes {
		return wasi.EBADF
	}
	return f.view.errno(f.file.Truncate(size))
}

func (f *openFile) Utimens(_, modified int64) wasi.Errno {
	if modified == wasi.UTIME_OMIT {
		return 0
	}
	return f.view.errno(f.file.SetModified(time.Unix(0, modified)))
}

func (f *openFile) Close() wasi.Errno {
	if !f.closed {
		f.closed = true
		f.view.open--
		f.file.Close()
	}
	return 0
}
