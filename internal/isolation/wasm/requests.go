package wasm

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

// serve answers a worker until it ends, or breaks the protocol.
func (d *Driver) serve(conn *net.UnixConn, nodeDir string) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for {
		var request contract.Request
		if line, err := in.ReadSlice('\n'); err != nil || json.Unmarshal(line, &request) != nil {
			return
		}
		sent := &io.LimitedReader{R: in, N: request.Compile}
		module, err := d.receive(sent, request.Compile)
		if err != nil {
			// The worker reads no reply until it has sent all.
			if _, _ = io.Copy(io.Discard, sent); sent.N != 0 || reply(conn, nil, err) != nil {
				return
			}
			continue
		}
		// A worker says nothing while it waits, so a read that returns means that it has gone.
		ctx, gone := context.WithCancel(context.Background())
		go func() {
			_, _ = in.Peek(1)
			gone()
		}()
		file, err := d.answer(ctx, request, module, nodeDir)
		err = reply(conn, file, err)
		module.file.Close()
		if file.Close(); err != nil {
			return
		}
		<-ctx.Done()
	}
}

// largestModule allows for a module growing as it is metered, and for QuickJS under any setting.
func (d *Driver) largestModule() int64 { return 2*int64(d.host.Settings.Wasm.Compile().Size) + 1<<20 }

func (d *Driver) answer(ctx context.Context, request contract.Request, module received, nodeDir string) (*os.File, error) {
	interpreters := d.host.Settings.Wasm.Interpreters
	switch {
	case request.Compile > 0:
		return d.cache.open(ctx, module.key, request.Afresh, func(code *os.File) error { return d.compile(ctx, nodeDir, module.file, code) })
	case request.Module == contract.JavaScript:
		file, err := os.Open(filepath.Join(d.host.BinDir, contract.QuickJS))
		if err != nil {
			return nil, fault.New(fault.Unsupported, "%s is not installed on the server: run \"make wasm\"", contract.QuickJS)
		}
		return file, nil
	case interpreters[request.Module].Module != "":
		return os.Open(interpreters[request.Module].Module)
	case interpreters[request.Library].Library != "":
		return d.library(ctx, interpreters[request.Library].Library)
	}
	return nil, fault.New(fault.NotFound, "the server has no such interpreter")
}

func reply(conn *net.UnixConn, file *os.File, failure error) error {
	var answer contract.Reply
	var rights []byte
	if known, ok := fault.As(failure); ok {
		answer.Error = fmt.Sprintf("%.1000s", known.Message)
	} else if failure != nil {
		answer.Error = "the server failed to provide it: " + withoutPaths(failure)
	} else {
		rights = unix.UnixRights(int(file.Fd()))
	}
	encoded, _ := json.Marshal(answer) // it is plain data
	_, _, err := conn.WriteMsgUnix(encoded, rights, nil)
	return err
}

func withoutPaths(err error) string {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno.Error()
	}
	return "an internal error"
}

// library returns a folder as a tar file, which is made again when a file in it changes.
func (d *Driver) library(ctx context.Context, dir string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	stamps := sha256.New()
	fmt.Fprintln(stamps, dir)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			fmt.Fprintln(stamps, name, info.Size(), info.ModTime().UnixNano())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.cache.open(ctx, fmt.Sprintf("library-%x", stamps.Sum(nil)), false, func(to *os.File) error {
		archive := tar.NewWriter(to)
		if err := archive.AddFS(root.FS()); err != nil {
			return err
		}
		return archive.Close()
	})
}

// received is a module that only the server can change, and the name of its code in the cache.
type received struct {
	file *os.File
	key  string
}

func (d *Driver) receive(from io.Reader, size int64) (module received, err error) {
	switch {
	case size <= 0:
		return module, nil
	case size > d.largestModule():
		return module, fault.New(fault.TooLarge, "with its checks for cancellation it is far larger than tiers.wasm.compile.size in the policy allows")
	}
	if module.file, err = d.host.ScratchFile(); err != nil {
		return module, err
	}
	digest := sha256.New()
	fmt.Fprintln(digest, d.Version(), runtime.GOARCH, cpu.X86, cpu.ARM64)
	if _, err = io.CopyN(io.MultiWriter(digest, module.file), from, size); err != nil {
		module.file.Close()
	}
	module.key = fmt.Sprintf("code-%x", digest.Sum(nil))
	return module, err
}
