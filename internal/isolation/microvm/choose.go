package microvm

import (
	"cmp"
	"context"
	"crypto/rand"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	probeTimeout = 10 * time.Second
	// failureHolds is how long a failed test boot is believed. The host may only have been busy.
	failureHolds = 10 * time.Minute
	probePassed  = "passed"
	kvmAdvice    = "use a host with hardware or nested virtualisation, or for tests set tiers.microvm.emulate"
)

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

func unavailable(format string, args ...any) error {
	return fault.New(fault.Unsupported, format, args...)
}

// choose returns the first monitor that the settings allow and that works.
func (d *Driver) choose(ctx context.Context) (*toolset, error) {
	if runtime.GOARCH != "amd64" {
		return nil, unavailable("it needs an x86-64 host")
	}
	if !d.settings.Emulate {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if errors.Is(err, os.ErrPermission) {
			return nil, unavailable("the server's user may not use KVM: add it to the group kvm")
		} else if err != nil {
			return nil, errors.Join(unavailable("this host has no KVM: %s", kvmAdvice), err)
		}
		device.Close()
	}
	candidates, err := d.findMonitors(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := d.find("", "mkfs.ext4", "install e2fsprogs"); err != nil {
		return nil, err
	}
	kernel, initrd, err := d.ensureKernel(ctx)
	if err != nil {
		return nil, err
	}
	var failures error
	for _, tools := range candidates {
		tools.kernel, tools.initrd = kernel, initrd
		if tools.emulated {
			return tools, nil
		}
		if err = d.verdictOn(ctx, tools); err == nil {
			return tools, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", tools.release(), err))
	}
	return nil, errors.Join(unavailable("KVM opens but did not boot a test guest, which failed or took over %s: %s", d.patience(probeTimeout), kvmAdvice), failures)
}

func (d *Driver) findMonitors(ctx context.Context) (found []*toolset, err error) {
	s := d.settings
	if s.Monitor != policy.QEMU && !s.Emulate {
		tools, err := d.findFirecracker(ctx)
		if err == nil {
			found = append(found, tools)
		}
		// A path that is set and wrong is not passed over.
		if s.Monitor == policy.Firecracker || err != nil && s.Firecracker != "" {
			return found, err
		}
	}
	tools := &toolset{monitor: policy.QEMU, emulated: s.Emulate}
	if tools.program, err = d.find(s.QEMU, "qemu-system-x86_64", "install qemu-system-x86, or set tiers.microvm.qemu"); err == nil {
		err = tools.readVersion(ctx)
	}
	if err == nil {
		return append(found, tools), nil
	}
	if len(found) > 0 {
		return found, nil
	}
	return nil, err
}

func (d *Driver) findFirecracker(ctx context.Context) (_ *toolset, err error) {
	tools := &toolset{monitor: policy.Firecracker}
	if tools.program, err = d.find(d.settings.Firecracker, "firecracker", "install it, or set tiers.microvm.firecracker"); err != nil {
		return nil, err
	}
	jailer := d.settings.Jailer
	// A release has both in one folder, with the same suffix.
	dir, name := filepath.Split(tools.program)
	if beside := dir + "jailer" + strings.TrimPrefix(name, "firecracker"); jailer == "" {
		jailer, _ = exec.LookPath(beside)
	}
	if tools.jailer, err = d.find(jailer, "jailer", "put it beside firecracker, or set tiers.microvm.jailer"); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, unavailable("Firecracker's jailer needs a server that runs as root: set tiers.microvm.monitor to qemu")
	}
	if needsLoader(tools.program) {
		return nil, unavailable("this Firecracker is linked dynamically, and its jail holds no libraries: use a release, or link it statically")
	}
	return tools, tools.readVersion(ctx)
}

func needsLoader(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false // starting it says what is wrong
	}
	defer file.Close()
	return slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// find returns the real path of a program, which is the one of a setting if that is set.
func (d *Driver) find(setting, name, advice string) (string, error) {
	places := []string{setting}
	if setting == "" {
		places = []string{filepath.Join(d.host.BinDir, name), name, "/usr/sbin/" + name, "/sbin/" + name}
	}
	for _, place := range places {
		if path, err := exec.LookPath(place); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", unavailable("%s was not found: %s", name, advice)
}

func (t *toolset) readVersion(ctx context.Context) error {
	output, err := exec.CommandContext(ctx, t.program, "--version").Output()
	if t.version = string(versionNumber.Find(output)); t.version == "" {
		return errors.Join(unavailable("the program that is set for %s does not print a version", t.monitor), err)
	}
	return nil
}

// bootID changes when the host restarts.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // every Linux has it
	return keyOf(string(id))
}

// verdictOn boots a test guest, unless that has been done since the host started.
func (d *Driver) verdictOn(ctx context.Context, tools *toolset) error {
	path := filepath.Join(filepath.Dir(tools.initrd), "verdict-"+keyOf(tools.key(), bootID(), d.settings.Slowness))
	if info, err := os.Stat(path); err == nil {
		if verdict, _ := os.ReadFile(path); string(verdict) == probePassed {
			return nil
		} else if len(verdict) > 0 && time.Since(info.ModTime()) < failureHolds {
			return errors.New(string(verdict))
		}
	}
	d.progress("Booting a test guest with %s", tools.release())
	_, err := d.probe(ctx, tools, nil)
	if ctx.Err() == nil {
		_ = os.WriteFile(path, []byte(cmp.Or(err, errors.New(probePassed)).Error()), 0o600) // else it is tried again
	}
	return err
}

// probe boots a guest with no disks as far as its supervisor, and returns how long that took.
func (d *Driver) probe(ctx context.Context, tools *toolset, whileUp func(*vm)) (took time.Duration, err error) {
	// In the node's folder, where the watchdog finds it.
	id := strings.ToLower(rand.Text()[:16])
	place, err := footprint.Create(filepath.Join(filepath.Dir(d.host.EmptyDir), d.host.NodeID), id, d.host.Cgroups)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, place.Destroy()) }()
	ctx, cancel := context.WithTimeout(ctx, d.patience(probeTimeout))
	defer cancel()
	began := time.Now()
	v, console, err := d.launch(ctx, place, plan{tools: tools, shape: isolation.Shape{CPUs: 1, Memory: leastMemory}})
	if err != nil {
		return 0, err
	}
	defer console.Close()
	defer v.close()
	if _, err := v.order(ctx, channel.Order{}); err != nil {
		return 0, isolation.WithLastWords(err, console)
	}
	if took = time.Since(began); whileUp != nil {
		whileUp(v)
	}
	return took, nil
}

func (d *Driver) progress(format string, args ...any) {
	if d.host.Progress != nil {
		fmt.Fprintf(d.host.Progress, format+"\n", args...)
	}
}
