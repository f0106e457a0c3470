// Package contract is what the Wasm tier's driver and its worker agree on. It
// is apart from both, so that the server holds no WebAssembly runtime.
package contract

// Program is the worker's executable, and QuickJS the module that is installed beside it.
const (
	Program = "caisson-wasm"
	QuickJS = "quickjs.wasm"
)

// The first argument of the program. Launch is followed by a PID file and the
// number of descriptors, and then by one of the others, a footprint's ID and a Config.
const (
	Launch  = "launch"
	Serve   = "serve"
	Compile = "compile"
)

// The descriptors of a worker. 1 and 2 are its console.
const (
	ControlFD = 0
	// HostFD is a stream socket, on which it sends each Request.
	HostFD = 3
	// DiskFD is a nameless file, as large as the disk limit.
	DiskFD = 4
	// SaveFD is a listening socket. To each connection the worker writes its files as a tar file, and then Done.
	SaveFD = 5
	// SavedFD is such a tar file, if Config.Restore is set.
	SavedFD = 6
)

// The descriptors of a compiler, which says Done on its console, or else why it failed.
const (
	ModuleFD = 0
	CodeFD   = 3
)

// Done ends what would otherwise pass for whole when it is cut short.
const Done = "done\n"

// The interpreters that have a meaning of their own.
const (
	JavaScript = "javascript"
	Python     = "python"
)

// Config is what a worker or a compiler is started with.
type Config struct {
	// Memory is shared by all of a worker's programs. Disk caps every file that is written.
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`

	ReadOnlyRoot bool                   `json:"readOnlyRoot,omitempty"`
	Sudo         bool                   `json:"sudo,omitempty"`
	Restore      bool                   `json:"restore,omitempty"`
	MaxModule    int64                  `json:"maxModule,omitempty"`
	Interpreters map[string]Interpreter `json:"interpreters,omitempty"`
}

// Interpreter is a module that the operator has named.
type Interpreter struct {
	// LibraryAt is where its library appears, if it has one.
	LibraryAt string            `json:"libraryAt,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	// Cell, if set, is the arguments that go before the code of a cell.
	Cell []string `json:"cell,omitempty"`
}

// Request is one line of JSON. The worker sends the next only when it has its Reply.
type Request struct {
	// Compile is the size of a module that follows the line. The reply's file is its
	// compiled code. A digest would not do: only one who has a module may have its code.
	Compile int64 `json:"compile,omitempty"`
	// Afresh says that the code in the cache did not load.
	Afresh bool `json:"afresh,omitempty"`
	// Module and Library name an interpreter. The reply's file is its module, or a tar file.
	Module  string `json:"module,omitempty"`
	Library string `json:"library,omitempty"`
}

// MaxReply bounds a Reply, which is sent in one write.
const MaxReply = 8192

// Reply is JSON, and comes with a read-only file unless it has an Error.
type Reply struct {
	Error string `json:"error,omitempty"`
}
