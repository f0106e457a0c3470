package gofer

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/caisson-sandbox/caisson/internal/volume"
)

// Mount implements lisafs.ConnectionImpl.
func (t *tree) Mount(c *lisafs.Connection, at *lisafs.Node) (*lisafs.ControlFD, lisafs.Statx, int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stat, err := t.statx(t.root)
	if err != nil {
		return nil, stat, -1, err
	}
	t.root.refs++
	at.IncRef()
	root := &controlFD{tree: t, node: t.root}
	root.Init(c, at, linux.FileMode(stat.Mode), root)
	return root.FD(), stat, -1, nil
}

// MaxMessageSize implements lisafs.ConnectionImpl.
func (*tree) MaxMessageSize() uint32 { return lisafs.MaxMessageSize() }

// SupportedMessages implements lisafs.ConnectionImpl. No other reaches a controlFD.
func (*tree) SupportedMessages() []lisafs.MID {
	return []lisafs.MID{
		lisafs.Mount, lisafs.Channel, lisafs.FStat, lisafs.SetStat, lisafs.Walk, lisafs.WalkStat, lisafs.OpenAt,
		lisafs.OpenCreateAt, lisafs.Close, lisafs.FSync, lisafs.PWrite, lisafs.PRead, lisafs.MkdirAt, lisafs.MknodAt,
		lisafs.SymlinkAt, lisafs.LinkAt, lisafs.FStatFS, lisafs.FAllocate, lisafs.ReadLinkAt, lisafs.UnlinkAt,
		lisafs.RenameAt, lisafs.RenameAt2, lisafs.Getdents64, lisafs.BindAt,
	}
}

func (n *node) stat() (volume.Info, error) {
	info, err := n.file.Stat()
	if index := n.index.Load(); index != nil && err == nil {
		var content volume.Info
		content, err = index.Stat()
		info.Size = content.Size
	}
	return info, err
}

func (t *tree) statx(n *node) (lisafs.Statx, error) {
	info, err := n.stat()
	links := uint32(max(info.Links, 1))
	if n.parent == nil && n != t.root {
		links = 0
	}
	stamp := func(t unix.Timespec) lisafs.StatxTimestamp {
		return lisafs.StatxTimestamp{Sec: t.Sec, Nsec: uint32(t.Nsec)}
	}
	return lisafs.Statx{
		Mask: unix.STATX_BASIC_STATS, Blksize: volume.Block, Ino: n.ino, Nlink: links,
		Mode: uint16(info.Mode), UID: info.UID, GID: info.GID, Size: uint64(info.Size), Blocks: uint64(info.Blocks),
		Atime: stamp(info.Accessed), Mtime: stamp(info.Modified), Ctime: stamp(info.Changed),
	}, err
}

// controlFD is the kernel's handle on a node. It implements lisafs.ControlFDImpl.
type controlFD struct {
	lisafs.ControlFD
	unsupported
	tree *tree
	node *node
}

func (fd *controlFD) FD() *lisafs.ControlFD { return &fd.ControlFD }

func (fd *controlFD) lock() (unlock func()) {
	fd.tree.mu.Lock()
	return fd.tree.mu.Unlock
}

// handle passes the reference on a child to a new handle. It takes what a lookup returns.
func (fd *controlFD) handle(n *node, err error) (*lisafs.ControlFD, lisafs.Statx, error) {
	if err != nil {
		return nil, lisafs.Statx{}, err
	}
	stat, err := fd.tree.statx(n)
	if err != nil {
		fd.tree.release(n)
		return nil, stat, err
	}
	var at *lisafs.Node
	fd.Node().WithChildrenMu(func() {
		if at = fd.Node().LookupChildLocked(n.name); at != nil {
			at.IncRef()
			return
		}
		at = new(lisafs.Node)
		at.InitLocked(n.name, fd.Node())
	})
	child := &controlFD{tree: fd.tree, node: n}
	child.Init(fd.Conn(), at, linux.FileMode(stat.Mode), child)
	return child.FD(), stat, nil
}

func (fd *controlFD) Close() {
	defer fd.lock()()
	fd.tree.release(fd.node)
}

func (fd *controlFD) Stat() (lisafs.Statx, error) {
	defer fd.lock()()
	return fd.tree.statx(fd.node)
}

func (fd *controlFD) SetStat(request lisafs.SetStatReq) (failed uint32, err error) {
	defer fd.lock()()
	try := func(mask uint32, set func() error) {
		if request.Mask&mask == 0 {
			return
		}
		if failure := set(); failure != nil {
			failed, err = failed|request.Mask&mask, failure
		}
	}
	ifAsked := func(mask, value uint32) *uint32 {
		if request.Mask&mask == 0 {
			return nil
		}
		return &value
	}
	try(unix.STATX_SIZE, func() error {
		if !fd.IsRegular() {
			return unix.EINVAL
		}
		return fd.node.content().Truncate(int64(request.Size))
	})
	try(unix.STATX_MODE|unix.STATX_UID|unix.STATX_GID, func() error {
		return fd.node.file.SetAttrs(volume.AttrChange{
			Mode: ifAsked(unix.STATX_MODE, request.Mode),
			UID:  ifAsked(unix.STATX_UID, uint32(request.UID)), GID: ifAsked(unix.STATX_GID, uint32(request.GID)),
		})
	})
	try(unix.STATX_ATIME|unix.STATX_MTIME, func() error {
		times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_OMIT}}
		if request.Mask&unix.STATX_ATIME != 0 {
			times[0] = unix.Timespec{Sec: request.Atime.Sec, Nsec: request.Atime.Nsec}
		}
		if request.Mask&unix.STATX_MTIME != 0 {
			times[1] = unix.Timespec{Sec: request.Mtime.Sec, Nsec: request.Mtime.Nsec}
		}
		return fd.node.file.SetTimes(times)
	})
	return failed, err
}

func (fd *controlFD) Walk(name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer fd.lock()()
	return fd.handle(fd.tree.child(fd.node, name))
}

// WalkStat is how the kernel checks its names before each use of a path.
func (fd *controlFD) WalkStat(path lisafs.StringArray, record func(lisafs.Statx)) error {
	defer fd.lock()()
	// A restore never does that, so the guest is running.
	fd.tree.restore = nil

	n := fd.node
	n.revive(false)
	for _, name := range path {
		if name != "" {
			// The only names that it has and does not hold here are its own FIFOs and sockets.
			if n = n.children[name]; n == nil {
				return nil
			}
			n.follow()
		}
		stat, err := fd.tree.statx(n)
		if err != nil {
			return err
		}
		record(stat)
	}
	return nil
}

func (fd *controlFD) create(name string, kind uint32, mode linux.FileMode, uid lisafs.UID, gid lisafs.GID, target string) (*lisafs.ControlFD, lisafs.Statx, error) {
	defer fd.lock()()
	attrs := volume.Attrs{Mode: kind | uint32(mode)&0o7777, UID: uint32(uid), GID: uint32(gid)}
	return fd.handle(fd.tree.create(fd.node, name, attrs, target))
}

func (fd *controlFD) OpenCreate(mode linux.FileMode, uid lisafs.UID, gid lisafs.GID, name string, flags uint32) (*lisafs.ControlFD, lisafs.Statx, *lisafs.OpenFD, int, error) {
	unlock := fd.lock()
	n, err := fd.tree.create(fd.node, name, volume.Attrs{Mode: unix.S_IFREG | uint32(mode)&0o7777, UID: uint32(uid), GID: uint32(gid)}, "")
	if err != nil {
		unlock()
		return nil, lisafs.Statx{}, nil, -1, err
	}
	donated, err := fd.tree.open(n, flags&^unix.O_TRUNC)
	if err != nil {
		fd.tree.release(n)
	}
	child, stat, err := fd.handle(n, err)
	unlock()
	if err != nil {
		if donated >= 0 {
			unix.Close(donated)
		}
		return nil, stat, nil, -1, err
	}
	return child, stat, newOpenFD(child, fd.tree, n, flags), donated, nil
}

func (fd *controlFD) Open(flags uint32) (*lisafs.OpenFD, int, error) {
	defer fd.lock()()
	donated, err := fd.tree.open(fd.node, flags)
	if err != nil {
		return nil, -1, err
	}
	return newOpenFD(fd.FD(), fd.tree, fd.node, flags), donated, nil
}

func (fd *controlFD) Mkdir(mode linux.FileMode, uid lisafs.UID, gid lisafs.GID, name string) (*lisafs.ControlFD, lisafs.Statx, error) {
	return fd.create(name, unix.S_IFDIR, mode, uid, gid, "")
}

// Mknod's refusal has the kernel keep a FIFO or a socket to itself.
func (fd *controlFD) Mknod(mode linux.FileMode, uid lisafs.UID, gid lisafs.GID, name string, _, _ uint32) (*lisafs.ControlFD, lisafs.Statx, error) {
	if mode.FileType() != linux.ModeRegular {
		return nil, lisafs.Statx{}, unix.EPERM
	}
	return fd.create(name, unix.S_IFREG, mode, uid, gid, "")
}

func (fd *controlFD) Symlink(name, target string, uid lisafs.UID, gid lisafs.GID) (*lisafs.ControlFD, lisafs.Statx, error) {
	if len(target) >= unix.PathMax {
		return nil, lisafs.Statx{}, unix.ENAMETOOLONG
	}
	return fd.create(name, unix.S_IFLNK, 0o777, uid, gid, target)
}

func (fd *controlFD) Readlink(buffer func(uint32) []byte) (uint16, error) {
	target, err := fd.node.file.Target()
	return uint16(copy(buffer(uint32(len(target))), target)), err
}

func (fd *controlFD) StatFS() (lisafs.StatFS, error) {
	if fd.tree.volume == nil {
		return lisafs.StatFS{}, unix.EOPNOTSUPP
	}
	state, err := fd.tree.volume.State()
	free := uint64(max(state.Limits.Bytes-state.Used.Bytes, 0) / volume.Block)
	return lisafs.StatFS{
		Type: linux.V9FS_MAGIC, BlockSize: volume.Block, NameLength: unix.NAME_MAX,
		Blocks: uint64(state.Limits.Bytes / volume.Block), BlocksFree: free, BlocksAvailable: free,
		Files: uint64(state.Limits.Files), FilesFree: uint64(max(state.Limits.Files-state.Used.Files, 0)),
	}, err
}

func (fd *controlFD) Unlink(name string, flags uint32) error {
	defer fd.lock()()
	return fd.tree.remove(fd.node, name, flags&unix.AT_REMOVEDIR != 0)
}

func (fd *controlFD) RenameAt(name string, to lisafs.ControlFDImpl, newName string) error {
	return fd.RenameAt2(name, to, newName, 0)
}

func (fd *controlFD) RenameAt2(name string, to lisafs.ControlFDImpl, newName string, flags uint32) error {
	defer fd.lock()()
	return fd.tree.rename(fd.node, name, to.(*controlFD).node, newName, flags)
}

func (*controlFD) Renamed() {}

// unsupported is what a volume cannot hold: hard links, sockets and extended attributes.
type unsupported struct{}

// Link fails as it does on FAT, which git and package managers know to expect.
func (unsupported) Link(lisafs.ControlFDImpl, string) (*lisafs.ControlFD, lisafs.Statx, error) {
	return nil, lisafs.Statx{}, unix.EPERM
}

func (unsupported) BindAt(string, uint32, linux.FileMode, lisafs.UID, lisafs.GID) (*lisafs.ControlFD, lisafs.Statx, *lisafs.BoundSocketFD, int, error) {
	return nil, lisafs.Statx{}, nil, -1, unix.EPERM
}

func (unsupported) Connect(uint32) (int, error) { return -1, unix.EPERM }

func (unsupported) ConnectWithCreds(uint32, lisafs.UID, lisafs.GID) (int, error) {
	return -1, unix.EPERM
}

func (unsupported) ConnectWithGroups(uint32, lisafs.UID, lisafs.GID, []lisafs.GID) (int, error) {
	return -1, unix.EPERM
}

func (unsupported) GetXattr(string, uint32, func(uint32) []byte) (uint16, error) {
	return 0, unix.EOPNOTSUPP
}

func (unsupported) SetXattr(string, string, uint32) error        { return unix.EOPNOTSUPP }
func (unsupported) ListXattr(uint64) (lisafs.StringArray, error) { return nil, unix.EOPNOTSUPP }
func (unsupported) RemoveXattr(string) error                     { return unix.EOPNOTSUPP }
