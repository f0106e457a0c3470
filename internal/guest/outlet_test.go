package guest

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// pipeOutlet returns an outlet that is not yet pumping, and the child's end of it.
func pipeOutlet(t *testing.T) (*outlet, *os.File) {
	reader, writer, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { writer.Close(); reader.Close() })
	return newOutlet(wire.KindStderr, reader), writer
}

func collectInto(t *testing.T, got *bytes.Buffer) sink {
	return func(kind wire.Kind, data []byte) {
		if got.Write(data); kind != wire.KindStderr {
			t.Errorf("output came as kind %d", kind)
		}
	}
}

func TestAnOutletForwardsAllUntilTheLastWriterCloses(t *testing.T) {
	o, child := pipeOutlet(t)
	var got, want bytes.Buffer
	for i := range 50_000 {
		fmt.Fprintln(&want, i)
	}
	o.redirect(collectInto(t, &got))
	go o.pump()
	_, err := child.Write(want.Bytes())
	must(t, err)
	must(t, child.Close())
	<-o.ended
	o.flush()
	if !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("%d bytes arrived as %d others", want.Len(), got.Len())
	}
}

func TestFlushGivesEachSinkWhatWasWrittenInItsTime(t *testing.T) {
	o, child := pipeOutlet(t)
	go o.pump()
	for i := range 200 {
		var got bytes.Buffer
		want := fmt.Sprint("cell ", i)
		o.redirect(collectInto(t, &got))
		_, err := child.WriteString(want)
		must(t, err)
		o.flush()
		o.redirect(nil)
		if got.String() != want {
			t.Fatalf("got %q, want %q", got.String(), want)
		}
	}
}

func TestAnOutletWithNoSinkDiscards(t *testing.T) {
	o, child := pipeOutlet(t)
	go o.pump()
	_, err := child.Write(make([]byte, 2<<20)) // more than any pipe holds
	must(t, err)
	o.flush()
	var got bytes.Buffer
	o.redirect(collectInto(t, &got))
	must(t, child.Close())
	<-o.ended
	if got.Len() > 0 {
		t.Errorf("%d bytes were kept for a later sink", got.Len())
	}
}
