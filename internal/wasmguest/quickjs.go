package wasmguest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/sys"
)

const (
	// evalAsync allows await at the top, and makes the result a promise of {value}.
	evalAsync = 1 << 7
	// jsStack is the most that this build allows.
	jsStack = 512 << 10
)

// quickJS drives the C interface of the quickjs-wasi build. A value is the address
// of a box, which must be freed. A trap is a panic, which ends the process.
type quickJS struct {
	ctx      context.Context
	process  *process
	instance api.Module
	// idle holds functions that are not being called: one of wazero's cannot be entered twice.
	idle      map[string][]api.Function
	undefined uint64
	// onRejection is the function that is told of promises that were rejected.
	onRejection uint64
}

func addQuickJSImports(engine wazero.Runtime) error {
	imports := engine.NewHostModuleBuilder("env")
	for name, function := range map[string]struct {
		params, results int
		call            func(q *quickJS, args []uint64) uint64
	}{
		"host_call":              {5, 1, (*quickJS).hostCall},
		"host_interrupt":         {0, 1, (*quickJS).interrupted},
		"host_promise_rejection": {3, 0, (*quickJS).noteRejection},
		// Time is UTC, and modules are not switched on.
		"host_get_timezone_offset": {2, 1, nil},
		"host_module_normalize":    {2, 1, nil},
		"host_module_load":         {2, 1, nil},
	} {
		i32 := []api.ValueType{api.ValueTypeI32, api.ValueTypeI32, api.ValueTypeI32, api.ValueTypeI32, api.ValueTypeI32}
		imports.NewFunctionBuilder().WithGoFunction(api.GoFunc(func(ctx context.Context, stack []uint64) {
			var result uint64
			for i := range function.params {
				stack[i] = uint64(uint32(stack[i]))
			}
			if function.call != nil {
				result = function.call(ctx.Value(processKey{}).(*process).quickJS, stack)
			}
			stack[0] = result
		}), i32[:function.params], i32[:function.results]).Export(name)
	}
	_, err := imports.Instantiate(context.Background())
	return err
}

// runJavaScript runs cells if the process is a kernel, and else the script that its arguments name.
func runJavaScript(ctx context.Context, p *process, instance api.Module) (err error) {
	q := &quickJS{ctx: ctx, process: p, instance: instance, idle: map[string][]api.Function{}}
	p.quickJS = q
	defer func() {
		if cause := recover(); cause != nil {
			var isError bool
			if err, isError = cause.(error); !isError {
				panic(cause)
			}
		}
	}()
	if q.call("_initialize"); q.call("qjs_init") != 0 {
		return errNoMemory
	}
	q.undefined = q.call("qjs_get_undefined")
	q.call("qjs_set_max_stack_size", jsStack)
	q.call("qjs_set_promise_rejection_handler", 1)
	settings, _ := json.Marshal(map[string]any{"argv": p.argv[1:], "env": p.env, "cwd": p.dir}) // it is plain data
	host := q.withText("host", func(address, length uint64) uint64 { return q.call("qjs_new_host_function", address, length, 0) })
	inspect := q.must(q.eval(inspectSource, "<caisson>", 0))
	entry := q.must(q.invoke(q.must(q.eval(javaScriptKernel, "<caisson>", 0)), host, inspect, q.newString(string(settings))))
	q.call("qjs_set_interrupt_handler", 1)

	if p.kernel == nil {
		return sys.NewExitError(uint32(q.number(q.must(q.invoke(entry)))))
	}
	for requests := bufio.NewReader(p.kernel.requests); ; {
		line, err := requests.ReadString('\n')
		if err != nil {
			return err
		}
		request := q.must(q.newString(line))
		outcome := q.invoke(entry, request)
		if q.call("qjs_is_exception", outcome) != 0 { // an interrupt, which none is told of, or no memory: neither can be caught
			q.free(q.call("qjs_get_exception"))
			p.kernel.emit("error", []byte(`{"name":"InternalError","value":"out of memory","traceback":"InternalError: out of memory"}`))
		}
		q.free(outcome, request)
		p.kernel.emit("done", nil)
	}
}

func (q *quickJS) call(name string, args ...uint64) uint64 {
	var function api.Function
	if idle := q.idle[name]; len(idle) > 0 {
		function, q.idle[name] = idle[len(idle)-1], idle[:len(idle)-1]
	} else if function = q.instance.ExportedFunction(name); function == nil {
		panic(errors.New("quickjs.wasm is not the build that Caisson needs"))
	}
	results, err := function.Call(q.ctx, args...)
	if err != nil {
		panic(err)
	}
	if q.idle[name] = append(q.idle[name], function); len(results) == 0 {
		return 0
	}
	return uint64(uint32(results[0]))
}

func (q *quickJS) free(values ...uint64) {
	for _, value := range values {
		q.call("qjs_free_value", value)
	}
}

func (q *quickJS) must(value uint64) uint64 {
	if q.call("qjs_is_exception", value) != 0 {
		panic(errors.New(q.text(q.call("qjs_get_exception"))))
	}
	return value
}

// withText lends the module a copy of text, which ends in a NUL.
func (q *quickJS) withText(text string, use func(address, length uint64) uint64) uint64 {
	address := q.call("wasm_malloc", uint64(len(text)+1))
	if memory := q.instance.Memory(); address == 0 || !memory.WriteString(uint32(address), text) || !memory.WriteByte(uint32(address)+uint32(len(text)), 0) {
		panic(errNoMemory)
	}
	result := use(address, uint64(len(text)))
	q.call("wasm_free", address)
	return result
}

func (q *quickJS) newString(text string) uint64 {
	return q.withText(text, func(address, length uint64) uint64 { return q.call("qjs_new_string", address, length) })
}

func (q *quickJS) newBytes(data []byte) uint64 {
	return q.withText(string(data), func(address, length uint64) uint64 { return q.call("qjs_new_array_buffer", address, length) })
}

func (q *quickJS) eval(code, name string, flags uint64) uint64 {
	return q.withText(name, func(name, _ uint64) uint64 {
		return q.withText(code, func(code, length uint64) uint64 { return q.call("qjs_eval", code, length, name, flags) })
	})
}

func (q *quickJS) invoke(function uint64, args ...uint64) uint64 {
	return q.withText(string(make([]byte, 4*len(args))), func(list, _ uint64) uint64 {
		for i, arg := range args {
			q.instance.Memory().WriteUint32Le(uint32(list)+uint32(4*i), uint32(arg))
		}
		return q.call("qjs_call", function, q.undefined, uint64(len(args)), list)
	})
}

// withBytes shows the contents of an ArrayBuffer, or a value as text, until use returns.
func (q *quickJS) withBytes(value uint64, use func([]byte)) {
	getter, isBuffer := "qjs_get_string_len", q.call("qjs_is_array_buffer", value) != 0
	if isBuffer {
		getter = "qjs_get_array_buffer"
	}
	var length uint32
	address := q.withText("\x00\x00\x00\x00", func(out, _ uint64) uint64 {
		address := q.call(getter, value, out)
		length, _ = q.instance.Memory().ReadUint32Le(uint32(out))
		return address
	})
	data, ok := q.instance.Memory().Read(uint32(address), length)
	if !ok || address == 0 && !isBuffer {
		panic(errNoMemory)
	}
	if use(data); !isBuffer {
		q.call("qjs_free_cstring", address)
	}
}

func (q *quickJS) text(value uint64) (text string) {
	q.withBytes(value, func(data []byte) { text = string(data) })
	return text
}

func (q *quickJS) number(value uint64) (n int) {
	_ = json.Unmarshal([]byte(q.text(value)), &n) // the kernel passes whole numbers
	return n
}

// work ends when the cell is interrupted, or the process is killed.
func (q *quickJS) work() context.Context {
	if k := q.process.kernel; k != nil {
		return *k.cell.Load()
	}
	return q.process.ctx
}

func (q *quickJS) interrupted([]uint64) uint64 {
	if q.work().Err() != nil {
		return 1
	}
	return 0
}
