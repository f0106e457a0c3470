// Package guard finds stored secrets, other credentials, personal data and injected
// instructions in text and in streams, and masks them. It does no I/O.
package guard

import "sync"

// Kind is a class of findings, which a profile gives one action.
type Kind string

const (
	Secret     Kind = "secret" // a stored one
	Credential Kind = "credential"
	Personal   Kind = "personal"
	Injection  Kind = "injection"
)

// Kinds lists every kind.
var Kinds = []Kind{Secret, Credential, Personal, Injection}

// Action is what becomes of a finding.
type Action string

const (
	Off    Action = "off"
	Record Action = "record"
	Mask   Action = "mask"
	// Block masks too. To withhold the rest is the caller's job.
	Block Action = "block"
)

// Hides reports whether the action keeps the text found from the reader.
func (a Action) Hides() bool { return a == Mask || a == Block }

// Actions gives each kind its action. A kind that is left out is off.
type Actions map[Kind]Action

// Known is a stored secret.
type Known struct{ Name, Value string }

// Finding says what was found where. It never holds the text found.
type Finding struct {
	Kind Kind `json:"kind"`
	// Rule is the detector's name, or a stored secret's.
	Rule string `json:"rule"`
	// Start and End count bytes of the input, from the start of the text or stream.
	Start  int64  `json:"start"`
	End    int64  `json:"end"`
	Action Action `json:"action"`
}

// Guard is immutable, and safe for concurrent use.
type Guard struct {
	action Action
	forms  func() []Known
}

// New is cheap: tables are built when the first text needs them.
func New(actions Actions, known []Known) *Guard {
	g := &Guard{action: actions[Secret]}
	if g.action == Off || g.action == "" {
		known = nil
	}
	g.forms = sync.OnceValue(func() []Known { return formsOf(known) })
	return g
}

// Text guards a whole text. If nothing is masked, out is text itself.
func (g *Guard) Text(text []byte) (out []byte, findings []Finding) {
	return g.Stream().feed(text, true)
}
