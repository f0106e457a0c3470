package wasm

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

const (
	savedFiles = "wasm-files.tar"
	// saveSocket is in the footprint, where a later server finds it.
	saveSocket      = "save.sock"
	snapshotTimeout = 10 * time.Minute
)

func listenForSaves(place *footprint.Footprint) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(place.Dir, saveSocket)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// Snapshot implements isolation.Driver. The worker writes the file, so it is no more to be trusted than any of a guest's.
func (*Driver) Snapshot(place *footprint.Footprint, shape isolation.Shape, dir string, how isolation.Save) error {
	if how.End {
		if worker, err := place.Process(); err == nil {
			defer worker.Close()
			defer worker.Kill()
		}
	}
	if !how.FilesOnly {
		return fault.New(fault.Conflict, "the tier %s saves files, and no memory", policy.Wasm)
	}
	conn, err := net.Dial("unix", filepath.Join(place.Dir, saveSocket))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(snapshotTimeout)) // it is open
	file, err := os.OpenFile(filepath.Join(dir, savedFiles), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// Each name is charged a block of the disk, which has room for a header of any usual size.
	size, err := io.Copy(file, io.LimitReader(conn, 2*shape.Disk))
	if err != nil {
		return err
	}
	end := make([]byte, len(contract.Done))
	size -= int64(len(end))
	if _, err := file.ReadAt(end, size); err != nil || string(end) != contract.Done {
		return fault.New(fault.Guest, "the sandbox's files could not be saved: their paths are too long, or its worker has failed")
	}
	return file.Truncate(size)
}

// Suspend implements isolation.Driver. Only volumes need it.
func (*Driver) Suspend(*footprint.Footprint, isolation.Shape, bool) error {
	return errors.ErrUnsupported
}

// HoldsFiles implements isolation.Driver.
func (*Driver) HoldsFiles(name string) bool { return name == savedFiles }

// ExportFiles implements isolation.Driver.
func (*Driver) ExportFiles(dir string, to io.Writer) error {
	file, err := os.Open(filepath.Join(dir, savedFiles))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}
