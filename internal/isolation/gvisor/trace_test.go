package gvisor

import (
	"net"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/trace"
)

type tally map[string]int64

func (t tally) Take(event trace.Event)          { t[event.Path]++ }
func (t tally) Lost(reason string, count int64) { t[reason] += count }

// hear plays runsc and a kernel that sends these messages.
func hear(t *testing.T, messages ...[]byte) (heard tally, works bool) {
	t.Helper()
	place, heard := &footprint.Footprint{Dir: t.TempDir()}, tally{}
	reader, _, err := listenForTrace(place, isolation.Tracing{To: heard})
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	kernel, err := net.Dial("unixpacket", filepath.Join(place.Dir, sinkSocket))
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.Close()
	_, _ = kernel.Write([]byte(handshake))
	_, _ = kernel.Read(make([]byte, 16))
	for _, message := range messages {
		if _, err := kernel.Write(message); err != nil {
			t.Fatal(err)
		}
	}
	return heard, reader.works()
}

func TestBadMessagesAreCountedAndTheRestStillRead(t *testing.T) {
	heard, works := hear(t, []byte(trace.Hello), []byte("short"), nil, make([]byte, 2*trace.MaxMessage),
		trace.Event{Kind: trace.Open, Call: "open", Path: "/a", Dropped: 7}.Append(nil))
	if want := (tally{"/a": 1, isolation.LostMalformed: 3, isolation.LostInKernel: 7}); !works || !reflect.DeepEqual(heard, want) {
		t.Fatalf("heard %v, works: %v", heard, works)
	}
}

func TestAKernelWithoutTheSinkIsKnown(t *testing.T) {
	if _, works := hear(t); works {
		t.Fatal("a silent kernel was taken for one that traces")
	}
}
