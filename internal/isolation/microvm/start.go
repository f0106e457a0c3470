package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/jail"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

const (
	startTimeout = time.Minute
	// guestTimeout bounds each of the supervisor's waits.
	guestTimeout = 10 * time.Second
	// leastMemory leaves a little beside the kernel.
	leastMemory = 128 << 20
	mebibyte    = 1 << 20
)

// plan is what a monitor is started with. All paths are the host's.
type plan struct {
	tools *toolset
	shape isolation.Shape
	// disk is empty in a test boot, which has none.
	disk string
	// memory and state are set for a restore.
	memory, state string
	// spare is an empty file on disk, for a monitor that can save memory only to a path.
	spare string
}

func (p plan) restores() bool { return p.state != "" }

func (p plan) memoryMiB() int64 { return p.shape.Memory / mebibyte }

// drive is one of a guest's disks.
type drive struct {
	path     string
	writable bool
}

func (d drive) id() string { return strings.TrimPrefix(d.path, "/") }

func (p plan) drives() []drive {
	if p.disk == "" {
		return nil
	}
	return []drive{{imagePath, false}, {agentPath, false}, {diskPath, true}}
}

// binds returns the files that either monitor needs, for a root at that path of its jail.
func (p plan) binds(root string) (binds []jail.Bind) {
	for to, from := range map[string]string{
		kernelPath: p.tools.kernel, initrdPath: p.tools.initrd, imagePath: p.shape.Image, agentPath: p.shape.Agent,
		diskPath: p.disk, memoryPath: p.memory,
	} {
		if from != "" {
			binds = append(binds, jail.Bind{From: from, To: root + to, Writable: to == diskPath})
		}
	}
	return binds
}

// kernelArguments are those of either monitor. A panic ends the machine.
const kernelArguments = "console=ttyS0 quiet loglevel=1 panic=-1 pci=off swiotlb=noforce audit=0 apparmor=0 lsm=capability,landlock,yama " +
	"cryptomgr.notests ima_appraise=off i8042.noaux i8042.nomux i8042.dumbkbd i8042.nokbd no_timer_check rcupdate.rcu_expedited=1"

// Start implements isolation.Driver.
func (d *Driver) Start(place *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (_ *isolation.Machine, err error) {
	switch {
	case from.Tar != nil || len(shape.Mounts) > 0:
		return nil, fault.New(fault.Unsupported, "a microVM has no volumes, and cannot start from a tar file")
	case shape.Memory < leastMemory:
		return nil, fault.New(fault.Invalid, "a microVM needs at least %dMiB of memory", leastMemory/mebibyte)
	}
	ctx, cancel := context.WithTimeout(context.Background(), d.patience(startTimeout))
	defer cancel()
	// The files have names only until the monitor has them. A later node removes the folder if this one dies first.
	scratch, err := footprint.Base(d.host.ScratchDir).Claim("vm-" + place.ID)
	if err != nil {
		return nil, err
	}
	defer scratch.Close()
	defer os.RemoveAll(scratch.Name())
	p, err := d.makePlan(ctx, scratch.Name(), shape, from)
	if err != nil {
		return nil, err
	}
	order := channel.Order{Resume: &channel.Resume{}}
	if !from.Memory {
		if order.Boot, err = bootOrder(shape); err != nil {
			return nil, err
		}
	}
	v, console, err := d.launch(ctx, place, p)
	if err != nil {
		return nil, err
	}
	c := newConnection(v, func() { d.connections.Delete(place.ID) })
	d.connections.Store(place.ID, c)
	if err := c.attach(ctx, order); err != nil {
		defer console.Close()
		c.close()
		return nil, isolation.WithLastWords(err, console)
	}
	return &isolation.Machine{Control: c.control, Link: c.link, Console: console}, nil
}

func (d *Driver) makePlan(ctx context.Context, scratch string, shape isolation.Shape, from isolation.Origin) (p plan, err error) {
	p = plan{tools: d.tools(), shape: shape, disk: filepath.Join(scratch, "disk"), spare: filepath.Join(scratch, "spare")}
	if from.Dir != "" {
		err = unpack(filepath.Join(from.Dir, diskFile), p.disk)
	} else {
		err = d.formatDisk(ctx, p.disk, shape.Disk)
	}
	if err == nil && from.Memory {
		p.state = filepath.Join(from.Dir, stateFile)
		p.memory, err = mappableMemory(from.Dir)
	}
	if err != nil {
		return p, err
	}
	uid, gid := isolation.VolumeOwner()
	return p, errors.Join(os.WriteFile(p.spare, nil, 0o600), os.Chown(p.spare, uid, gid), os.Chown(p.disk, uid, gid))
}

// formatDisk makes an empty writable layer, nearly all of it a hole. The host never reads a file system that a guest has had.
func (d *Driver) formatDisk(ctx context.Context, path string, size int64) error {
	mkfs, err := d.find("", "mkfs.ext4", "install e2fsprogs")
	if err := errors.Join(err, os.WriteFile(path, nil, 0o600), os.Truncate(path, size&^(pageSize-1))); err != nil {
		return err
	}
	args := []string{"-q", "-F", "-b", "4096", "-i", "8192", "-I", "256", "-m", "0", "-E", "lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0"}
	features := "sparse_super2,uninit_bg,^resize_inode,^metadata_csum,^metadata_csum_seed"
	// The journal has a boot from saved files free those that were open but deleted. It is small, since snapshots hold it.
	if size >= 32*mebibyte {
		args = append(args, "-J", "size=4")
	} else {
		features += ",^has_journal"
	}
	_, err = run(exec.CommandContext(ctx, mkfs, append(args, "-t", "ext4", "-O", features, path)...))
	return err
}

func bootOrder(shape isolation.Shape) (*channel.Boot, error) {
	boot := &channel.Boot{
		ReadOnlyRoot: shape.ReadOnlyRoot, Sudo: shape.Sudo, ExecTmp: shape.ExecTmp, Address: egress.Interface.Address, MTU: egress.Interface.MTU,
	}
	for into, path := range map[*[]byte]string{&boot.Image: shape.Image, &boot.Agent: shape.Agent} {
		image, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer image.Close()
		if *into, err = channel.Superblock(image); err != nil {
			return nil, err
		}
	}
	return boot, nil
}

// launch returns a monitor whose guest runs, and the pipe that both write to.
func (d *Driver) launch(ctx context.Context, place *footprint.Footprint, p plan) (_ *vm, console *os.File, err error) {
	m := monitorNamed(p.tools.monitor)
	spec := m.jail(place.ID, p)
	spec.Dir, spec.PIDFile = filepath.Join(place.Dir, "jail"), place.PIDFile()
	spec.UID, spec.GID = isolation.VolumeOwner()
	if err := errors.Join(os.Mkdir(spec.Dir, 0o700), os.WriteFile(filepath.Join(place.Dir, monitorFile), []byte(p.tools.monitor), 0o600)); err != nil {
		return nil, nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	input := null
	if p.restores() {
		if input, err = pipeFrom(p.state); err != nil {
			return nil, nil, err
		}
		defer input.Close()
	}
	console, output, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	err = d.host.Shim.Run(shim.Command{
		Argv: append([]string{filepath.Join(d.host.BinDir, Program)}, spec.Arguments()...), Dir: "/",
		Cgroup: *place.Cgroup, Timeout: d.patience(startTimeout), Files: []*os.File{null, output, output, input},
	})
	output.Close()
	var v *vm
	if err == nil {
		v, err = d.open(place)
	}
	if err == nil {
		if err = m.begin(ctx, v, p); err != nil {
			v.close()
		}
	}
	if err != nil {
		defer console.Close()
		return nil, nil, isolation.WithLastWords(fmt.Errorf("starting %s: %w", p.tools.monitor, err), console)
	}
	return v, console, nil
}

// pipeFrom returns a file's content as a pipe, since newer QEMUs take no other descriptor for a state.
func pipeFrom(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	out, in, err := os.Pipe()
	go func() {
		_, _ = io.Copy(in, file) // the monitor says if it has too little
		in.Close()
		file.Close()
	}()
	return out, err
}
