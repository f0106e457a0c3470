package policy

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"
)

// WasmSettings is tiers.wasm. The zero value is the default.
type WasmSettings struct {
	compile      WasmCompile
	cache        Size
	Interpreters map[string]WasmInterpreter
}

// WasmCompile bounds the compiling of one module.
type WasmCompile struct {
	Size, Memory Size
	Time         time.Duration
}

// WasmInterpreter is a module of the operator's, which every sandbox of the tier has under its name.
type WasmInterpreter struct {
	// Module and Library are on the host. LibraryAt is where sandboxes see the latter.
	Module, Library, LibraryAt string
	Env                        map[string]string
	// Cell is the arguments that go before the code of a cell.
	Cell []string
}

var interpreterName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// Compile returns the bounds that hold.
func (s WasmSettings) Compile() WasmCompile {
	return WasmCompile{cmp.Or(s.compile.Size, 64*MiB), cmp.Or(s.compile.Memory, GiB), cmp.Or(s.compile.Time, 2*time.Minute)}
}

// Cache returns how much compiled code is kept.
func (s WasmSettings) Cache() Size { return cmp.Or(s.cache, 2*GiB) }

func (s *WasmSettings) reader() reader {
	return fields(map[string]reader{
		"cache": scalar(&s.cache, diskRange.parse(ParseSize)),
		"compile": fields(map[string]reader{
			"size":   scalar(&s.compile.Size, bounds[Size]{KiB, 256 * MiB}.parse(ParseSize)),
			"memory": scalar(&s.compile.Memory, ParseMemory),
			"time":   scalar(&s.compile.Time, lifetimeRange.parse(ParseDuration)),
		}),
		"interpreters": s.readInterpreters,
	})
}

func (s *WasmSettings) readInterpreters(v value) error {
	entries, err := v.entries()
	s.Interpreters = map[string]WasmInterpreter{}
	for _, e := range entries {
		switch e.name {
		case "javascript", "js", "node", "python3", "sh", "bash":
			return e.key.errorf("the name %q is taken: JavaScript is built in, CPython is python, and there is no shell", e.name)
		}
		if !interpreterName.MatchString(e.name) {
			return e.key.errorf("%q is not a name of up to 32 small letters, digits, dashes and underscores", e.name)
		}
		var one WasmInterpreter
		if err := one.reader()(e.value); err != nil {
			return err
		}
		switch {
		case one.Module == "":
			return e.value.errorf("it needs a module")
		case (one.Library == "") != (one.LibraryAt == ""):
			return e.value.errorf("library and library_at go together")
		case e.name == "python" && one.Cell != nil:
			return e.value.errorf("Python has a kernel, so it takes no cell")
		}
		s.Interpreters[e.name] = one
	}
	return err
}

func (i *WasmInterpreter) reader() reader {
	return fields(map[string]reader{
		"module": scalar(&i.Module, parseBelowRoot), "library": scalar(&i.Library, parseBelowRoot),
		"library_at": scalar(&i.LibraryAt, parseBelowRoot), "cell": list(&i.Cell, text),
		"env": func(v value) error {
			entries, err := v.entries()
			i.Env = map[string]string{}
			for _, e := range entries {
				var setting string
				if err := scalar(&setting, text)(e.value); err != nil {
					return err
				}
				if e.name == "" || strings.Contains(e.name, "=") {
					return e.key.errorf("%q is not the name of a variable", e.name)
				}
				i.Env[e.name] = setting
			}
			return err
		},
	})
}

func parseBelowRoot(name string) (string, error) {
	if !path.IsAbs(name) || path.Clean(name) == "/" {
		return "", fmt.Errorf("%q is not an absolute path below the root", name)
	}
	return path.Clean(name), nil
}
