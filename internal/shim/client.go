// Package shim is a node's one helper process, and the node's handle on it.
//
// It does what the server cannot do itself. It lives in the network namespace
// (and, without root, the user namespace) that runtimes must start from, and
// reaps them. And it outlives the server: then it is the watchdog, which leaves
// no guest running.
package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/linux"
)

// Program is the name of the shim's executable.
const Program = "caisson-shim"

// ErrNamespaces is wrapped when the host does not let this user make namespaces.
var ErrNamespaces = errors.New("this user may not make the namespaces that sandboxes need")

// Link is the network interface that runtimes copy into their guests. It leads
// nowhere: packets travel over a socket.
type Link struct {
	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
	MTU     int          `json:"mtu"`
}

// Command is a program for the shim to run.
type Command struct {
	Argv    []string      `json:"argv"`
	Env     []string      `json:"env"`
	Dir     string        `json:"dir"`
	Cgroup  cgroup.Group  `json:"cgroup"`
	Timeout time.Duration `json:"timeout"`
	// Files become descriptors 0, 1, 2 and so on.
	Files []*os.File `json:"-"`
}

// Client is a node's handle on its shim.
type Client struct {
	program string
	nodeDir *os.File
	link    Link

	mu     sync.Mutex // guards the fields below
	conn   *net.UnixConn
	closed bool
}

// Start starts the shim of the node that has locked nodeDir. The shim shares
// the lock, so the node's next run waits for the watchdog's work.
func Start(binDir string, nodeDir *os.File, link Link) (*Client, error) {
	c := &Client{program: filepath.Join(binDir, Program), nodeDir: nodeDir, link: link}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c, c.startLocked()
}

func (c *Client) startLocked() error {
	ours, theirs, err := SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	link, _ := json.Marshal(c.link)
	cmd := exec.Command(c.program, c.nodeDir.Name(), string(link))
	cmd.Env, cmd.Dir = []string{"GOMAXPROCS=2"}, "/"
	cmd.ExtraFiles = []*os.File{theirs, c.nodeDir}
	cmd.SysProcAttr = namespaces()
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		ours.Close()
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EACCES) {
			return fmt.Errorf("%w (%w)", ErrNamespaces, err)
		}
		return err
	}
	if err := readOutcome(ours); err != nil {
		ours.Close()
		_ = cmd.Wait()
		return fmt.Errorf("%w (%w)", ErrNamespaces, err)
	}
	c.conn = ours
	go c.replaceWhenEnded(cmd)
	return nil
}

// replaceWhenEnded keeps a watchdog in place if something kills this one.
func (c *Client) replaceWhenEnded(cmd *exec.Cmd) {
	_ = cmd.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn.Close()
	c.conn = nil
	if !c.closed {
		_ = c.startLocked() // Run tries again, and reports it
	}
}

// Run runs a command to its end. It takes no context: a runtime that is cut
// off halfway could leave a process that nobody has a record of.
func (c *Client) Run(command Command) error {
	request, err := json.Marshal(command)
	if err != nil {
		return err
	}
	outcome, theirs, err := SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	defer outcome.Close()
	err = c.send(request, append([]*os.File{theirs}, command.Files...))
	theirs.Close()
	if err != nil {
		return fmt.Errorf("reaching the shim: %w", err)
	}
	return readOutcome(outcome)
}

func (c *Client) send(request []byte, files []*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	if c.conn == nil {
		if err := c.startLocked(); err != nil {
			return err
		}
	}
	_, _, err := c.conn.WriteMsgUnix(request, unix.UnixRights(fds...), nil)
	return err
}

// Close turns the shim into the watchdog, and waits until no guest runs.
func (c *Client) Close() {
	c.mu.Lock()
	conn := c.conn
	c.closed = true
	c.mu.Unlock()
	if conn != nil {
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	}
}

const success = "ok"

func readOutcome(conn *net.UnixConn) error {
	outcome := make([]byte, 1024)
	n, err := conn.Read(outcome)
	if err != nil {
		return fmt.Errorf("the shim has ended: %w", err)
	}
	if string(outcome[:n]) != success {
		return errors.New(string(outcome[:n]))
	}
	return nil
}

// SocketPair returns a Unix socket to keep, and its peer to pass to a child.
func SocketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|linux.SocketCloseOnExec, 0)
	if err != nil {
		return nil, nil, err
	}
	if kind == unix.SOCK_STREAM {
		// The usual buffer is less than one of the control socket's frames. A host may allow less, which only costs speed.
		for _, fd := range fds {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 512<<10)
		}
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}
