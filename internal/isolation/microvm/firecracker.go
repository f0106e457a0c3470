package microvm

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/jail"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/supervisor"
)

const (
	vsockSocket = jail.SocketDir + "/vsock.sock"
	// savedMemoryPath is a file on disk. The rest of the root is in memory, and small.
	savedMemoryPath, savedStatePath = "/saved-memory", "/saved-state"
	guestCID                        = 3
	maxVCPUs                        = 32
	maxReply                        = 16 << 10
)

type firecracker struct{}

// jail has the jailer work inside the namespaces, where what it leaves behind goes with the process.
func (firecracker) jail(id string, p plan) jail.Spec {
	// The jailer names the root after the program's file.
	const program = "/bin/firecracker"
	root := "/firecracker/" + id + "/root"
	binds := append(p.binds(root), jail.Bind{From: p.tools.program, To: program})
	if p.spare != "" {
		binds = append(binds, jail.Bind{From: p.spare, To: root + savedMemoryPath, Writable: true})
	}
	if p.restores() {
		binds = append(binds, jail.Bind{From: p.state, To: root + statePath})
	}
	uid, gid := isolation.VolumeOwner()
	return jail.Spec{Binds: binds, Jailer: true, Argv: []string{
		p.tools.jailer, "--id", id, "--exec-file", "." + program, "--chroot-base-dir", ".",
		"--uid", strconv.Itoa(uid), "--gid", strconv.Itoa(gid),
		"--", "--api-sock", monitorSocket, "--level", "Error",
	}}
}

// request is a call of Firecracker's API.
type request struct {
	method, path string
	body         map[string]any
	// answer takes the JSON that a GET gives.
	answer any
}

func put(path string, body map[string]any) request {
	return request{method: http.MethodPut, path: path, body: body}
}

func (f firecracker) begin(ctx context.Context, v *vm, p plan) error {
	if p.restores() {
		return f.send(ctx, v, put("/snapshot/load", map[string]any{
			"snapshot_path": statePath, "mem_backend": map[string]any{"backend_type": "File", "backend_path": memoryPath}, "resume_vm": true,
		}))
	}
	cpus := min(p.shape.CPUs, maxVCPUs)
	if cpus > 1 {
		cpus += cpus % 2 // it takes one, or an even number
	}
	requests := []request{
		put("/machine-config", map[string]any{"vcpu_count": cpus, "mem_size_mib": p.memoryMiB()}),
		put("/boot-source", map[string]any{
			"kernel_image_path": kernelPath, "initrd_path": initrdPath,
			"boot_args": kernelArguments + " reboot=k " + supervisor.VsockVariable + "=1",
		}),
		put("/vsock", map[string]any{"guest_cid": guestCID, "uds_path": vsockSocket}),
	}
	for _, drive := range p.drives() {
		requests = append(requests, put("/drives/"+drive.id(), map[string]any{
			"drive_id": drive.id(), "path_on_host": drive.path, "is_root_device": false, "is_read_only": !drive.writable,
		}))
	}
	return f.send(ctx, v, append(requests, put("/actions", map[string]any{"action_type": "InstanceStart"}))...)
}

// setRunning stops the process, and not the machine through the API. Version 1.16.1 takes every
// resume for the end of a snapshot, and passes nothing to the guest until that has acknowledged
// a reset of its sockets. Without a snapshot there is no reset, and the guest is deaf for good.
func (f firecracker) setRunning(ctx context.Context, v *vm, running bool) error {
	if !running {
		return v.stop(ctx)
	}
	v.signal(unix.SIGCONT)
	var info struct{ State string }
	if err := f.send(ctx, v, request{method: http.MethodGet, path: "/", answer: &info}); err != nil || info.State != "Paused" {
		return err
	}
	return f.send(ctx, v, changeState("Resumed"))
}

func changeState(to string) request {
	return request{method: http.MethodPatch, path: "/vm", body: map[string]any{"state": to}}
}

func (f firecracker) save(ctx context.Context, v *vm, memory *packer, state *os.File) (err error) {
	image, err := v.openFile(savedMemoryPath, os.O_RDWR)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, image.Truncate(0), image.Close()) }()
	v.signal(unix.SIGCONT)
	err = f.send(ctx, v, changeState("Paused"), put("/snapshot/create", map[string]any{
		"snapshot_type": "Full", "snapshot_path": savedStatePath, "mem_file_path": savedMemoryPath,
	}))
	if err != nil {
		return err
	}
	saved, err := v.openFile(savedStatePath, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer saved.Close()
	return errors.Join(copyState(state, saved), memory.addFile(image))
}

func (firecracker) send(ctx context.Context, v *vm, requests ...request) error {
	conn, err := v.connect(ctx, monitorSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer interrupt(ctx, conn)()
	for _, r := range requests {
		if err := r.exchange(conn); err != nil {
			return fmt.Errorf("%s %s: %w", r.method, r.path, err)
		}
	}
	return nil
}

func (r request) exchange(conn net.Conn) error {
	var body []byte
	if r.body != nil {
		body, _ = json.Marshal(r.body) // it is plain data
	}
	if _, err := fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: firecracker\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		r.method, r.path, len(body), body); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxReply)), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	if response.StatusCode == http.StatusOK && r.answer != nil {
		return json.NewDecoder(response.Body).Decode(r.answer)
	}
	complaint, _ := io.ReadAll(response.Body) // the status says enough
	return fmt.Errorf("status %d: %.1000q", response.StatusCode, bytes.TrimSpace(complaint))
}

// dial tries until the guest listens.
func (firecracker) dial(ctx context.Context, v *vm, port channel.Port) (socket net.Conn, _ error) {
	err := v.retry(ctx, func() error {
		conn, err := v.connect(ctx, vsockSocket)
		if err != nil {
			return err
		}
		defer interrupt(ctx, conn)()
		_, err = fmt.Fprintf(conn, "CONNECT %d\n", port)
		// A byte at a time, since what follows the line is the guest's.
		var line string
		for next := []byte{0}; err == nil && next[0] != '\n' && len(line) < 32; line += string(next) {
			_, err = io.ReadFull(conn, next)
		}
		if err != nil || !strings.HasPrefix(line, "OK ") {
			conn.Close()
			return errors.Join(fmt.Errorf("the guest does not listen on port %d", port), err)
		}
		socket = conn
		return nil
	})
	return socket, err
}
