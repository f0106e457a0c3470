// Package guard finds stored secrets, other credentials, personal data and injected
// instructions in text and in streams, and masks them. It does no I/O.
//
// A Stream runs up to three scanners: one for stored secrets, one for the other kinds
// that are hidden, and one for those that are only recorded. Each stops at the first
// place that it cannot judge yet, and goes on from there, so that the cutting of a
// text into chunks changes nothing.
package guard

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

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
	actions Actions
	// secrets is nil if there are none to look for.
	secrets func() *secretTable
	// hidden and recorded are the anchors of the other kinds, by their action.
	hidden, recorded anchors
}

// New is cheap: tables are built when the first text needs them.
func New(actions Actions, known []Known) *Guard {
	g := &Guard{actions: maps.Clone(actions)}
	for _, kind := range Kinds {
		switch action := actions[kind]; {
		case action == Off || action == "":
		case kind == Secret && len(known) > 0:
			known := slices.Clone(known)
			g.secrets = sync.OnceValue(func() *secretTable { return newSecretTable(known) })
		case action.Hides():
			g.hidden |= anchorsOf(kind)
		default:
			g.recorded |= anchorsOf(kind)
		}
	}
	return g
}

// Text guards a whole text. If nothing is masked, out is text itself.
// The findings are in the order of their starts.
func (g *Guard) Text(text []byte) (out []byte, findings []Finding) {
	s := g.Stream()
	s.text, s.last = text, true
	return s.advance(text)
}

// byStart puts a stored secret before whatever else starts with it, so that the mask names it.
func byStart(a, b Finding) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), slices.Index(Kinds, a.Kind)-slices.Index(Kinds, b.Kind), cmp.Compare(b.End, a.End))
}

// Mask returns the text that stands for the finding. It needs no escape in JSON or HTML, or on a terminal.
func (f Finding) Mask() string { return string(appendMask(nil, f)) }

func appendMask(out []byte, f Finding) []byte {
	out = append(append(append(out, "[masked: "...), f.Kind...), ' ')
	for _, b := range []byte(f.Rule) {
		if !dotted.has(b) {
			b = '_'
		}
		out = append(out, b)
	}
	return append(out, ']')
}
