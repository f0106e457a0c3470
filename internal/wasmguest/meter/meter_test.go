package meter

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// assemble returns a module whose one function is exported as f, takes and returns an i32, and has that body.
func assemble(body string, more ...string) []byte {
	section := func(id byte, contents string) []byte { return appendSized([]byte{id}, []byte(contents)) }
	return slices.Concat([]byte(header), section(sectionType, "\x01\x60\x01\x7f\x01\x7f"), section(sectionFunction, "\x01\x00"),
		[]byte(strings.Join(more, "")), section(sectionExport, "\x01\x01f\x00\x00"),
		section(sectionCode, string(appendSized([]byte{1}, []byte("\x00"+body+"\x0b")))))
}

const (
	bigMemory = "\x05\x04\x01\x00\x80\x08"
	// countDown loops until its argument is zero.
	countDown = "\x03\x40\x20\x00\x41\x01\x6b\x22\x00\x0d\x00\x0b\x41\x2a"
)

func instantiate(t *testing.T, module []byte) api.Module {
	t.Helper()
	metered, err := Rewrite(module)
	if err != nil {
		t.Fatal(err)
	}
	engine := wazero.NewRuntime(t.Context())
	t.Cleanup(func() { engine.Close(context.Background()) })
	instance, err := engine.Instantiate(t.Context(), metered.Binary)
	if err != nil {
		t.Fatal(err)
	}
	return instance
}

func TestWhatWouldNeverEndIsStopped(t *testing.T) {
	for name, module := range map[string][]byte{
		"a loop":    assemble("\x03\x40\x0c\x00\x0b\x41\x00"),
		"recursion": assemble("\x20\x00\x04\x40" + strings.Repeat("\x20\x00\x41\x01\x6b\x10\x00\x1a", 2) + "\x0b\x41\x00"),
		"fills":     assemble("\x03\x40\x41\x00\x41\x00\x41\x80\x80\x80\x20\xfc\x0b\x00\x0c\x00\x0b\x41\x00", bigMemory),
	} {
		t.Run(name, func(t *testing.T) {
			instance := instantiate(t, module)
			time.AfterFunc(20*time.Millisecond, func() { instance.ExportedGlobal(StopGlobal).(api.MutableGlobal).Set(1) })
			if _, err := instance.ExportedFunction("f").Call(t.Context(), 60); err == nil || !strings.Contains(err.Error(), "unreachable") {
				t.Fatal(err)
			}
		})
	}
}

func TestResultsDoNotChange(t *testing.T) {
	// Its constant and its lane are bytes that would be a loop and an end if they were taken for instructions.
	vector := "\xfd\x0c" + strings.Repeat("\x03", 11) + "\x2a\x03\x03\x03\x03" + "\xfd\x16\x0b"
	fill := "\x41\x08\x41\x2a\x41\x01\xfc\x0b\x00\x41\x08\x2d\x00\x00"
	for _, module := range [][]byte{assemble(countDown), assemble(vector), assemble(fill, bigMemory)} {
		if results, err := instantiate(t, module).ExportedFunction("f").Call(t.Context(), tank); err != nil || uint32(results[0]) != 42 {
			t.Errorf("%x gave %v, %v", module, results, err)
		}
	}
}

func TestAModuleCannotReachItsFuelOrOutgrowItsTables(t *testing.T) {
	for want, module := range map[string][]byte{
		"the global 0": assemble("\x41\x01\x24\x00\x41\x00"),
		"a table has":  assemble("\x41\x00", "\x04\x07\x01\x70\x00\x80\x80\x80\x08"),
		"0x12":         assemble("\x20\x00\x12\x00"),
	} {
		if _, err := Rewrite(module); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%x: %v", module, err)
		}
	}
	grow := instantiate(t, assemble("\xd0\x70\x20\x00\xfc\x0f\x00", "\x04\x04\x01\x70\x00\x00")).ExportedFunction("f")
	if results, err := grow.Call(t.Context(), maxTableSize+1); err != nil || int32(results[0]) != -1 {
		t.Errorf("growing a table gave %v, %v", results, err)
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add(assemble(countDown))
	f.Add(assemble("\x41\x00\x41\x00\x41\x00\xfc\x0b\x00\x20\x00\x0e\x01\x00\x00", bigMemory))
	f.Fuzz(func(t *testing.T, module []byte) {
		if metered, err := Rewrite(module); err == nil && len(metered.Binary) > 20*len(module)+200 {
			t.Fatalf("%d bytes became %d", len(module), len(metered.Binary))
		}
	})
}
