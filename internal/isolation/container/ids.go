package container

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Machines' IDs on the host are in a range that neither useradd nor systemd hands out.
const (
	firstID       = 0x7000_0000
	idsPerMachine = 1 << 16
	idRanges      = 4094
)

// idRange is the host's ID for a guest's root. The guest's other users and groups follow it.
type idRange uint32

// idsOf picks a range by a machine's loop device, which no other on the host has while it lives.
func idsOf(loopNumber int) idRange { return idRange(firstID + loopNumber%idRanges*idsPerMachine) }

func (r idRange) giveToRoot(path string) error { return os.Chown(path, int(r), int(r)) }

// userNamespaces holds one for each range that has been used. An idmapped mount takes its mapping from one.
type userNamespaces struct {
	mu      sync.Mutex
	byRange map[idRange]*os.File
}

// get may need a process to make the namespace. That is stopped before program's first instruction.
func (u *userNamespaces) get(ids idRange, program string) (*os.File, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if known := u.byRange[ids]; known != nil {
		return known, nil
	}
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	mapping := []syscall.SysProcIDMap{{HostID: int(ids), Size: idsPerMachine}}
	holder, err := os.StartProcess(program, []string{program, "--version"}, &os.ProcAttr{Env: []string{}, Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: mapping, GidMappings: mapping, Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return nil, fmt.Errorf("making a user namespace: %w", err)
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Pid))
	_ = holder.Kill()
	_, _ = holder.Wait()
	if err != nil {
		return nil, err
	}
	if u.byRange == nil {
		u.byRange = map[idRange]*os.File{}
	}
	u.byRange[ids] = namespace
	return namespace, nil
}
