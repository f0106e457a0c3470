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
	stat := quietStat(file) // one that is missing has the zero version
	return fileVersion{stat.Ino, stat.Size, stat.Ctim}
}

// account returns the user that a call names, or else the default one.
func (a *agent) account(name string) (account, error) {
	d := a.currentDefaults()
	usual := cmp.Or(d.user, wire.DefaultUser)
	name = cmp.Or(name, usual)
	as, err := a.namedAccount(name)
	if err == nil && as.uid == 0 && !a.sudo {
		return account{}, wire.Errorf(wire.CodeDenied,
			"this sandbox's profile allows no root: use the user %q, or a profile with sudo: true", usual)
	}
	if name == usual {
		as.home = cmp.Or(d.home, as.home)
	}
	return as, err
}

// namedAccount looks a user up again if a command has changed the user database.
func (a *agent) namedAccount(name string) (account, error) {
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
	as, err := readAccount(name)
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		accounts[name] = as
	}
	return as, err
}

// readAccount takes each form of an image's USER: a name or an ID, and perhaps
// a colon and a group's name or ID.
func readAccount(spec string) (account, error) {
	name, group, _ := strings.Cut(spec, ":")
	found, err := user.Lookup(name)
	if _, isID := parseID(name); err != nil && isID {
		if found, err = user.LookupId(name); err != nil {
			found, err = &user.User{Username: name, Uid: name, Gid: "0"}, nil // as container runtimes have it
		}
	}
	if err != nil {
		return account{}, wire.Errorf(wire.CodeUnknownUser, "invalid username: the sandbox has no user %q", name)
	}
	as := account{name: found.Username, home: path.Join("/", found.HomeDir)}
	as.uid, _ = strconv.Atoi(found.Uid) // both are known to be numbers
	as.gid, _ = strconv.Atoi(found.Gid)
	if group != "" {
		if named, err := user.LookupGroup(group); err == nil {
			group = named.Gid
		}
		var isID bool
		if as.gid, isID = parseID(group); !isID {
			return account{}, wire.Errorf(wire.CodeUnknownUser, "invalid username: the sandbox has no group %q", group)
		}
		return as, nil
	}
	groups, _ := found.GroupIds() // an image may have no group file
	for _, group := range groups {
		if id, isID := parseID(group); isID {
			as.groups = append(as.groups, uint32(id))
		}
	}
	return as, nil
}

// parseID stops short of the ID that system calls take for "unchanged".
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err == nil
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
