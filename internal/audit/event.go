package audit

import (
	"encoding/json"
	"fmt"
	"time"
)

const formatVersion = 1

// Details are what is particular to an action.
type Details map[string]any

// Source is whose word an event is.
type Source string

// The sources.
const (
	// Host is what Caisson did or saw outside the guest. An event with no source is the host's.
	Host Source = "host"
	// Guest is what the guest agent reported, which root in the sandbox can replace.
	Guest Source = "guest"
	// Kernel is what gVisor's kernel traced, out of the guest's reach.
	Kernel Source = "kernel"
)

// Event is one record.
type Event struct {
	Action    string `json:"action"`
	Source    Source `json:"source"`
	Team      string `json:"team,omitempty"`
	Principal string `json:"principal,omitempty"`
	// Key is the ID of the principal's API key.
	Key     string `json:"key,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
	// Policy and Image are digests.
	Policy string `json:"policy,omitempty"`
	Image  string `json:"image,omitempty"`
	// Worker is the one of a cluster whose word it is. The front that takes it in says so.
	Worker  string  `json:"worker,omitempty"`
	Details Details `json:"details,omitempty"`
}

// timed is an event as a line has it.
type timed struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Event
}

func (e Event) encode(at time.Time) ([]byte, error) {
	if e.Source == "" {
		e.Source = Host
	}
	return json.Marshal(timed{formatVersion, at.UTC(), e})
}

func (e Event) line() ([]byte, error) {
	line, err := e.encode(time.Now())
	return append(line, '\n'), err
}

func endsSandbox(action string) bool { return action == "sandbox.end" || action == "sandbox.failed" }

// outline is what a line is indexed by.
type outline struct {
	Time    time.Time `json:"time"`
	Action  string    `json:"action"`
	Sandbox string    `json:"sandbox"`
}

func outlineOf(line []byte) (event outline, ok bool) {
	ok = json.Unmarshal(line, &event) == nil && !event.Time.IsZero()
	return event, ok
}

// Stored is an event as it is read back. One from before the log had a tree has no source.
type Stored struct {
	Time      time.Time       `json:"time"`
	Action    string          `json:"action"`
	Source    Source          `json:"source"`
	Team      string          `json:"team"`
	Principal string          `json:"principal"`
	Key       string          `json:"key"`
	Sandbox   string          `json:"sandbox"`
	Policy    string          `json:"policy"`
	Image     string          `json:"image"`
	Worker    string          `json:"worker,omitempty"`
	Details   json.RawMessage `json:"details"`

	// Index is its place in the tree, and Line the leaf: its line without the newline.
	Index int64  `json:"-"`
	Line  []byte `json:"-"`
	// Flaw is set in place of all but the index, for a line that is no event.
	Flaw Flaw `json:"-"`
}

// Flaw is why a leaf cannot be read as an event.
type Flaw string

// The flaws.
const (
	// Torn is what a crash or a full disk left of a line. Its action never started.
	Torn Flaw = "torn"
	// Damaged is a line that is no longer as it was signed.
	Damaged Flaw = "damaged"
)

func parseLine(index int64, line []byte) Stored {
	event := Stored{Index: index, Line: line}
	if json.Unmarshal(line, &event) != nil || event.Action == "" {
		return Stored{Index: index, Flaw: Torn}
	}
	return event
}

// Envelope returns the JSON in which it leaves the log: its index, and its leaf byte for byte.
func (s Stored) Envelope() []byte {
	if s.Flaw != "" {
		return fmt.Appendf(nil, `{"index":%d,"flaw":%q}`, s.Index, s.Flaw)
	}
	return fmt.Appendf(nil, `{"index":%d,"event":%s}`, s.Index, s.Line)
}
