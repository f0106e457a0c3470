package volume

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	formatVersion = 1
	// Block is the unit in which bytes are counted.
	Block = 4096
)

// Limits are a volume's.
type Limits struct {
	Bytes, Files int64
	ReadOnly     bool
}

// Usage counts files by their length, so that filling a sparse one can never pass the limit.
type Usage struct{ Bytes, Files int64 }

// State is the limits, and what is used of them.
type State struct {
	Limits Limits
	Used   Usage
}

type ledger struct {
	Version uint32
	// Changing is still set if a process died in a change. The next one then counts again.
	Changing bool
	State
}

func (l *ledger) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, l) // it has a fixed size
	return encoded
}

func inBlocks(size int64) int64 { return (size + Block - 1) / Block * Block }

// cost counts folders too, which on some file systems never shrink. Their first block is free.
func cost(stat *unix.Stat_t) int64 {
	if isDir(stat) {
		return max(inBlocks(stat.Size)-Block, 0)
	}
	return inBlocks(stat.Size)
}

func (l *ledger) add(stat *unix.Stat_t) {
	l.Used.Bytes += cost(stat)
	l.Used.Files++
}

func (l *ledger) remove(stat *unix.Stat_t) {
	l.Used.Bytes -= cost(stat)
	l.Used.Files--
}

// resizing counts what do changes of the size of a file or a folder, also if it fails halfway.
func (l *ledger) resizing(fd int, do func() error) error {
	var before, after unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return err
	}
	err := do()
	if unix.Fstat(fd, &after) == nil {
		l.Used.Bytes += cost(&after) - cost(&before)
	}
	return err
}

// need fails if there is no room for more.
func (v *Volume) need(l *ledger, more Usage) error {
	fits := func() bool {
		return more.Bytes <= l.Limits.Bytes-l.Used.Bytes && (more.Files == 0 || more.Files <= l.Limits.Files-l.Used.Files)
	}
	if !fits() {
		if v.emptyTrash(l); !fits() {
			return unix.ENOSPC
		}
	}
	return nil
}

func (v *Volume) readLedger() (l ledger, err error) {
	var encoded [64]byte
	n, err := unix.Pread(v.ledger, encoded[:], 0)
	if err == nil {
		_, err = binary.Decode(encoded[:n], binary.LittleEndian, &l)
	}
	if err == nil && l.Version != formatVersion {
		err = fmt.Errorf("the volume has format %d, and this Caisson reads %d", l.Version, formatVersion)
	}
	return l, err
}

func (v *Volume) writeLedger(l *ledger) error {
	_, err := unix.Pwrite(v.ledger, l.encode(), 0)
	return err
}

func (v *Volume) lock() error {
	if v.Patience == 0 {
		return unix.Flock(v.ledger, unix.LOCK_EX)
	}
	for start := time.Now(); time.Since(start) < v.Patience; time.Sleep(min(time.Since(start)/8, 20*time.Millisecond)) {
		if err := unix.Flock(v.ledger, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
	}
	return unix.EBUSY
}

// locked runs do while no other process or thread changes the volume.
func (v *Volume) locked(do func(*ledger) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.lock(); err != nil {
		return err
	}
	defer unix.Flock(v.ledger, unix.LOCK_UN) //nolint:errcheck // it cannot fail on a held lock
	l, err := v.readLedger()
	if err != nil {
		return err
	}
	interrupted := l.Changing
	l.Changing = true
	if err := v.writeLedger(&l); err != nil {
		return err
	}
	if interrupted {
		if err := v.recount(&l); err != nil {
			return err
		}
	}
	err = do(&l)
	l.Changing = false
	_ = v.writeLedger(&l) // if that fails, the mark stays
	return err
}

// change is locked, for what a read-only volume refuses.
func (v *Volume) change(do func(*ledger) error) error {
	return v.locked(func(l *ledger) error {
		if l.Limits.ReadOnly {
			return unix.EROFS
		}
		return do(l)
	})
}

func (v *Volume) recount(l *ledger) error {
	v.emptyTrash(l)
	var counted ledger
	var root unix.Stat_t
	count := func(_ int, _ string, stat *unix.Stat_t) error {
		counted.add(stat)
		return nil
	}
	if err := errors.Join(unix.Fstat(v.files, &root), walk(v.files, count), walk(v.trash, count)); err != nil {
		return err
	}
	l.Used = Usage{counted.Used.Bytes + cost(&root), counted.Used.Files}
	return nil
}

// Reset sets the limits and measures the volume again. The ledger is not
// synced, so after a crash of the host it may be wrong.
func (v *Volume) Reset(limits Limits) error {
	return v.locked(func(l *ledger) error {
		l.Limits = limits
		return v.recount(l)
	})
}

// SetLimits takes effect at once, in every process. What is over a lowered limit stays.
func (v *Volume) SetLimits(limits Limits) error {
	return v.locked(func(l *ledger) error {
		l.Limits = limits
		return nil
	})
}

// Limits does not wait for a change to end.
func (v *Volume) Limits() (Limits, error) {
	l, err := v.readLedger()
	return l.Limits, err
}

// State first frees the files that were last held by a process that has died.
func (v *Volume) State() (State, error) {
	_ = v.locked(func(l *ledger) error { // on a read-only mount it fails, and the last count will do
		v.emptyTrash(l)
		return nil
	})
	l, err := v.readLedger()
	return l.State, err
}
