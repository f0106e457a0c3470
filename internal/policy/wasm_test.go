package policy

import (
	"strings"
	"testing"
	"time"
)

func TestWasmSettings(t *testing.T) {
	const start = "version: 1\ntiers:\n  wasm: "
	settings := parse(t, start+"{compile: {time: 5s}, interpreters: {ruby: {module: /r.wasm, cell: [-e], env: {A: b}}}}").Tiers.Wasm
	if ruby := settings.Interpreters["ruby"]; settings.Compile() != (WasmCompile{64 * MiB, GiB, 5 * time.Second}) || ruby.Cell[0] != "-e" || ruby.Env["A"] != "b" {
		t.Errorf("%+v", settings)
	}
	for source, want := range map[string]string{
		"{interpreters: {js: {module: /a}}}":             "is taken",
		"{interpreters: {a/b: {module: /a}}}":            "is not a name",
		"{interpreters: {a: {}}}":                        "needs a module",
		"{interpreters: {a: {module: a}}}":               "not an absolute path",
		"{interpreters: {a: {module: /a, library: /b}}}": "go together",
		"{compile: {size: 1GiB}}":                        "outside the range",
	} {
		if _, err := Parse([]byte(start + source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", source, err)
		}
	}
}
