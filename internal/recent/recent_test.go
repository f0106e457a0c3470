package recent

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

const plenty = 1 << 30

func TestWhatIsKeptIsBoundedAndAccountedFor(t *testing.T) {
	filler := bytes.Repeat([]byte("some words\n"), MaxResult/10)
	rapid.Check(t, func(t *rapid.T) {
		var store Store
		budget := rapid.SampledFrom([]int64{1 << 20, 6 << 20}).Draw(t, "budget")
		var calls []*Call
		for i := range 6 {
			calls = append(calls, store.Begin(fmt.Sprint(i%2), fmt.Sprint(i), budget))
		}
		written := map[string]int64{}
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			call := rapid.SampledFrom(calls).Draw(t, "call")
			size := rapid.SampledFrom([]int{1, 100, MaxText - 1, MaxText + 1, MaxResult - 1000, MaxResult + 1}).Draw(t, "size")
			call.Add(rapid.SampledFrom([]Kind{Stdout, Stderr, Result}).Draw(t, "kind"), filler[:size])
			written[call.output.Call] += int64(size)
		}
		var inStore int64
		for _, sandbox := range []string{"0", "1"} {
			var inSandbox int64
			outputs, _ := store.Since(sandbox, 0)
			for _, output := range outputs {
				var kept, text int64
				for _, part := range output.Parts {
					if kept += int64(len(part.Data)); part.Kind.IsText() {
						text += int64(len(part.Data))
					}
				}
				if inSandbox += kept; text > MaxText || kept+output.Dropped != written[output.Call] {
					t.Fatalf("of %d bytes, %d are kept (%d of text) and %d dropped", written[output.Call], kept, text, output.Dropped)
				}
			}
			if inStore += inSandbox; inSandbox > MaxSandbox {
				t.Fatalf("a sandbox has %d bytes", inSandbox)
			}
		}
		if inStore > store.size || store.size > budget {
			t.Fatalf("%d bytes are kept, and %d counted", inStore, store.size)
		}
		if store.Trim(0); store.size != 0 || len(store.sandboxes) != 0 {
			t.Fatalf("%d bytes and %d sandboxes are left", store.size, len(store.sandboxes))
		}
	})
}

func TestTheEndOfALongTextIsKeptFromTheStartOfALine(t *testing.T) {
	var store Store
	call := store.Begin("box", "call", plenty)
	for i := range 20_000 {
		call.Add(Stdout, fmt.Appendf(nil, "line %d\n", i))
	}
	outputs, _ := store.Since("box", 0)
	if text := string(outputs[0].Parts[0].Data); !strings.HasPrefix(text, "line ") || !strings.HasSuffix(text, "line 19999\n") || len(text) < MaxText/4 {
		t.Errorf("kept %d bytes: %.20q", len(text), text)
	}
}

func TestOnlyWhatHasChangedIsGivenAgain(t *testing.T) {
	var store Store
	first, second := store.Begin("box", "first", plenty), store.Begin("box", "second", plenty)
	first.Add(Stdout, []byte("a"))
	second.Add(Stdout, []byte("b"))
	_, revision := store.Since("box", 0)
	store.Begin("other", "third", plenty).Add(Stdout, []byte("theirs"))
	first.Add(Stdout, []byte("c"))
	if changed, _ := store.Since("box", revision); !reflect.DeepEqual(changed, []Output{{"first", []Part{{Stdout, []byte("ac")}}, 0}}) {
		t.Errorf("got %v", changed)
	}
}

func TestOutputGoesWithAgeAndWhenItIsTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store Store
		store.Begin("old", "call", plenty).Add(Stdout, []byte("a"))
		time.Sleep(MaxAge)
		store.Begin("new", "call", plenty).Add(Stdout, []byte("a"))
		if store.sandboxes["old"] != nil || store.sandboxes["new"] == nil {
			t.Errorf("after a day there are %v", store.sandboxes)
		}
		store.Trim(0)
		if store.Begin("new", "other", 0).Add(Stdout, []byte("a")); store.size != 0 {
			t.Errorf("%d bytes are kept", store.size)
		}
	})
}

func TestATableIsOnlyItsText(t *testing.T) {
	for markup, want := range map[string][][]Cell{
		`<style>td {}</style><table><tr><th colspan=2 onclick=x>a &lt;b&gt;<tr><td rowspan=9999><a href=x>1</a></td><td>2</table>`: {
			{{Text: "a <b>", Header: true, Columns: 2}}, {{Text: "1", Rows: maxRows}, {Text: "2"}},
		},
		"<b>no table</b>":                nil,
		"<table><tr><td>never closed":    nil,
		"<table><tr><td><table></table>": nil,
		"<table><tr>" + strings.Repeat("<td>", maxColumns+1) + "</table>": nil,
	} {
		if got := Table(markup); !reflect.DeepEqual(got, want) {
			t.Errorf("%.40q gave %v", markup, got)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add("<table><tr><th>a</th></tr><td>b</table>")
	f.Fuzz(func(t *testing.T, markup string) {
		if rows := Table(markup); len(rows) > maxRows+1 {
			t.Errorf("%d rows", len(rows))
		}
	})
}

// BenchmarkFlood has the cost for each message of a command that writes as fast as it can, beside a plain copy.
func BenchmarkFlood(b *testing.B) {
	message := bytes.Repeat([]byte("some words here\n"), 2048)
	b.Run("copy", func(b *testing.B) {
		for into := make([]byte, len(message)); b.Loop(); {
			copy(into, message)
		}
	})
	b.Run("keep", func(b *testing.B) {
		b.ReportAllocs()
		for call := new(Store).Begin("box", "call", plenty); b.Loop(); {
			call.Add(Stdout, message)
		}
	})
}

func BenchmarkShortCall(b *testing.B) {
	b.ReportAllocs()
	for store, line := new(Store), []byte("42\n"); b.Loop(); {
		store.Begin("box", "call", plenty).Add(Stdout, line)
	}
}
