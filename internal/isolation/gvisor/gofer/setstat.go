package gofer

import (
	"errors"
	"reflect"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// reportSetStatFailures makes a refused truncate or chmod fail in the guest. The
// protocol reports such a failure inside an answer that succeeds, and on a
// shared mount the kernel does not look there. So it must be the answer's own error.
//
// An extension is not given the server, but all servers share one table of handlers.
func reportSetStatFailures() error {
	field := reflect.ValueOf(lisafs.NewServer()).Elem().FieldByName("handlers")
	if !field.IsValid() || field.Type() != reflect.TypeFor[[]lisafs.RPCHandler]() {
		return errors.New("this gVisor's file server has no table of handlers")
	}
	handlers := *(*[]lisafs.RPCHandler)(unsafe.Pointer(field.UnsafeAddr()))
	handlers[lisafs.SetStat] = func(c *lisafs.Connection, comm lisafs.Communicator, size uint32) (uint32, error) {
		size, err := lisafs.SetStatHandler(c, comm, size)
		if err != nil {
			return 0, err
		}
		var answer lisafs.SetStatResp
		if answer.UnmarshalBytes(comm.PayloadBuf(size)); answer.FailureMask != 0 {
			return 0, unix.Errno(answer.FailureErrNo)
		}
		return size, nil
	}
	return nil
}
