// Package footprint records on disk what each sandbox holds on the host: a
// folder, a cgroup and a process. The record is written before the thing is
// made, so the watchdog or a later server can release it all after a crash.
package footprint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/linux"
)

const (
	cgroupFile = "cgroup.json"
	keepFile   = "keep.json"
	pidFile    = "pid"
)

// Footprint is one machine's.
type Footprint struct {
	// ID is the machine's, which is made before any sandbox is given to it.
	ID     string
	Dir    string
	Cgroup *cgroup.Group
}

// Keep marks a machine whose state must outlive its server.
type Keep struct {
	Sandbox  string    `json:"sandbox"`
	Deadline time.Time `json:"deadline"`
	// State is what the node needs to take the sandbox over.
	State json.RawMessage `json:"state"`
}

// Create makes the folder and the cgroup of a new machine.
func Create(nodeDir, id string, parent *cgroup.Parent) (*Footprint, error) {
	f := &Footprint{id, filepath.Join(nodeDir, id), parent.Child("caisson-" + id)}
	if err := os.Mkdir(f.Dir, 0o700); err != nil {
		return nil, err
	}
	err := f.writeJSON(cgroupFile, f.Cgroup)
	if err == nil {
		err = f.Cgroup.Create()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making a cgroup: %w", err), f.Destroy())
	}
	return f, nil
}

// List returns the footprints in a node's folder.
func List(nodeDir string) []*Footprint {
	entries, _ := os.ReadDir(nodeDir) // a folder that is gone has none
	var all []*Footprint
	for _, entry := range entries {
		if entry.IsDir() {
			f := &Footprint{entry.Name(), filepath.Join(nodeDir, entry.Name()), new(cgroup.Group)}
			_ = f.readJSON(cgroupFile, f.Cgroup) // without the record, no cgroup was made
			all = append(all, f)
		}
	}
	return all
}

// writeJSON does not sync: what it records does not outlive the machine either.
func (f *Footprint) writeJSON(name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	path := filepath.Join(f.Dir, name)
	if err := os.WriteFile(path+".new", encoded, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (f *Footprint) readJSON(name string, into any) error {
	encoded, err := os.ReadFile(filepath.Join(f.Dir, name))
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}

// SetKeep has the watchdog freeze the machine rather than end it.
func (f *Footprint) SetKeep(keep Keep) error { return f.writeJSON(keepFile, keep) }

// Kept returns the mark of a machine that is to be kept and whose time is not up.
func (f *Footprint) Kept() (keep Keep, ok bool) {
	return keep, f.readJSON(keepFile, &keep) == nil && time.Now().Before(keep.Deadline)
}

// PIDFile is where the driver records the process that the machine lives and
// dies with. That process's command line must hold ID.
func (f *Footprint) PIDFile() string { return filepath.Join(f.Dir, pidFile) }

// Process returns the machine's process, or an error if it has none.
func (f *Footprint) Process() (*Process, error) {
	text, err := os.ReadFile(f.PIDFile())
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	if err != nil {
		return nil, err
	}
	return f.OpenProcess(pid)
}

// OpenProcess returns a process of this machine. It fails if the number has
// passed to another.
func (f *Footprint) OpenProcess(pid int) (*Process, error) {
	fd, err := linux.PidfdOpen(pid, linux.PidfdNonblock)
	if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", pid, err)
	}
	p := &Process{os.NewFile(uintptr(fd), "pidfd")}
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if !bytes.Contains(commandLine, []byte(f.ID)) {
		p.Close()
		return nil, fmt.Errorf("process %d has ended", pid)
	}
	return p, nil
}

// Destroy ends the machine and releases all that it held. It may be repeated.
func (f *Footprint) Destroy() error {
	if p, err := f.Process(); err == nil {
		p.Kill()
		_ = f.Cgroup.Thaw() // Destroy below tries again
		p.Wait()
		p.Close()
	}
	if err := f.Cgroup.Destroy(); err != nil {
		return err // the record stays, for another try
	}
	return os.RemoveAll(f.Dir)
}

// Process is a handle that cannot come to mean another process.
type Process struct{ pidfd *os.File }

// Kill sends SIGKILL, unless the process has ended.
func (p *Process) Kill() { p.Signal(unix.SIGKILL) }

// Signal sends one, unless the process has ended.
func (p *Process) Signal(signal unix.Signal) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = linux.PidfdSignal(int(fd), signal) })
	}
}

// Wait returns when the process has ended, or the handle is closed.
func (p *Process) Wait() {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
}

// Close releases the handle.
func (p *Process) Close() { p.pidfd.Close() }
