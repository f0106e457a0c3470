package gvisor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestAFloodOfMissingCallsIsReadAndBounded(t *testing.T) {
	log, theirs, err := newCallLog()
	testmain.Must(t, err)
	defer log.Close()
	defer theirs.Close()
	report := func(name string) {
		_, err := fmt.Fprintf(theirs, `{"log":"compat.go:1] Unsupported syscall %s(0x0,0x0). It is likely…"}`+"\n", name)
		testmain.Must(t, err)
	}
	for number := range 5000 { // several times what the pipe holds
		report(fmt.Sprint("sys_", 1000+number))
	}
	if calls := log.Since(time.Time{}); len(calls) != keptCalls || calls[keptCalls-1] != "number 5999" {
		t.Fatalf("after a flood it has %q", calls)
	}
	began := time.Now()
	for _, name := range []string{"rseq", "vmsplice", "sys_452", "\x1b[2J", "sys_447", "vmsplice"} {
		report(name)
	}
	if calls := log.Since(began); !slices.Equal(calls, []string{"memfd_secret", "vmsplice"}) {
		t.Fatalf("it names %q", calls)
	}
}
