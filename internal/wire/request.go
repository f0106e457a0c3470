package wire

import (
	"net/netip"
	"time"
)

// Places in every guest.
const (
	// AgentDir holds the agent and the interpreter kernels, read-only.
	AgentDir = "/opt/caisson"
	// PythonRunner runs a Python script as python3 would, and saves its charts.
	PythonRunner = AgentDir + "/kernels/python/main.py"
	// DefaultUser runs the commands that name no user.
	DefaultUser = "user"
	// Home is DefaultUser's home, and the one writable folder of a read-only root.
	Home = "/home/user"
)

// DeterministicVariable, if it is "true" in a Setup, has a Wasm worker fix its clocks and randomness.
const DeterministicVariable = "CAISSON_DETERMINISTIC"

// Request opens a call. Exactly one field is set; an agent that knows none of
// those given answers CodeUnsupported.
type Request struct {
	// Warm starts kernels, and exercises what a first call will touch.
	Warm *Warm `json:"warm,omitempty"`
	// Setup gives a restored guest its identity.
	Setup *Setup `json:"setup,omitempty"`
	// FreeMemory kills the largest process, and replies with a Victim.
	FreeMemory *struct{} `json:"freeMemory,omitempty"`
	// AwaitOOM replies once a microVM's kernel, or a pod's agent, has killed a process for want of memory.
	AwaitOOM *struct{} `json:"awaitOom,omitempty"`

	// Activity replies with an Activity.
	Activity *struct{} `json:"activity,omitempty"`
	// Connections replies with a []Connection, of those that wait for data from outside.
	Connections *struct{} `json:"connections,omitempty"`
	// Resources replies with a Resources.
	Resources *struct{} `json:"resources,omitempty"`
	// Dial connects to a port of the guest, and then carries Data both ways.
	Dial *Port `json:"dial,omitempty"`

	// Start sends Started, then output, and replies with an Exit. Closing the
	// stream leaves the process running.
	Start *Command `json:"start,omitempty"`
	// Attach is as Start for a process that is running, from now on.
	Attach *Selector `json:"attach,omitempty"`
	// Input writes to a process's stdin or terminal.
	Input *Input `json:"input,omitempty"`
	// Signal signals a process and its group. SIGKILL reaches all descendants.
	Signal *Signal `json:"signal,omitempty"`
	// Processes replies with a []Process.
	Processes *struct{} `json:"processes,omitempty"`

	// ReadFile sends an Entry, then Data.
	ReadFile *Path `json:"readFile,omitempty"`
	// ReadRange is as ReadFile, but of a file that is Sized it sends only that part.
	ReadRange *ReadRange `json:"readRange,omitempty"`
	// WriteFile receives Data up to an empty one, and replies with an Entry.
	WriteFile *WriteFile `json:"writeFile,omitempty"`
	// ListDir sends an Entry for each file.
	ListDir *ListDir `json:"listDir,omitempty"`
	// Stat, MakeDir and Move reply with an Entry.
	Stat    *Path `json:"stat,omitempty"`
	MakeDir *Path `json:"makeDir,omitempty"`
	Move    *Move `json:"move,omitempty"`
	Remove  *Path `json:"remove,omitempty"`

	// WatchDir sends Started, then a Change for each, until the stream is closed.
	WatchDir *Watch `json:"watchDir,omitempty"`
	// CreateWatcher replies with an ID, under which the changes are kept.
	CreateWatcher *Watch `json:"createWatcher,omitempty"`
	// PollWatcher sends each Change since the last poll.
	PollWatcher   *string `json:"pollWatcher,omitempty"`
	RemoveWatcher *string `json:"removeWatcher,omitempty"`

	// Execute sends Started, output, results and at most one Raised, and replies
	// with a CellEnd. Closing the stream interrupts the cell.
	Execute *Cell `json:"execute,omitempty"`
	// CreateContext replies with the Context, ID included.
	CreateContext *Context `json:"createContext,omitempty"`
	// Contexts replies with a []Context.
	Contexts       *struct{} `json:"contexts,omitempty"`
	RestartContext *string   `json:"restartContext,omitempty"`
	RemoveContext  *string   `json:"removeContext,omitempty"`
}

// Warm is sent before a snapshot, and again while a clone waits in a pool.
type Warm struct {
	Env       map[string]string `json:"env,omitempty"`
	Languages []string          `json:"languages,omitempty"`
	// User and Dir are those of calls that name none. User may be any form of
	// an image's USER. Empty is DefaultUser, and the home.
	User string `json:"user,omitempty"`
	Dir  string `json:"dir,omitempty"`
}

// MaxConnections is the most that a guest lists.
const MaxConnections = 8192

// Connection is one of a guest's over TCP and IPv4.
type Connection struct {
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
}

// Activity says whether a guest could be stopped without anything missing it.
type Activity struct {
	// Busy names something that is at work, or is empty.
	Busy string `json:"busy,omitempty"`
}

// Setup is sent when a guest is handed out, and after each later restore. One
// with Env is a new identity, for which the kernels reseed.
type Setup struct {
	Env map[string]string `json:"env,omitempty"`
	// MaxProcesses is zero while the guest is in a pool, and Env is then ignored.
	MaxProcesses int `json:"maxProcesses"`
	// Trust is PEM certificates for every TLS client to accept.
	Trust string `json:"trust,omitempty"`
	// Files are settings, by path. They are written even to a read-only root.
	Files map[string]string `json:"files,omitempty"`
}

// Victim is the process that FreeMemory killed; zero if there was none.
type Victim struct {
	PID   int   `json:"pid"`
	Bytes int64 `json:"bytes"`
}

// Command describes a process to start.
type Command struct {
	Argv    []string          `json:"argv"`
	Env     map[string]string `json:"env,omitempty"`
	Dir     string            `json:"dir,omitempty"`
	User    string            `json:"user,omitempty"`
	Tag     string            `json:"tag,omitempty"`
	Stdin   bool              `json:"stdin,omitempty"`
	Timeout time.Duration     `json:"timeout,omitempty"`
	// Terminal, if set, is the size of the one that the command gets for its input and output.
	Terminal *TerminalSize `json:"terminal,omitempty"`
}

// LoginShell is the Argv of Bash, in an image that has it.
var LoginShell = []string{"/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"}

// TerminalSize is in characters.
type TerminalSize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Process is a running command.
type Process struct {
	PID     int     `json:"pid"`
	Command Command `json:"command"`
}

// Selector names a running command by PID, or else by tag.
type Selector struct {
	PID int    `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
}

// Input is data for a command's stdin, or its end; or keys or a new size for its terminal.
type Input struct {
	Selector
	Data  []byte `json:"data,omitempty"`
	Close bool   `json:"close,omitempty"`
	// Terminal must be set if the command has one, and only then.
	Terminal bool          `json:"terminal,omitempty"`
	Size     *TerminalSize `json:"size,omitempty"`
}

// Signal is a Linux signal for a command.
type Signal struct {
	Selector
	Number int `json:"number"`
}

// Started opens the output of a command or a cell.
type Started struct {
	PID            int  `json:"pid,omitempty"`
	ExecutionCount int  `json:"executionCount,omitempty"`
	Terminal       bool `json:"terminal,omitempty"`
}

// Limit names a limit that ended something.
type Limit string

// The limits.
const (
	LimitTime      Limit = "time"
	LimitMemory    Limit = "memory"
	LimitProcesses Limit = "processes"
	LimitDisk      Limit = "disk"
	LimitOutput    Limit = "output"
)

// Exit is how a command ended: by Signal if that is not zero, else with Code.
type Exit struct {
	Code   int   `json:"code"`
	Signal int   `json:"signal,omitempty"`
	Limit  Limit `json:"limit,omitempty"`
}

// Path names a file. One that is relative, or starts with ~, is below the
// user's home. An empty one is the default directory.
type Path struct {
	Path string `json:"path"`
	User string `json:"user,omitempty"`
}

// ReadRange names a part of a file.
type ReadRange struct {
	Path
	Range
}

// Range is some bytes of a file. A negative Offset counts from the end, and a
// zero Length reaches it.
type Range struct {
	Offset int64 `json:"offset,omitempty"`
	Length int64 `json:"length,omitempty"`
}

// Within returns the part of the range that a file of that size has.
func (r Range) Within(size int64) (start, length int64) {
	if start = min(r.Offset, size); r.Offset < 0 {
		start = max(size+r.Offset, 0)
	}
	if length = size - start; r.Length > 0 {
		length = min(length, r.Length)
	}
	return start, length
}

// A file's metadata is its extended attributes that start with MetadataPrefix.
// Their names and values together take at most MaxMetadata bytes.
const (
	MetadataPrefix = "user.e2b."
	MaxMetadata    = 4096
)

// WriteFile creates or replaces a file, and creates its parents.
type WriteFile struct {
	Path
	// ReadOnly makes a new file that belongs to root and that none may write.
	ReadOnly   bool `json:"readOnly,omitempty"`
	Executable bool `json:"executable,omitempty"`
	// Metadata replaces all that the file had.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// ListDir lists a folder to a depth of at least one.
type ListDir struct {
	Path
	Depth int `json:"depth"`
}

// Move renames a file, and creates the new name's parents.
type Move struct {
	Path
	To string `json:"to"`
}

// Entry describes a file. For a link, Dir and Mode describe its target.
type Entry struct {
	Path        string    `json:"path"`
	Dir         bool      `json:"dir,omitempty"`
	Size        int64     `json:"size"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modified"`
	LinkTarget  string    `json:"linkTarget,omitempty"`
	// Dangling is set for a link whose target cannot be described.
	Dangling bool              `json:"dangling,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Sized promises a read that Size is what it will find. The files of /proc do not know theirs.
	Sized bool `json:"sized,omitempty"`
}

// Context is an interpreter with its own variables.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"dir"`
}

// Cell is code for the context of that ID, or else the language's default one.
type Cell struct {
	Code     string            `json:"code"`
	Context  string            `json:"context,omitempty"`
	Language string            `json:"language,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
}

// Raised is the error that a cell ended with.
type Raised struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CellEnd closes a cell.
type CellEnd struct {
	// Died is set if the kernel ended, and its variables with it.
	Died *Exit `json:"died,omitempty"`
	// Limit is the limit that a failed cell ran into.
	Limit Limit `json:"limit,omitempty"`
}

// Resources is what a guest says that it uses.
type Resources struct {
	DiskUsed int64 `json:"diskUsed"`
	// These are for a host that has no cgroups to measure with.
	MemoryUsed int64         `json:"memoryUsed"`
	CPUTime    time.Duration `json:"cpuTime"`
}
