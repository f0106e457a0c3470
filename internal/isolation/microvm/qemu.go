package microvm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/jail"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

// memoryBlock is QEMU's name for the guest's memory.
const memoryBlock = "guest"

type qemu struct{}

func portSocket(port channel.Port) string { return fmt.Sprintf("%s/%d.sock", jail.SocketDir, port) }

func (qemu) jail(id string, p plan) jail.Spec {
	accelerator, cpu, arguments := "kvm", "host,-vmx,-svm", kernelArguments+" reboot=t"
	if p.tools.emulated {
		// The features that are left out are slow to emulate. Without its clock's rate, the kernel may hang as it measures it.
		accelerator, cpu = "tcg,tb-size=96", "max,-la57,-erms,-svm"
		arguments += " mitigations=off init_on_alloc=0 tsc=reliable"
		// With more than one, a kernel that patches its own code may crash.
		p.shape.CPUs = 1
		if !p.restores() {
			arguments += fmt.Sprint(" tsc_early_khz=", counterKHz())
		}
	}
	memory := "memory-backend-ram"
	if p.restores() {
		memory = "memory-backend-file,share=off,mem-path=" + memoryPath
	}
	argv := []string{
		p.tools.program, "-name", id, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", "microvm,acpi=on,rtc=on,pcie=off,usb=off,memory-backend=" + memoryBlock, "-accel", accelerator, "-cpu", cpu,
		"-smp", fmt.Sprint(p.shape.CPUs), "-m", fmt.Sprint(p.memoryMiB(), "M"),
		"-object", fmt.Sprintf("%s,id=%s,size=%dM,merge=off", memory, memoryBlock, p.memoryMiB()),
		"-kernel", kernelPath, "-initrd", initrdPath, "-append", arguments,
		"-add-fd", fmt.Sprintf("fd=%d,set=1", jail.OutputFD), "-chardev", "file,id=console,path=/dev/fdset/1,append=on", "-serial", "chardev:console",
		"-qmp", "unix:" + monitorSocket + ",server=on,wait=off",
		// So that a guest that was saved while stopped runs once it is loaded.
		"-global", "migration.store-global-state=off",
		"-global", "virtio-mmio.force-legacy=off", "-device", "virtio-serial-device,max_ports=4",
	}
	for _, port := range channel.Ports {
		argv = append(argv,
			"-chardev", fmt.Sprintf("socket,id=port%d,path=%s,server=on,wait=off", port, portSocket(port)),
			"-device", fmt.Sprintf("virtserialport,chardev=port%d,nr=%[1]d", port))
	}
	for _, drive := range p.drives() {
		// Nothing is synced, since a disk does not outlive the host's next restart.
		access := "read-only=on"
		if drive.writable {
			access = "discard=unmap,cache=unsafe,werror=report"
		}
		argv = append(argv,
			"-drive", fmt.Sprintf("if=none,id=%s,format=raw,file.locking=off,file.filename=%s,%s", drive.id(), drive.path, access),
			"-device", "virtio-blk-device,drive="+drive.id())
	}
	spec := jail.Spec{Argv: argv, Binds: append(p.binds(""), installation(p.tools.program)...), KVM: !p.tools.emulated}
	if p.restores() {
		spec.Argv, spec.Shared = append(argv, "-incoming", fmt.Sprint("fd:", jail.InputFD)), memoryPath
	}
	return spec
}

// installation returns the folders that hold a QEMU, its libraries and its firmware.
func installation(program string) (binds []jail.Bind) {
	paths := []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"}
	if !strings.HasPrefix(program, "/usr/") {
		prefix := filepath.Dir(filepath.Dir(program))
		paths = append(paths, program)
		if prefix != "/" {
			paths = append(paths, prefix+"/lib", prefix+"/share/qemu")
		}
	}
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			binds = append(binds, jail.Bind{From: path, To: path})
		}
	}
	return binds
}

// begin has nothing to do that the command line has not.
func (qemu) begin(context.Context, *vm, plan) error { return nil }

func (qemu) dial(ctx context.Context, v *vm, port channel.Port) (net.Conn, error) {
	conn, err := v.connect(ctx, portSocket(port))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (qemu) setRunning(ctx context.Context, v *vm, running bool) error {
	return withQMP(ctx, v, func(q *qmp) error {
		if !running {
			return q.call("stop", nil, nil)
		}
		// It is refused for a moment after a snapshot.
		return v.retry(ctx, func() error { return q.call("cont", nil, nil) })
	})
}

func (qemu) save(ctx context.Context, v *vm, memory *packer, state *os.File) error {
	stream, theirs, err := shim.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer theirs.Close()
	defer interrupt(ctx, stream)()
	return withQMP(ctx, v, func(q *qmp) error {
		err := errors.Join(
			q.call("migrate-set-parameters", map[string]any{"max-bandwidth": 1 << 40}, nil),
			q.call("getfd", map[string]any{"fdname": "snapshot"}, nil, int(theirs.Fd())),
			q.call("migrate", map[string]any{"uri": "fd:snapshot"}, nil),
		)
		if theirs.Close(); err != nil {
			return err
		}
		err = splitMigration(stream, memory.add, state)
		stream.Close()
		var progress struct{ Status string }
		unfinished := v.retry(ctx, func() error {
			if err := q.call("query-migrate", nil, &progress); err != nil || progress.Status == "completed" || progress.Status == "failed" {
				return err
			}
			return errors.New("QEMU is still saving")
		})
		if err = errors.Join(err, unfinished); err == nil && progress.Status != "completed" {
			return errors.New("QEMU failed to save the machine")
		}
		return err
	})
}

// qmp is a session of QEMU's machine protocol.
type qmp struct {
	conn  *net.UnixConn
	lines *bufio.Scanner
}

func withQMP(ctx context.Context, v *vm, use func(*qmp) error) error {
	conn, err := v.connect(ctx, monitorSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer interrupt(ctx, conn)()
	q := &qmp{conn, bufio.NewScanner(conn)}
	if err := q.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return use(q)
}

func (q *qmp) call(command string, arguments map[string]any, result any, fds ...int) error {
	request, _ := json.Marshal(struct {
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{command, arguments})
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := q.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return err
	}
	for q.lines.Scan() {
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := json.Unmarshal(q.lines.Bytes(), &reply); {
		case err != nil:
			return err
		case reply.Error != nil:
			return fmt.Errorf("QEMU refused %s: %.500q", command, reply.Error.Desc)
		case reply.Return == nil: // a greeting or an event
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
	return errors.Join(fmt.Errorf("QEMU did not answer %s", command), q.lines.Err())
}
