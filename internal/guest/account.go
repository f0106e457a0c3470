package guest

import (
	"cmp"
	"fmt"
	"os/user"
	"path"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// account is a user of the guest.
type account struct {
	name, home string
	uid, gid   int
	groups     []uint32
}

type fileVersion struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func versionOf(file string) fileVersion {
	var stat unix.Stat_t
	_ = unix.Stat(file, &stat) // one that is missing has the zero version
	return fileVersion{stat.Ino, stat.Size, stat.Ctim}
}

// account looks a user up again if a command has changed the user database.
func (a *agent) account(name string) (account, error) {
	name = cmp.Or(name, wire.DefaultUser)
	now := [2]fileVersion{versionOf("/etc/passwd"), versionOf("/etc/group")}
	a.mu.Lock()
	if a.accounts == nil || a.accountsAsOf != now {
		a.accounts, a.accountsAsOf = map[string]account{}, now
	}
	accounts := a.accounts
	as, known := accounts[name]
	a.mu.Unlock()
	if known {
		return as, nil
	}
	as, err := a.readAccount(name)
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		accounts[name] = as
	}
	return as, err
}

func (a *agent) readAccount(name string) (account, error) {
	found, err := user.Lookup(name)
	if err != nil {
		return account{}, wire.Errorf(wire.CodeUnknownUser, "invalid username: the sandbox has no user %q", name)
	}
	as := account{name: name, home: found.HomeDir}
	as.uid, _ = strconv.Atoi(found.Uid) // Lookup has checked both
	as.gid, _ = strconv.Atoi(found.Gid)
	if as.uid == 0 && !a.sudo {
		return account{}, wire.Errorf(wire.CodeDenied,
			"this sandbox's profile allows no root: use the user %q, or a profile with sudo: true", wire.DefaultUser)
	}
	groups, _ := found.GroupIds() // an image may have no group file
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			as.groups = append(as.groups, uint32(id))
		}
	}
	return as, nil
}

// resolve makes a path absolute. Those that are relative or start with ~ are
// below the home.
func (as account) resolve(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(as.home, name)
}

// act runs a file operation for a user. One who could use sudo acts as root,
// as E2B's clients expect; any other has only their own rights.
func (a *agent) act(as account, operation func() error) error {
	if a.sudo {
		return operation()
	}
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with these credentials.
		runtime.LockOSThread()
		for _, step := range []struct{ call, id uintptr }{
			{unix.SYS_SETRESGID, uintptr(as.gid)}, {unix.SYS_SETRESUID, uintptr(as.uid)},
		} {
			const unchanged = ^uintptr(0)
			if _, _, errno := unix.RawSyscall(step.call, unchanged, step.id, unchanged); errno != 0 {
				result <- fmt.Errorf("acting as %s: %w", as.name, errno)
				return
			}
		}
		result <- operation()
	}()
	return <-result
}

// The main thread cannot end, so act must never be given it.
func init() { runtime.LockOSThread() }
