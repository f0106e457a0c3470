package wasmguest

import (
	"io/fs"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestAWriteThatTheHostHasNoRoomForIsAFullDisk(t *testing.T) {
	for errno, want := range map[unix.Errno]wire.Code{
		unix.ENOSPC: wire.CodeNoSpace, unix.EDQUOT: wire.CodeNoSpace, unix.EFBIG: wire.CodeNoSpace, unix.EIO: wire.CodeFailed,
	} {
		if got := refusal(&fs.PathError{Op: "write", Path: "disk", Err: errno}).Code; got != want {
			t.Errorf("%v gave %v, want %v", errno, got, want)
		}
	}
}
