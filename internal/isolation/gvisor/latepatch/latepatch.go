// Package latepatch runs inside gVisor's kernel, and keeps it from patching programs that end soon.
//
// systrap rewrites the code of each system call when it is first made, which makes later ones
// cheaper. That copies a page of libc each time, and a short command makes most of its calls once.
package latepatch

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
)

// plainCalls is how many a thread makes first. By then they have cost about what the patches would have.
const plainCalls = 256

// Install must come before the kernel starts.
func Install() {
	if stock, err := platform.Lookup("systrap"); err == nil {
		platform.Register("systrap", constructor{stock})
	}
}

type constructor struct{ platform.Constructor }

func (constructor) New(options platform.Options) (platform.Platform, error) {
	stock, err := systrap.New(options)
	if err != nil {
		return nil, err
	}
	return latePlatform{stock}, nil
}

type latePlatform struct{ *systrap.Systrap }

func (p latePlatform) NewContext(ctx context.Context) platform.Context {
	return &thread{Context: p.Systrap.NewContext(ctx)}
}

// thread is changed only by its own task's goroutine.
type thread struct {
	platform.Context
	calls int
	view  taskless
}

func (t *thread) Switch(ctx context.Context, mm platform.MemoryManager, registers *arch.Context64, cpu int32) (*linux.SignalInfo, hostarch.AccessType, error) {
	if t.calls >= plainCalls {
		return t.Context.Switch(ctx, mm, registers, cpu)
	}
	t.view.Context, t.view.registers = ctx, registers
	signal, access, err := t.Context.Switch(&t.view, mm, registers, cpu)
	if err == nil {
		t.calls++
	}
	return signal, access, err
}

func (t *thread) PrepareExecve() {
	t.calls, t.view = 0, taskless{}
	t.Context.PrepareExecve()
}

// taskless has no task while its thread is in a system call, and systrap then leaves that call as it is.
// At a fault it must have one: systrap restarts a thread that has run into another's half-written patch.
type taskless struct {
	context.Context
	registers *arch.Context64
	// A program's first patch is let through. It maps systrap's table, which later on could replace the program's own memory.
	patched bool
}

func (c *taskless) Value(key any) any {
	if key == kernel.CtxTask && int(c.registers.SyscallNo()) >= 0 {
		if c.patched {
			return nil
		}
		c.patched = true
	}
	return c.Context.Value(key)
}
