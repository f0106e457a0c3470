package rootfs

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// networkFiles are those of the built-in templates. Other runtimes mount their own over an
// image's, so what an image has there means nothing.
var networkFiles = [][2]string{
	{"/etc/hostname", "sandbox\n"},
	{"/etc/hosts", "127.0.0.1\tlocalhost sandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n"},
	{"/etc/resolv.conf", "nameserver 10.200.0.1\n"},
}

// MakeBootable adds what a sandbox needs in order to start and to run commands as root.
func (t *Tree) MakeBootable() error {
	for _, dir := range []string{"/etc", "/mnt", "/opt", wire.AgentDir, "/proc", "/sys", "/dev", "/tmp"} {
		if err := t.ensureRealDir(dir); err != nil {
			return err
		}
	}
	t.root.Mode |= 0o555
	t.Stat("/opt").Mode |= 0o555
	t.Stat("/tmp").Mode = unix.S_IFDIR | 0o1777
	for _, file := range networkFiles {
		if err := t.Put(file[0], NewFile(0o644, file[1])); err != nil {
			return err
		}
	}
	if t.Lstat("/root") == nil {
		if err := t.Put("/root", NewDir(0o700, Owner{})); err != nil {
			return err
		}
	}
	_, err := t.ensureRow("/etc/group", "root", func(uint32) string { return "root:x:0:" })
	if err == nil {
		_, err = t.ensureRow("/etc/passwd", "root", func(uint32) string { return "root:*:0:0:root:/root:" + t.Shell() })
	}
	return err
}

// Shell returns Bash if the tree has it, and else /bin/sh.
func (t *Tree) Shell() string {
	if t.Stat("/bin/bash").IsFile() {
		return "/bin/bash"
	}
	return "/bin/sh"
}

// ensureRealDir puts a folder in the place of anything else, since a mount must not follow an
// image's link. What a link led to is still found through the folder.
func (t *Tree) ensureRealDir(name string) error {
	if t.Lstat(name).IsDir() {
		return nil
	}
	dir := NewDir(0o755, Owner{})
	if target, at := t.Stat(name), t.RealPath(name); target.IsDir() {
		for _, child := range target.Names() {
			dir.children[child] = &Node{Mode: unix.S_IFLNK | 0o777, Target: path.Join(at, child)}
		}
	}
	return t.Put(name, dir)
}

// ensureRow adds a line to a table of accounts that lacks the name. The line is given a free number.
func (t *Tree) ensureRow(file, name string, line func(id uint32) string) (added bool, _ error) {
	rows, err := t.readTable(file)
	if err != nil || rows.find(name) != nil {
		return false, err
	}
	if rows.text != "" && !strings.HasSuffix(rows.text, "\n") {
		rows.text += "\n"
	}
	return true, t.Put(file, NewFile(0o644, rows.text+line(rows.freeID())+"\n"))
}

// AddDefaultUser adds the account that E2B's clients expect, and its home, to a bootable tree.
func (t *Tree) AddDefaultUser() error {
	const name = wire.DefaultUser
	_, err := t.ensureRow("/etc/group", name, func(id uint32) string { return fmt.Sprintf("%s:x:%d:", name, id) })
	group, groupErr := t.Account("root:" + name)
	if err := cmp.Or(err, groupErr); err != nil {
		return err
	}
	added, err := t.ensureRow("/etc/passwd", name, func(id uint32) string {
		return fmt.Sprintf("%s:*:%d:%d::%s:%s", name, id, group.GID, wire.Home, t.Shell())
	})
	account, accountErr := t.Account(name)
	hadHome := t.Lstat(wire.Home).IsDir()
	if err := cmp.Or(err, accountErr, t.ensureRealDir(path.Dir(wire.Home))); err != nil {
		return err
	}
	if err := t.ensureRealDir(wire.Home); err != nil {
		return err
	}
	if home := t.Stat(wire.Home); !hadHome || home.UID == 0 {
		home.Owner = account.Owner
	}
	// An image with an odd file in the way does without.
	if added {
		_ = t.Put("/etc/sudoers.d/"+name, NewFile(0o440, name+" ALL=(ALL:ALL) NOPASSWD: ALL\n"))
	}
	return nil
}
