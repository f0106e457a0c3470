package guard

import (
	"bytes"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

func formsOf(known []Known) (forms []Known) {
	for _, k := range known {
		for _, form := range secret.Forms(k.Value) {
			forms = append(forms, Known{k.Name, form})
		}
	}
	return forms
}

// Stream guards text that comes in chunks. It is for one goroutine at a time.
type Stream struct {
	guard  *Guard
	held   []byte
	offset int64
}

// Stream starts a stream.
func (g *Guard) Stream() *Stream { return &Stream{guard: g} }

// Write returns what may be passed on now, which can be chunk itself.
func (s *Stream) Write(chunk []byte) (out []byte, findings []Finding) { return s.feed(chunk, false) }

// Holding reports whether some bytes have been written and not passed on.
func (s *Stream) Holding() bool { return len(s.held) > 0 }

// Idle is called after a short silence, and releases what is harmless.
func (s *Stream) Idle() (out []byte, findings []Finding) { return nil, nil }

// Close returns the rest.
func (s *Stream) Close() (out []byte, findings []Finding) { return s.feed(nil, true) }

func (s *Stream) feed(text []byte, last bool) (out []byte, findings []Finding) {
	if len(s.held) > 0 {
		text = append(s.held, text...)
	}
	forms, hides, passed, at := s.guard.forms(), s.guard.action.Hides(), 0, 0
scan:
	for ; at < len(text); at++ {
		for _, form := range forms {
			if rest := text[at:]; rest[0] != form.Value[0] {
				continue
			} else if bytes.HasPrefix(rest, []byte(form.Value)) {
				start := s.offset + int64(at)
				findings = append(findings, Finding{Secret, form.Name, start, start + int64(len(form.Value)), s.guard.action})
				if hides {
					out = append(append(out, text[passed:at]...), "[masked: secret "+form.Name+"]"...)
					passed = at + len(form.Value)
				}
				at += len(form.Value) - 1
				break
			} else if hides && !last && bytes.HasPrefix([]byte(form.Value), rest) {
				break scan
			}
		}
	}
	s.held, s.offset = bytes.Clone(text[at:]), s.offset+int64(at)
	if passed == 0 {
		return text[:at], findings
	}
	return append(out, text[passed:at]...), findings
}
