package wasmguest

import (
	"errors"
	"math"
	"sync"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// headroom is kept from a kernel until a cell has run out, so that the next can free some.
const headroom = 2 << 20

var errNoMemory = errors.New("it does not fit in the sandbox's memory")

// budget is the sandbox's memory, which its programs' memories and code share.
type budget struct {
	total int64
	// makeRoom frees what is only kept in case, and reports whether there was any.
	makeRoom func() bool

	mu   sync.Mutex
	used int64
}

func (b *budget) take(size int64) bool {
	for !b.tryToTake(size) {
		if size > b.total || !b.makeRoom() {
			return false
		}
	}
	return true
}

func (b *budget) tryToTake(size int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := b.used+size <= b.total
	if fits {
		b.used += size
	}
	return fits
}

func (b *budget) give(size int64) { b.tryToTake(-size) }

// linearMemory is a module's. It is outside Go's heap, so that growing copies
// nothing, pages cost nothing until they are touched, and all goes back at once.
type linearMemory struct {
	owner    *process
	reserved []byte
	size     int
	// allocated is set once it has its first size, the refusal of which wazero does not expect.
	allocated bool
}

// Allocate implements experimental.MemoryAllocator.
func (m *linearMemory) Allocate(_, most uint64) experimental.LinearMemory {
	// Compiled code keeps the size in 32 bits.
	most = min(most, uint64(m.owner.worker.memory.total), math.MaxUint32)
	m.reserved, _ = unix.Mmap(-1, 0, int(most), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE) // without it, none can be had
	return m
}

// Reallocate implements experimental.LinearMemory.
func (m *linearMemory) Reallocate(size uint64) []byte {
	first := !m.allocated
	if m.allocated = true; m.grow(int(size)) {
		return m.reserved[:size:size]
	}
	if m.owner.limit = wire.LimitMemory; first {
		panic(errNoMemory)
	}
	return nil
}

func (m *linearMemory) grow(size int) bool {
	shared, more, spare := m.owner.worker.memory, int64(size-m.size), int64(0)
	k := m.owner.kernel
	if k != nil && !k.squeezed {
		spare = headroom
	}
	if size > len(m.reserved) || !shared.take(more+spare) {
		if k != nil {
			k.stuck = k.squeezed && more < headroom
		}
		return false
	}
	shared.give(spare)
	if more > 0 && unix.Mprotect(m.reserved[m.size:size], unix.PROT_READ|unix.PROT_WRITE) != nil {
		shared.give(more)
		return false
	}
	m.size = size
	return true
}

// Free implements experimental.LinearMemory. wazero calls it while calls are still unwinding, so release does the work.
func (m *linearMemory) Free() {}

func (m *linearMemory) release() {
	if m.reserved != nil {
		_ = unix.Munmap(m.reserved) // it is ours
		m.owner.worker.memory.give(int64(m.size))
	}
}
