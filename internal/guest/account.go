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

// account reads the user database each time, since commands may add to it.
func (a *agent) account(name string) (account, error) {
	name = cmp.Or(name, wire.DefaultUser)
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
