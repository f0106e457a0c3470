package wasmguest

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"unsafe"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/confine"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

var errUnusableCode = errors.New("its compiled code is not for this machine")

// codeStore takes the place of wazero's cache of files, for one module at a
// time. A worker's has only from, and a compiler's only to.
type codeStore struct {
	from io.Reader
	to   io.Writer
}

// Get never reports a miss in a worker, where wazero would then compile.
func (s *codeStore) Get(key [sha256.Size]byte) (io.ReadCloser, bool, error) {
	if s.to != nil {
		return nil, false, nil
	}
	code := wholeReads{bufio.NewReader(s.from)}
	var stored [sha256.Size]byte
	if _, err := code.Read(stored[:]); err != nil || stored != key {
		return nil, false, errUnusableCode
	}
	return io.NopCloser(code), true, nil
}

func (s *codeStore) Add(key [sha256.Size]byte, code io.Reader) error {
	_, err := s.to.Write(key[:])
	if err == nil {
		_, err = io.Copy(s.to, code)
	}
	return err
}

func (s *codeStore) Delete([sha256.Size]byte) error { return errUnusableCode }

// wholeReads is needed because wazero takes a short read for the end.
type wholeReads struct{ io.Reader }

func (r wholeReads) Read(p []byte) (int, error) { return io.ReadFull(r.Reader, p) }

// newEngine reaches into wazero, whose only public cache is a folder: a process
// that could use one could open files, which seccomp now forbids outright.
func newEngine(store *codeStore) (wazero.Runtime, error) {
	cache := wazero.NewCompilationCache()
	field := reflect.ValueOf(cache).Elem().FieldByName("fileCache")
	if !field.IsValid() || !reflect.TypeOf(store).AssignableTo(field.Type()) {
		return nil, errors.New("this release of wazero keeps compiled code in another way")
	}
	reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem().Set(reflect.ValueOf(store))
	// Package meter does the work of WithCloseOnContextDone.
	config := wazero.NewRuntimeConfigCompiler().WithCompilationCache(cache).WithDebugInfoEnabled(false)
	return wazero.NewRuntimeWithConfig(context.Background(), config), nil
}

// compile is the compiler's whole life. It runs none of the module.
func compile(config contract.Config) error {
	// The cgroup is the real cap. This one is for a host without, and counts what is merely mapped.
	if err := confine.Enter(confine.Limits{FileSize: config.Disk, Data: 2*config.Memory + 256<<20}); err != nil {
		return err
	}
	debug.SetMemoryLimit(config.Memory * 3 / 4)
	module, err := readWhole(os.NewFile(contract.ModuleFD, "module"))
	if err != nil {
		return err
	}
	engine, err := newEngine(&codeStore{to: os.NewFile(contract.CodeFD, "code")})
	if err != nil {
		return err
	}
	if _, err = engine.CompileModule(experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0)), module); err == nil {
		_, err = os.Stdout.WriteString(contract.Done)
	}
	return err
}

// whole returns all of a file that may be shared, and so must not be sought.
func whole(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

func readWhole(file *os.File) ([]byte, error) {
	section, err := whole(file)
	if err != nil {
		return nil, err
	}
	all := make([]byte, section.Size())
	_, err = io.ReadFull(section, all)
	return all, err
}
