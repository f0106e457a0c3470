package microvm

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/jail"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// These are paths in a monitor's root. They are the same for every machine, since snapshots hold them.
const (
	kernelPath, initrdPath = "/kernel", "/initrd"
	imagePath, agentPath   = "/image", "/agent"
	diskPath               = "/disk"
	memoryPath, statePath  = "/memory", "/state"
	monitorSocket          = jail.SocketDir + "/monitor.sock"
)

// monitorFile, in a footprint, names the monitor.
const monitorFile = "monitor"

var errEnded = errors.New("the monitor has ended")

// monitor is what differs between Firecracker and QEMU. A guest may have taken
// one over, so all that it says or leaves in its root is hostile.
type monitor interface {
	// jail says how to start the process.
	jail(id string, p plan) jail.Spec
	// begin boots or restores the guest of a process that has started.
	begin(ctx context.Context, v *vm, p plan) error
	dial(ctx context.Context, v *vm, port channel.Port) (net.Conn, error)
	setRunning(ctx context.Context, v *vm, running bool) error
	// save writes the memory and the state of a guest that is not running.
	save(ctx context.Context, v *vm, memory *packer, state *os.File) error
}

func monitorNamed(name string) monitor {
	if name == policy.Firecracker {
		return firecracker{}
	}
	return qemu{}
}

// vm is a handle on a monitor's process, whichever server started it.
type vm struct {
	monitor monitor
	process *footprint.Process
	signal  func(unix.Signal)
	// procDir is the process's folder in /proc, through which its root is reached.
	procDir *os.File
	// alive ends with the process, or with the handle.
	alive context.Context
	// patience multiplies a time that the guest is allowed.
	patience func(time.Duration) time.Duration
}

func (d *Driver) open(place *footprint.Footprint) (*vm, error) {
	name, err := os.ReadFile(filepath.Join(place.Dir, monitorFile))
	if err != nil {
		return nil, err
	}
	pid, err := os.ReadFile(place.PIDFile())
	if err != nil {
		return nil, err
	}
	v := &vm{monitor: monitorNamed(string(name)), patience: d.patience}
	if v.procDir, err = os.Open("/proc/" + string(pid)); err != nil {
		return nil, errors.Join(errEnded, err)
	}
	// A program that has just been loaded has no command line for a moment.
	for deadline := time.Now().Add(d.patience(time.Second)); ; time.Sleep(pollInterval) {
		if v.process, err = place.Process(); err == nil {
			break
		}
		if _, gone := os.Readlink(descriptorPath(v.procDir) + "/root"); gone != nil || time.Now().After(deadline) {
			v.procDir.Close()
			return nil, errors.Join(errEnded, err)
		}
	}
	v.signal = v.process.Signal
	var end context.CancelFunc
	v.alive, end = context.WithCancel(context.Background())
	go func() {
		v.process.Wait()
		end()
	}()
	return v, nil
}

func (v *vm) close() {
	v.process.Close()
	v.procDir.Close()
}

// stop returns once each of the process's threads has stopped. SIGCONT undoes it.
func (v *vm) stop(ctx context.Context) error {
	v.signal(unix.SIGSTOP)
	return v.retry(ctx, func() error {
		threads, _ := filepath.Glob(descriptorPath(v.procDir) + "/task/*/stat")
		for _, path := range threads {
			stat, _ := os.ReadFile(path) // empty if it has just ended
			name := bytes.LastIndexByte(stat, ')')
			// KVM's own workers may be listed as threads, and run no guest.
			if name >= 0 && !bytes.HasPrefix(stat[name:], []byte(") T")) && !bytes.Contains(stat[:name], []byte("(kvm-")) {
				return errors.New("the monitor does not stop")
			}
		}
		return nil
	})
}

func descriptorPath(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

// locate returns a handle on a file of the monitor's root, if it is of that kind. It follows no
// link, which would lead to the server's own files.
func (v *vm) locate(path string, kind os.FileMode) (*os.File, error) {
	at, err := os.OpenFile(descriptorPath(v.procDir)+"/root", unix.O_PATH, 0)
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if err == nil {
			parent := at
			at, err = os.OpenFile(descriptorPath(parent)+"/"+name, unix.O_PATH|unix.O_NOFOLLOW, 0)
			if err == nil && isLink(at) {
				at.Close()
				err = fmt.Errorf("the monitor has put a link at %s", path)
			}
			parent.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	if info, err := at.Stat(); err != nil || info.Mode().Type() != kind {
		at.Close()
		return nil, fmt.Errorf("the monitor has put another kind of file at %s", path)
	}
	return at, nil
}

func isLink(file *os.File) bool {
	info, err := file.Stat()
	return err != nil || info.Mode().Type() == os.ModeSymlink
}

func (v *vm) openFile(path string, flag int) (*os.File, error) {
	at, err := v.locate(path, 0)
	if err != nil {
		return nil, err
	}
	defer at.Close()
	return os.OpenFile(descriptorPath(at), flag, 0)
}

// pollInterval is the first pause between tries of what a monitor announces in no other way.
const pollInterval = 250 * time.Microsecond

// retry calls try until it succeeds, the monitor ends or the time is up.
func (v *vm) retry(ctx context.Context, try func() error) error {
	for pause := pollInterval; ; pause = min(pause+pause/16, 50*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-v.alive.Done():
			return errEnded
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		}
	}
}

// connect waits for a socket of the monitor.
func (v *vm) connect(ctx context.Context, path string) (conn *net.UnixConn, _ error) {
	err := v.retry(ctx, func() error {
		at, err := v.locate(path, os.ModeSocket)
		if err != nil {
			return err
		}
		defer at.Close()
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: descriptorPath(at)})
		return err
	})
	return conn, err
}

// interrupt cuts a connection's calls short if the context ends before stop is called.
func interrupt(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}

// order has the supervisor do something, and waits until it has.
func (v *vm) order(ctx context.Context, order channel.Order) (answer channel.Answer, _ error) {
	conn, err := v.monitor.dial(ctx, v, channel.Orders)
	if err != nil {
		return answer, err
	}
	defer conn.Close()
	defer interrupt(ctx, conn)()
	order.ID, order.Patience = rand.Text(), v.patience(guestTimeout)
	if order.Resume != nil {
		order.Resume.Now, order.Resume.Entropy = time.Now(), make([]byte, 64)
		rand.Read(order.Resume.Entropy)
	}
	encoded, _ := json.Marshal(order) // it is plain data
	_, err = fmt.Fprintf(conn, "\n%s\n", encoded)
	// Before the answer there may be the rest of some that no host waited for.
	const maxStale = 16
	in := bufio.NewReaderSize(conn, channel.MaxLine)
	for i := 0; err == nil && i < maxStale; i++ {
		var line []byte
		var got channel.Answer
		if line, err = in.ReadSlice('\n'); json.Unmarshal(line, &got) != nil || got.ID != order.ID {
			continue
		}
		if got.Error != "" {
			return got, fmt.Errorf("the guest's supervisor: %.500q", got.Error)
		}
		return got, nil
	}
	return answer, fmt.Errorf("the guest did not answer: %w", cmp.Or(context.Cause(ctx), err, errors.New("it said other things")))
}
