package wasmguest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/disk"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// maxRead bounds a file that JavaScript reads whole, of which the worker holds copies outside the sandbox's memory.
const maxRead = 64 << 20

// hostCall is the one function that kernels/javascript.js is given: host(operation, a, b).
// It returns a new value, or zero with an exception pending.
func (q *quickJS) hostCall(stack []uint64) uint64 {
	p, args := q.process, [3]uint64{q.undefined, q.undefined, q.undefined}
	p.endIfKilled()
	for i := range min(int(stack[3]), len(args)) {
		box, _ := q.instance.Memory().ReadUint32Le(uint32(stack[4]) + uint32(4*i))
		args[i] = uint64(box)
	}
	switch operation, a, b := q.text(args[0]), args[1], args[2]; operation {
	case "eval":
		return q.unlessException(q.eval(q.text(a), q.text(b), evalAsync))
	case "jobs":
		for q.call("qjs_is_job_pending") != 0 && q.interrupted(nil) == 0 {
			if int32(q.call("qjs_execute_pending_job")) < 0 {
				return 0
			}
		}
	case "sleep":
		p.clock.sleep(time.Duration(q.number(a))*time.Millisecond, q.work().Done())
	case "stdout":
		q.withBytes(a, func(data []byte) { _, _ = writer{p, wire.KindStdout}.Write(data) })
	case "stderr":
		q.withBytes(a, func(data []byte) { _, _ = writer{p, wire.KindStderr}.Write(data) })
	case "result", "error":
		q.withBytes(a, func(body []byte) { p.kernel.emit(operation, body) })
	case "exit":
		panic(sys.NewExitError(uint32(q.number(a))))
	case "onRejection":
		q.onRejection = q.call("qjs_dup_value", a)
	case "text":
		return q.unlessException(q.newString(q.text(a)))
	case "bytes":
		return q.unlessException(q.newBytes([]byte(q.text(a))))
	default:
		result, err := q.fileOperation(operation, q.text(a), b)
		if p.noteFailure(err); err != nil {
			p.diskFull = false
			errno, _ := errors.AsType[unix.Errno](err)
			message := q.newString(fmt.Sprintf("%s: %v", unix.ErrnoName(errno), err))
			q.free(q.call("qjs_throw", message), message)
			return 0
		}
		return q.unlessException(result)
	}
	// Whether it is still wanted.
	if q.interrupted(nil) != 0 {
		return q.call("qjs_get_false")
	}
	return q.call("qjs_get_true")
}

func (q *quickJS) unlessException(value uint64) uint64 {
	if q.call("qjs_is_exception", value) == 0 {
		return value
	}
	q.free(value)
	return 0
}

func (q *quickJS) noteRejection(stack []uint64) uint64 {
	promise, reason, handled := stack[0], stack[1], q.call("qjs_get_false")
	if stack[2] != 0 {
		q.free(handled)
		handled = q.call("qjs_get_true")
	}
	if q.onRejection != 0 && q.interrupted(nil) == 0 {
		q.free(q.invoke(q.onRejection, promise, reason, handled))
	}
	q.free(promise, reason, handled)
	return 0
}

func (q *quickJS) fileOperation(operation, name string, argument uint64) (_ uint64, err error) {
	w := q.process.worker
	var result any
	switch name = within(q.process.dir, name); operation {
	case "read", "stdin":
		data, err := q.read(operation, name)
		if err != nil {
			return 0, err
		}
		return q.newBytes(data), nil
	case "write":
		err = q.write(name, os.O_TRUNC, argument)
	case "append":
		err = q.write(name, 0, argument)
	case "stat":
		var info disk.Info
		info, err = w.disk.Stat(name, true)
		result = map[string]any{"size": info.Size, "dir": info.Mode.IsDir(), "mtimeMs": info.Modified.UnixMilli()}
	case "list":
		var entries []disk.Info
		entries, err = w.list(name)
		names := []string{}
		for _, entry := range entries {
			names = append(names, entry.Name)
		}
		result = names
	case "mkdir":
		err = w.disk.Mkdir(name)
	case "mkdirAll":
		err = w.disk.MkdirAll(name)
	case "unlink":
		err = w.disk.Remove(name, disk.NoFolder)
	case "removeAll":
		err = w.disk.Remove(name, disk.Anything)
	case "rename":
		err = w.disk.Rename(name, within(q.process.dir, q.text(argument)))
	default:
		err = unix.ENOSYS
	}
	if err != nil {
		return 0, err
	}
	encoded, _ := json.Marshal(result) // it is plain data
	return q.newString(string(encoded)), nil
}

func (q *quickJS) read(operation, name string) ([]byte, error) {
	if operation == "stdin" {
		data, err := io.ReadAll(io.LimitReader(q.process.stdin, maxRead+1))
		if len(data) > maxRead {
			err = unix.EFBIG
		}
		return data, err
	}
	file, err := q.process.worker.disk.Open(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := file.Stat().Size
	if size > maxRead {
		return nil, unix.EFBIG
	}
	data := make([]byte, size)
	n, err := file.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil // it has just become shorter
	}
	return data[:n], err
}

func (q *quickJS) write(name string, flags int, value uint64) error {
	file, err := q.process.worker.disk.Open(name, os.O_WRONLY|os.O_CREATE|flags, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	q.withBytes(value, func(data []byte) { _, err = file.Write(data, disk.AtEnd) })
	return err
}
