package lockfile

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestEveryChangeIsShownAndNothingInItIsHidden(t *testing.T) {
	texts := rapid.StringOfN(rapid.SampledFrom([]rune("a \"\\\n\r\x1b\u200b\ufe0f\u3164\U000e0041")), 0, 3, -1)
	definitions := rapid.MapOfN(texts, rapid.OneOf(texts.AsAny(), rapid.SliceOfN(texts, 0, 2).AsAny(), rapid.IntRange(0, 1).AsAny()), 1, 2)
	rapid.Check(t, func(t *rapid.T) {
		before, _ := json.Marshal(definitions.Draw(t, "before"))
		after, _ := json.Marshal(definitions.Draw(t, "after"))
		diff := Offer{Tools: map[string]json.RawMessage{"a": before}}.Diff(Offer{Tools: map[string]json.RawMessage{"a": after}})
		isHidden := func(r rune) bool { return r > unicode.MaxASCII || r < ' ' && r != '\n' }
		if (diff == "") != (string(before) == string(after)) || strings.ContainsFunc(diff, isHidden) {
			t.Fatalf("%s and %s gave %q", before, after, diff)
		}
	})
}

func TestAChangeOfShapeAloneIsAChange(t *testing.T) {
	for before, after := range map[string]string{
		`{"a": [["x"], ["y"]]}`: `{"a": [["x", "y"]]}`, `{"a": 1}`: `{"a": "1"}`, `{"a": {"b": 1}}`: `{"a": {}, "b": 1}`, `{"a\"": 1}`: `{"a\\": 1}`,
	} {
		if Diff(json.RawMessage(before), json.RawMessage(after)) == "" {
			t.Errorf("%s passes for %s", after, before)
		}
	}
}

func TestUpdatesAtOneTimeLoseNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mcp.lock")
	var updating sync.WaitGroup
	for i := range 8 {
		updating.Go(func() {
			if err := Update(path, func(lock *Lock) error { lock.Servers[fmt.Sprint(i)] = Server{}; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	updating.Wait()
	lock, err := Load(path)
	if testmain.Must(t, err); len(lock.Servers) != 8 {
		t.Errorf("%d are left", len(lock.Servers))
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"version": 1, "servers": {"a": {"config": {"command": "x"}, "instructions": "a\nb", "tools": {"t": {"a": [1, null]}}}}}`))
	f.Fuzz(func(t *testing.T, source []byte) {
		lock, err := Parse(source)
		if err != nil {
			return
		}
		encoded, err := json.Marshal(lock)
		testmain.Must(t, err)
		again, err := Parse(encoded)
		testmain.Must(t, err)
		for name, server := range lock.Servers {
			if diff := server.Code.Diff(again.Servers[name].Code) + server.Offer.Diff(again.Servers[name].Offer); diff != "" {
				t.Fatalf("writing it changed it:\n%s", diff)
			}
		}
	})
}
