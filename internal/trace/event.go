// Package trace is what a guest's kernel tells the host of system calls.
//
// A snapshot holds the kernel that made it, so every released version of these
// messages must stay readable. The package is linked into that kernel, and any
// change to it makes a new runtime.
package trace

import (
	"encoding/binary"
	"errors"
	"strings"
)

// Hello is a kernel's first message, which names the version of the rest.
const Hello = "caisson trace 1"

// Kind is what a call did.
type Kind uint8

// The kinds. Watched is a rare and dangerous call, and Syscall any other.
const (
	Exec Kind = iota
	Open
	Change
	Connect
	Mount
	Watched
	Syscall
	// Kinds is how many there are.
	Kinds
)

func (k Kind) String() string {
	return [Kinds]string{"exec", "open", "change", "connect", "mount", "watched", "syscall"}[k]
}

// AgentPID is the guest agent's.
const AgentPID = 1

const (
	// MaxText bounds each path, and all arguments together.
	MaxText = 4096
	maxName = 64
	maxArgs = 256

	headerSize = 20
	// texts is how many come before the arguments.
	texts = 5
	// MaxMessage is the size of the largest.
	MaxMessage = headerSize + 3*MaxText + 3*maxName + texts + maxArgs
)

// Event is one system call.
type Event struct {
	Kind Kind
	// Cut is set if a path or the arguments were too long.
	Cut bool
	// Errno is zero for a call that succeeded.
	Errno            uint16
	PID, Parent, UID uint32
	// Dropped counts all the events that this kernel has failed to send. It wraps around.
	Dropped uint32

	Process string
	// Call is the call's name, or for a Change what it does.
	Call string
	// Type is that of a file system.
	Type string
	// Path is the file, the program, the mount point or the address.
	Path string
	// From is a second path: a source, a link's target, or a program's directory.
	From string
	Args []string
}

// Append adds the event's message to a buffer, and cuts what is too long for one.
func (e Event) Append(message []byte) []byte {
	start := len(message)
	message = append(message, byte(e.Kind), 0)
	message = binary.LittleEndian.AppendUint16(message, e.Errno)
	for _, number := range [...]uint32{e.PID, e.Parent, e.UID, e.Dropped} {
		message = binary.LittleEndian.AppendUint32(message, number)
	}
	add := func(text string, room int) {
		if len(text) > room {
			text, e.Cut = text[:room], true
		}
		message = append(append(message, strings.ReplaceAll(text, "\x00", "@")...), 0)
	}
	add(e.Process, maxName)
	add(e.Call, maxName)
	add(e.Type, maxName)
	add(e.Path, MaxText)
	add(e.From, MaxText)
	room := MaxText
	for i, arg := range e.Args {
		if i == maxArgs {
			e.Cut = true
			break
		}
		if len(arg) > room {
			// Between words, since the host could not mask half a secret.
			add(arg, max(0, strings.LastIndexAny(arg[:room], " \t\n")))
			break
		}
		add(arg, room)
		room -= len(arg)
	}
	if e.Cut {
		message[start+1] = 1
	}
	return message
}

// ErrMalformed is for a message that no sound kernel sends.
var ErrMalformed = errors.New("the trace message is malformed")

// Parse reads a message, which may come from a kernel that has been subverted. Its texts are valid UTF-8.
func Parse(message []byte) (Event, error) {
	if len(message) <= headerSize || len(message) > MaxMessage || Kind(message[0]) >= Kinds || message[1] > 1 || message[len(message)-1] != 0 {
		return Event{}, ErrMalformed
	}
	fields := strings.SplitN(string(message[headerSize:len(message)-1]), "\x00", texts+maxArgs+1)
	if len(fields) < texts || len(fields) > texts+maxArgs || !isName(fields[1]) {
		return Event{}, ErrMalformed
	}
	room := MaxText
	for i, field := range fields {
		most := MaxText
		if i < 3 {
			most = maxName
		} else if i >= texts {
			most, room = room, room-len(field)
		}
		if len(field) > most {
			return Event{}, ErrMalformed
		}
		fields[i] = strings.ToValidUTF8(field, "?")
	}
	number := func(at int) uint32 { return binary.LittleEndian.Uint32(message[at:]) }
	return Event{
		Kind: Kind(message[0]), Cut: message[1] == 1, Errno: binary.LittleEndian.Uint16(message[2:]),
		PID: number(4), Parent: number(8), UID: number(12), Dropped: number(16),
		Process: fields[0], Call: fields[1], Type: fields[2], Path: fields[3], From: fields[4], Args: fields[texts:],
	}, nil
}

func isName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' })
}
