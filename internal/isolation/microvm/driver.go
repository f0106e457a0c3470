// Package microvm is the strongest tier: each sandbox has a Linux kernel of its
// own, in a virtual machine of Firecracker or QEMU.
//
// The monitors differ only in how they are started and saved. A guest has three
// disks and three byte streams, and no network card: see package channel.
package microvm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Program is the name of Caisson's own executable for this tier.
const Program = "caisson-vm"

const (
	// The overheads cover a monitor, its page tables, and the host's cache of the disks.
	// An emulator also holds the code that it has translated.
	memoryOverhead, emulatorOverhead = 128 << 20, 320 << 20
	emulatorSlowness                 = 10
	// format changes with whatever in this package makes earlier saved memory unusable.
	format = "1"
)

// Driver implements isolation.Driver.
type Driver struct {
	host     isolation.Host
	settings policy.MicroVMSettings
	// preparing has one Prepare run at a time.
	preparing chan struct{}
	prepared  atomic.Pointer[toolset]
	// connections holds a *connection for each machine that this server started, by its ID.
	connections *sync.Map
}

// toolset is the programs that run a machine, and the way that they do.
type toolset struct {
	// monitor is policy.Firecracker or policy.QEMU.
	monitor         string
	program, jailer string
	version         string
	emulated        bool
	kernel, initrd  string
}

// New returns the driver.
func New(host isolation.Host) *Driver {
	return &Driver{host: host, settings: host.Settings.MicroVM, preparing: make(chan struct{}, 1), connections: new(sync.Map)}
}

// Abilities implements isolation.Driver.
func (d *Driver) Abilities() isolation.Abilities {
	can := isolation.Abilities{
		Boundary: "a virtual machine on KVM", Linux: true, Network: true, SavesMemory: true, SavesFiles: true,
		FixedMemory: true, MemoryOverhead: memoryOverhead, Slowness: d.settings.Slowness,
	}
	if d.settings.Emulate {
		can.Boundary, can.MemoryOverhead = "no security boundary: QEMU's software emulation", emulatorOverhead
		can.Unsafe, can.Slowness = true, cmp.Or(can.Slowness, emulatorSlowness)
	}
	return can
}

func (d *Driver) patience(usual time.Duration) time.Duration {
	return usual * time.Duration(max(1, d.Abilities().Slowness))
}

// Prepare implements isolation.Driver.
func (d *Driver) Prepare(ctx context.Context) error {
	select {
	case d.preparing <- struct{}{}:
		defer func() { <-d.preparing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if tools := d.prepared.Load(); tools != nil && tools.stillThere() {
		return nil
	}
	tools, err := d.choose(ctx)
	if err == nil {
		d.prepared.Store(tools)
	}
	return err
}

// stillThere also keeps the cache from dropping the files as unused.
func (t *toolset) stillThere() bool {
	now := time.Now()
	return os.Chtimes(filepath.Dir(t.kernel), now, now) == nil && os.Chtimes(filepath.Dir(t.initrd), now, now) == nil
}

// tools returns an empty set before Prepare has succeeded.
func (d *Driver) tools() *toolset { return cmp.Or(d.prepared.Load(), new(toolset)) }

// Runtime implements isolation.Driver.
func (d *Driver) Runtime() string {
	return fmt.Sprintf("%s-%s", policy.MicroVM, d.tools().key())
}

func (t *toolset) key() string {
	return keyOf(format, stamp(t.program), stamp(t.jailer), stamp(t.kernel), stamp(t.initrd), t.features())
}

func keyOf(values ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, values...)))
}

// stamp changes with a file, which would take too long to hash.
func stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return path
	}
	return fmt.Sprint(path, info.Size(), info.ModTime().UnixNano())
}

// Programs implements isolation.Driver.
func (d *Driver) Programs() (programs, companions []string) {
	t := d.tools()
	programs = slices.DeleteFunc([]string{t.kernel, t.program, t.jailer}, func(path string) bool { return path == "" })
	return programs, []string{t.initrd}
}

// Version implements isolation.Driver.
func (d *Driver) Version() string { return d.tools().release() }

func (t *toolset) release() string { return t.monitor + "-" + t.version }

// CPUFeatures implements isolation.Driver.
func (d *Driver) CPUFeatures() []string { return d.tools().features() }

// features starts with the kind of virtual CPU, whose state no other kind can load. A QEMU cannot
// be kept as Firecracker can, since it needs the libraries that it was installed with.
func (t *toolset) features() []string {
	switch {
	case t.emulated:
		return []string{t.release() + "-emulated"}
	case t.monitor == policy.QEMU:
		return append([]string{t.release() + "-kvm"}, hostFeatures()...)
	}
	return append([]string{t.monitor + "-kvm"}, hostFeatures()...)
}

var hostFeatures = sync.OnceValue(func() []string {
	text, _ := os.ReadFile("/proc/cpuinfo") // without it, a restore says what is wrong
	for line := range strings.Lines(string(text)) {
		if name, flags, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "flags" {
			return strings.Fields(flags)
		}
	}
	return nil
})

// Using implements isolation.Driver. The programs have the paths below binDir that they
// had on some host, so they are told apart by name.
func (d *Driver) Using(binDir string) isolation.Driver {
	other, tools := New(d.host), *d.tools()
	other.connections = d.connections
	_ = filepath.WalkDir(binDir, func(path string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(path); {
		case err != nil || entry.IsDir(): // a start says what is missing
		case name == kernelFile:
			tools.kernel = path
		case name == initrdFile:
			tools.initrd = path
		case strings.Contains(name, "jailer"): // the one that is installed serves
		case tools.monitor == policy.Firecracker:
			tools.program = path
		}
		return nil
	})
	other.prepared.Store(&tools)
	return other
}

// HostTasks allows for a monitor's threads, which do not grow with the guest's.
func (d *Driver) HostTasks(int) int { return 256 }
