package wasm

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

const (
	compilerCPUs  = 2
	compilerTasks = 64
	maxComplaint  = 1024
)

// compile runs a compiler that sees this one module, in a footprint of its own. One
// that the module subverts can spoil only the code of that very module.
func (d *Driver) compile(ctx context.Context, nodeDir string, module, code *os.File) (err error) {
	select {
	case d.compiling <- struct{}{}:
		defer func() { <-d.compiling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var id [8]byte
	rand.Read(id[:])
	place, err := footprint.Create(nodeDir, hex.EncodeToString(id[:]), d.host.Cgroups)
	if err != nil {
		return err
	}
	// The code is not to be used while the compiler could still write to it.
	defer func() { err = errors.Join(err, place.Destroy()) }()
	limits, group := d.host.Settings.Wasm.Compile(), place.Cgroup
	if err := errors.Join(group.LimitCPU(compilerCPUs), group.LimitMemory(int64(limits.Memory)), group.LimitTasks(compilerTasks)); err != nil {
		return err
	}
	console, stdio, err := os.Pipe()
	if err != nil {
		return err
	}
	defer console.Close()
	config := contract.Config{Memory: int64(limits.Memory), Disk: int64(limits.Memory)}
	err = d.launch(place, contract.Compile, config, compilerCPUs, []*os.File{contract.ModuleFD: module, 1: stdio, 2: stdio, contract.CodeFD: code})
	if stdio.Close(); err != nil {
		return err
	}

	_ = console.SetReadDeadline(time.Now().Add(limits.Time)) // it is a pipe
	defer context.AfterFunc(ctx, func() { console.Close() })()
	said, err := io.ReadAll(io.LimitReader(console, maxComplaint))
	complaint, _, _ := strings.Cut(string(said), "\n")
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault.New(fault.TooLarge, "compiling it takes more than the %s that tiers.wasm.compile.time in the policy allows", policy.FormatDuration(limits.Time))
	case err != nil || string(said) == contract.Done:
		return err
	case group.OutOfMemory() || strings.Contains(complaint, "out of memory") || strings.Contains(complaint, "cannot allocate memory"):
		return fault.New(fault.TooLarge, "compiling it takes more than the %v that tiers.wasm.compile.memory in the policy allows", limits.Memory)
	}
	return fault.New(fault.Invalid, "it does not compile: %s", complaint)
}
