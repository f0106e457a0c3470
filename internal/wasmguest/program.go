package wasmguest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
	"github.com/caisson-sandbox/caisson/internal/wire"
	"github.com/caisson-sandbox/caisson/internal/words"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

var errNotFound = errors.New("command not found")

// aliases are the names that clients have for languages, and that other tiers have for their interpreters.
var aliases = map[string]string{"js": contract.JavaScript, "node": contract.JavaScript, "python3": contract.Python}

func interpreterNamed(name string) string { return cmp.Or(aliases[name], name) }

func (w *worker) hasInterpreter(name string) bool {
	_, configured := w.config.Interpreters[name]
	return configured || name == contract.JavaScript
}

func (w *worker) interpreterNames() string {
	return strings.Join(append([]string{contract.JavaScript}, slices.Sorted(maps.Keys(w.config.Interpreters))...), ", ")
}

// withoutShell returns the program and arguments that a client means by a command.
func withoutShell(argv []string) ([]string, error) {
	if len(argv) > 0 && slices.Contains([]string{"/bin/bash", "/bin/sh", "bash", "sh"}, argv[0]) {
		args := argv[1:]
		if len(args) > 0 && args[0] == "-l" {
			args = args[1:]
		}
		var syntax string
		switch {
		case len(args) > 2 && args[0] == "-c" && args[1] == `exec "$@"`:
			argv = args[3:]
		case len(args) != 2 || args[0] != "-c":
			return nil, lacks("shell")
		default:
			if argv, syntax = words.Split(args[1]); syntax != "" {
				return nil, wire.Errorf(wire.CodeUnsupported,
					"the tier wasm has no shell, so a command can hold only a program and its arguments, and this one has %s", syntax)
			}
		}
	}
	switch {
	case len(argv) == 0 || argv[0] == "":
		return nil, wire.Errorf(wire.CodeInvalid, "the command is empty")
	case len(argv) > 2 && argv[1] == wire.PythonRunner && argv[2] == "--script":
		return append([]string{argv[0]}, argv[3:]...), nil // the runner only saves charts
	}
	return argv, nil
}

// load finds the module that the process names: an interpreter, or a file in its folder or on its PATH.
func (p *process) load() (*module, error) {
	w, name := p.worker, p.argv[0]
	if interpreter := interpreterNamed(name); w.hasInterpreter(interpreter) {
		return w.modules.acquire(p.ctx, moduleKey{interpreter: interpreter}, func() ([]byte, error) { return w.readInterpreter(interpreter) })
	}
	candidates := []string{within(p.dir, name)}
	if strings.HasPrefix(name, "~/") {
		candidates[0] = resolve(name)
	}
	if !strings.Contains(name, "/") {
		for folder := range strings.SplitSeq(p.env["PATH"], ":") {
			candidates = append(candidates, within(p.dir, path.Join(folder, name)))
		}
	}
	for _, candidate := range candidates {
		if info, err := w.disk.Stat(candidate, true); err == nil && info.Mode.IsRegular() {
			key := moduleKey{ino: info.Ino, version: info.Version}
			return w.modules.acquire(p.ctx, key, func() ([]byte, error) { return w.readModule(candidate, key) })
		}
	}
	return nil, fmt.Errorf("%w: the tier wasm runs the WASI modules among the sandbox's files, and %s", errNotFound, w.interpreterNames())
}

func (w *worker) readModule(name string, key moduleKey) ([]byte, error) {
	file, err := w.disk.Open(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := file.Stat().Size
	if size > w.config.MaxModule {
		return nil, fmt.Errorf("it has %d bytes, and tiers.wasm.compile.size in the policy allows %d", size, w.config.MaxModule)
	}
	module := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), module)
	if info := file.Stat(); info.Ino != key.ino || info.Version != key.version {
		return nil, unix.ETXTBSY
	}
	return module, err
}

// readInterpreter also puts its library in place.
func (w *worker) readInterpreter(name string) ([]byte, error) {
	if err := w.lendLibrary(name); err != nil {
		return nil, fmt.Errorf("providing its library: %w", err)
	}
	file, err := w.host.ask(contract.Request{Module: name}, nil)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readWhole(file)
}

// lendLibrary needs the turn to load.
func (w *worker) lendLibrary(name string) error {
	dir := w.config.Interpreters[name].LibraryAt
	if dir == "" || w.lent[name] {
		return nil
	}
	file, err := w.host.ask(contract.Request{Library: name}, nil)
	if err != nil {
		return err
	}
	archive, err := whole(file)
	if err == nil {
		err = w.disk.Lend(dir, archive)
	}
	if w.lent[name] = err == nil; err != nil {
		file.Close()
	}
	return err
}
