package microvm

import (
	"archive/tar"
	"bytes"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/supervisor"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	kernelFile, initrdFile = "vmlinux", "initrd"
	moduleSuffix           = ".ko"
)

//go:embed fetch-kernel.sh
var fetchScript string

// modules are in an order that loads. Those that a kernel has built in are passed over.
var modules = []string{
	"virtio", "virtio_ring", "virtio_mmio", "virtio_blk", "virtio_console", "crc32c_generic", "libcrc32c", "erofs", "overlay", "tun",
	"vsock", "vmw_vsock_virtio_transport_common", "vmw_vsock_virtio_transport",
}

// ensureKernel returns the guest's kernel and initramfs, which it makes unless the cache has them.
func (d *Driver) ensureKernel(ctx context.Context) (kernel, initrd string, _ error) {
	cache := snapshot.Cache{Dir: filepath.Join(d.host.CacheDir, "microvm")}
	unpacked, err := cache.Ensure(ctx, "kernel-"+keyOf(template.DebianSuite, stamp(d.settings.Kernel), modules), func(dir string) error {
		if d.settings.Kernel != "" {
			if err := unpackKernel(ctx, d.settings.Kernel, dir); err != nil {
				return errors.Join(unavailable("tiers.microvm.kernel could not be unpacked as a Debian kernel package"), err)
			}
			return nil
		}
		d.progress("Fetching the guest kernel; this is done once")
		if err := fetchKernel(ctx, dir); err != nil {
			return errors.Join(unavailable("the guest kernel could not be fetched with apt: check the mirror, or set tiers.microvm.kernel"), err)
		}
		return nil
	})
	if err != nil {
		return "", "", err
	}
	kernel = filepath.Join(unpacked, kernelFile)
	program := filepath.Join(d.host.BinDir, Program)
	packed, err := cache.Ensure(ctx, "initrd-"+keyOf(stamp(kernel), stamp(program)), func(dir string) error {
		archive, err := makeInitrd(program, unpacked)
		if err != nil {
			return err
		}
		return writeReadable(filepath.Join(dir, initrdFile), archive)
	})
	return kernel, filepath.Join(packed, initrdFile), err
}

// writeReadable is for files that a monitor opens, as another user.
func writeReadable(path string, content []byte) error {
	return errors.Join(os.WriteFile(path, content, 0o600), os.Chmod(path, 0o644))
}

// run returns what a command prints, or an error with its complaint.
func run(command *exec.Cmd) ([]byte, error) {
	output, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(command.Path), err, bytes.TrimSpace(exit.Stderr))
	}
	return output, err
}

func fetchKernel(ctx context.Context, dir string) error {
	work := filepath.Join(dir, "apt")
	defer os.RemoveAll(work)
	keys, err := template.DebianKeys()
	if err := errors.Join(err, os.Mkdir(work, 0o700), os.WriteFile(filepath.Join(work, "keys.asc"), keys, 0o600)); err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "bash", "-c", fetchScript, "fetch-kernel.sh", template.DebianSuite)
	command.Dir, command.SysProcAttr = work, &unix.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return unix.Kill(-command.Process.Pid, unix.SIGKILL) }
	if _, err := run(command); err != nil {
		return err
	}
	return unpackKernel(ctx, filepath.Join(work, "kernel.deb"), dir)
}

// unpackKernel leaves the kernel and the modules that a guest needs in dir, all uncompressed.
func unpackKernel(ctx context.Context, debianPackage, dir string) error {
	archive, err := run(exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", debianPackage))
	if err != nil {
		return err
	}
	for files := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			_, err = os.Stat(filepath.Join(dir, kernelFile))
			return err
		} else if err != nil {
			return err
		}
		name := path.Base(header.Name)
		module, _, isModule := strings.Cut(name, moduleSuffix)
		isKernel := strings.HasPrefix(name, "vmlinuz") && header.Size > 0
		if !isKernel && (!isModule || !slices.Contains(modules, module)) {
			continue
		}
		content, err := io.ReadAll(files)
		if name = module + moduleSuffix; isKernel && err == nil {
			name = kernelFile
			content, err = payloadOf(content)
		}
		if err == nil {
			content, err = decompress(ctx, content)
		}
		if err == nil {
			err = writeReadable(filepath.Join(dir, name), content)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
	}
}

// payloadOf returns the compressed ELF file in a bzImage, as Linux's x86 boot protocol places it.
func payloadOf(image []byte) ([]byte, error) {
	const setupSectors, magic, payloadOffset, payloadLength, sector, sizeSuffix = 0x1f1, 0x202, 0x248, 0x24c, 512, 4
	if len(image) > payloadLength+4 && bytes.HasPrefix(image[magic:], []byte("HdrS")) {
		start := (int(image[setupSectors])+1)*sector + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
		if end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - sizeSuffix; start < end && end <= len(image) {
			return image[start:end], nil
		}
	}
	return nil, errors.New("it is not a kernel for x86")
}

func decompress(ctx context.Context, content []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(content, []byte("\x7fELF")):
		return content, nil
	case bytes.HasPrefix(content, []byte("\xfd7zXZ")):
		command := exec.CommandContext(ctx, "xz", "--decompress")
		command.Stdin = bytes.NewReader(content)
		return run(command)
	}
	return zstd.DecodeTo(nil, content)
}

// makeInitrd returns a cpio archive. The same files always give the same bytes.
func makeInitrd(program, moduleDir string) ([]byte, error) {
	var archive bytes.Buffer
	add := func(name string, mode int, content []byte) {
		name = strings.TrimPrefix(name, "/")
		archive.WriteString("070701")
		// Inode, mode, user, group, links, time, size, four device numbers, size of the name, checksum.
		for _, field := range []int{archive.Len(), mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
			fmt.Fprintf(&archive, "%08x", field)
		}
		for _, part := range [][]byte{[]byte(name + "\x00"), content} {
			archive.Write(part)
			archive.Write(make([]byte, -archive.Len()&3))
		}
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	add(supervisor.Path, unix.S_IFREG|0o755, content)
	add(supervisor.ModuleDir, unix.S_IFDIR|0o755, nil)
	for i, module := range modules {
		if content, err := os.ReadFile(filepath.Join(moduleDir, module+moduleSuffix)); err == nil {
			add(fmt.Sprintf("%s/%02d-%s", supervisor.ModuleDir, i, module), unix.S_IFREG|0o644, content)
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}
