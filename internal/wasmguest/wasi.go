package wasmguest

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

const errnoNoSpace = 51

// addWASI provides wazero's functions, each wrapped so that a process that has
// been killed gets no further, and so that a full disk has its own errno.
func addWASI(engine wazero.Runtime) error {
	ctx := context.Background()
	plain, err := wasi_snapshot_preview1.NewBuilder(engine).Compile(ctx)
	if err != nil {
		return err
	}
	wrapped := engine.NewHostModuleBuilder(wasi_snapshot_preview1.ModuleName)
	for name, definition := range plain.ExportedFunctions() {
		inner := definition.GoFunction().(api.GoModuleFunction)
		polls := name == "poll_oneoff"
		wrapped.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(func(ctx context.Context, instance api.Module, stack []uint64) {
			p := ctx.Value(processKey{}).(*process)
			p.endIfKilled()
			if polls {
				defer p.makeTimeoutsRelative(instance.Memory(), uint32(stack[0]), uint32(stack[2]))()
			}
			if inner.Call(ctx, instance, stack); p.diskFull && len(stack) > 0 {
				stack[0], p.diskFull = errnoNoSpace, false
			}
			p.endIfKilled()
		}), definition.ParamTypes(), definition.ResultTypes()).Export(name)
	}
	_, err = wrapped.Instantiate(ctx)
	return err
}

// makeTimeoutsRelative rewrites the subscriptions to a moment, which wazero
// refuses and Python's sleep needs, until undo is called.
func (p *process) makeTimeoutsRelative(memory api.Memory, address, count uint32) (undo func()) {
	const size, typeAt, clockAt, timeoutAt, flagsAt, mostChecked = 48, 8, 16, 24, 40, 1024
	subscriptions, _ := memory.Read(address, min(count, mostChecked)*size) // wazero reports a bad address
	var original []byte
	for s := range slices.Chunk(subscriptions, size) {
		if s[typeAt] != 0 || s[flagsAt] != 1 {
			continue
		}
		if original == nil {
			original = slices.Clone(subscriptions)
		}
		now := p.clock.monotonic()
		if isWall := binary.LittleEndian.Uint32(s[clockAt:]) == 0; isWall {
			now = p.clock.now().UnixNano()
		}
		moment := int64(min(binary.LittleEndian.Uint64(s[timeoutAt:]), math.MaxInt64))
		binary.LittleEndian.PutUint64(s[timeoutAt:], uint64(max(moment-now, 0)))
		s[flagsAt] = 0
	}
	return func() { copy(subscriptions, original) }
}
