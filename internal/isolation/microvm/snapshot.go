package microvm

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

// The files of a snapshot. The first two are packed, and so each has a map beside it.
const diskFile, memoryFile, stateFile = "disk", "memory", "state"

const (
	snapshotTimeout = 10 * time.Minute
	// holdTimeout covers writing out all that the guest has cached.
	holdTimeout = time.Minute
	// maxState is far more than the devices' state and the firmware.
	maxState = 16 << 20
	// mappableDir, in a snapshot's folder, is not stored with it.
	mappableDir = "mappable"
)

// Snapshot implements isolation.Driver.
func (d *Driver) Snapshot(place *footprint.Footprint, shape isolation.Shape, dir string, how isolation.Save) error {
	v, err := d.open(place)
	if err != nil {
		return err
	}
	defer v.close()
	// Without one, the machine is a dead server's, which may have died as it saved.
	var c *connection
	if found, ok := d.connections.Load(place.ID); ok {
		c = found.(*connection)
		c.control.writing.Lock()
		defer c.control.writing.Unlock()
	}
	step := func(timeout time.Duration, do func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), d.patience(timeout))
		defer cancel()
		return do(ctx)
	}
	err = step(holdTimeout, func(ctx context.Context) error {
		if c == nil || how.Suspended {
			if err := v.monitor.setRunning(ctx, v, true); err != nil {
				return err
			}
		}
		if c != nil {
			return c.hold(ctx)
		}
		_, err := v.order(ctx, channel.Order{Hold: &channel.Hold{Orphaned: true}})
		return err
	})
	detached := err == nil && c != nil && !how.FilesOnly
	if detached {
		c.detach()
	}
	if err == nil {
		err = step(snapshotTimeout, func(ctx context.Context) error { return v.save(ctx, shape, dir, how.FilesOnly) })
	}
	if how.End {
		v.process.Kill()
		return err
	}
	stuck := step(startTimeout, func(ctx context.Context) error {
		err, resume := v.monitor.setRunning(ctx, v, true), channel.Order{Resume: new(channel.Resume)}
		if err == nil && detached {
			err = c.attach(ctx, resume)
		} else if err == nil {
			_, err = v.order(ctx, resume)
		}
		if err == nil && how.Suspended {
			err = v.monitor.setRunning(ctx, v, false)
		}
		return err
	})
	if stuck != nil && c != nil {
		c.close() // or calls would wait for a guest that stays stopped
	}
	return errors.Join(err, stuck)
}

func (v *vm) save(ctx context.Context, shape isolation.Shape, dir string, filesOnly bool) error {
	if err := v.monitor.setRunning(ctx, v, false); err != nil {
		return err
	}
	// First, since Firecracker runs for a moment before it saves.
	if !filesOnly {
		if err := v.saveMemory(ctx, shape, dir); err != nil {
			return err
		}
	}
	disk, err := v.openFile(diskPath, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer disk.Close()
	return pack(filepath.Join(dir, diskFile), shape.Disk&^(pageSize-1), func(p *packer) error { return p.addFile(disk) })
}

func (v *vm) saveMemory(ctx context.Context, shape isolation.Shape, dir string) error {
	state, err := os.OpenFile(filepath.Join(dir, stateFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = pack(filepath.Join(dir, memoryFile), shape.Memory&^(mebibyte-1), func(p *packer) error { return v.monitor.save(ctx, v, p, state) })
	return errors.Join(err, state.Close())
}

// copyState refuses more than any monitor has reason to write.
func copyState(to io.Writer, from io.Reader) error {
	n, err := io.Copy(to, io.LimitReader(from, maxState))
	if n == maxState {
		return errors.New("the monitor's state is too large")
	}
	return err
}

// mappableMemory returns a snapshot's memory with each page in its place. Every machine that is
// restored from the folder maps that one file, and shares the pages that it does not write to.
func mappableMemory(dir string) (string, error) {
	// It is not synced, so it is not believed after a restart of the host.
	path := filepath.Join(dir, mappableDir, bootID())
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	stale, err := os.ReadDir(filepath.Dir(path))
	for _, file := range stale {
		err = errors.Join(err, os.Remove(filepath.Join(filepath.Dir(path), file.Name())))
	}
	draft := path + ".new"
	if err := errors.Join(err, unpack(filepath.Join(dir, memoryFile), draft), os.Chmod(draft, 0o644)); err != nil {
		return "", errors.Join(err, os.Remove(draft))
	}
	// The monitor is another user. The folders above keep all others out.
	return path, errors.Join(os.Chmod(filepath.Join(dir, stateFile), 0o644), os.Rename(draft, path))
}

// Suspend implements isolation.Driver.
func (d *Driver) Suspend(place *footprint.Footprint, _ isolation.Shape, suspended bool) error {
	v, err := d.open(place)
	if err != nil {
		return err
	}
	defer v.close()
	ctx, cancel := context.WithTimeout(context.Background(), d.patience(guestTimeout))
	defer cancel()
	return v.monitor.setRunning(ctx, v, !suspended)
}

// HoldsFiles implements isolation.Driver.
func (d *Driver) HoldsFiles(name string) bool { return strings.TrimSuffix(name, mapSuffix) == diskFile }

// ExportFiles implements isolation.Driver. A disk boots under any release, so it never needs converting.
func (d *Driver) ExportFiles(string, io.Writer) error {
	return fault.New(fault.Unsupported, "the files of a microVM cannot be exported: build templates on the tier gvisor")
}
