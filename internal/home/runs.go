package home

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// runsDir has a socket for each command with no server that has asked for approval.
func (d Dirs) runsDir() string { return filepath.Join(d.Data, "runs") }

// withShortPath names a socket through a descriptor, since its path may have only 108 bytes.
func withShortPath[T any](dir, name string, use func(*net.UnixAddr) (T, error)) (none T, _ error) {
	folder, err := os.Open(dir)
	if err != nil {
		return none, err
	}
	defer folder.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)})
}

// ListenAsRun returns a socket that DialRun reaches, and a function that removes it.
func (d Dirs) ListenAsRun() (_ net.Listener, remove func(), err error) {
	if err := os.MkdirAll(d.runsDir(), 0o700); err != nil {
		return nil, nil, err
	}
	name := rand.Text()[:12] + ".sock"
	listener, err := withShortPath(d.runsDir(), name, func(at *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", at) })
	if err != nil {
		return nil, nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, func() { _ = os.Remove(filepath.Join(d.runsDir(), name)) }, nil
}

// Runs returns the names of the sockets that answer, and removes those that killed commands left.
func (d Dirs) Runs() (names []string) {
	sockets, _ := os.ReadDir(d.runsDir()) // it is made by the first
	for _, socket := range sockets {
		conn, err := d.DialRun(socket.Name())
		if err == nil {
			conn.Close()
			names = append(names, socket.Name())
		} else if info, _ := socket.Info(); errors.Is(err, unix.ECONNREFUSED) && info != nil && time.Since(info.ModTime()) > time.Second {
			_ = os.Remove(filepath.Join(d.runsDir(), socket.Name()))
		}
	}
	return names
}

// DialRun connects to one of Runs.
func (d Dirs) DialRun(name string) (net.Conn, error) {
	return withShortPath(d.runsDir(), name, func(at *net.UnixAddr) (net.Conn, error) { return net.Dial("unix", at.Name) })
}
