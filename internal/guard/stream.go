package guard

import (
	"slices"
	"unicode/utf8"
)

// lookBehind is how far back from its place a scanner may read.
const lookBehind = 128

// spareBuffer is how much unused buffer a stream keeps after a large chunk.
const spareBuffer = 64 << 10

// window is the part of a stream that is in memory.
type window struct {
	text []byte
	// base is the offset of text in the stream.
	base int64
	// last says that nothing follows.
	last bool
}

func (w *window) end() int64 { return w.base + int64(len(w.text)) }

// behind returns what a scanner may see before text[i].
func (w *window) behind(i int) []byte { return w.text[max(0, i-lookBehind):i] }

type scanner interface {
	// scan goes on as far as it can, and appends what it finds. No later finding starts before settled.
	scan(w window, findings []Finding) (_ []Finding, settled int64)
	// harmless returns the offset up to which the text may be shown, however it goes on.
	harmless(w window) int64
	// place is where the next scan starts.
	place() int64
}

// Stream guards text that comes in chunks. It is for one goroutine at a time.
// Unless Idle is called, it gives the same bytes and findings as Guard.Text.
type Stream struct {
	window
	hiding, recording []scanner
	// waiting are findings to be masked once all before them is settled.
	waiting []Finding
	// passed is the offset up to which the text has been given out or masked.
	passed int64
}

// Stream starts a stream.
func (g *Guard) Stream() *Stream {
	s := &Stream{}
	if action := g.actions[Secret]; g.secrets != nil && action.Hides() {
		s.hiding = append(s.hiding, &secretScanner{table: g.secrets, action: action})
	} else if g.secrets != nil {
		s.recording = append(s.recording, &secretScanner{table: g.secrets, action: action})
	}
	if g.hidden != 0 {
		s.hiding = append(s.hiding, &patternScanner{actions: g.actions, wanted: g.hidden})
	}
	if g.recorded != 0 {
		s.recording = append(s.recording, &patternScanner{actions: g.actions, wanted: g.recorded})
	}
	return s
}

// Write returns what may be passed on now, which can be part of chunk itself.
// It holds back only what could be the start of something to be masked or blocked.
func (s *Stream) Write(chunk []byte) (out []byte, findings []Finding) {
	s.text = append(s.text, chunk...)
	out, findings = s.advance(chunk)
	s.forget()
	return out, findings
}

// Holding reports whether some bytes have been written and not passed on.
func (s *Stream) Holding() bool { return s.passed < s.end() }

// Idle is called after a short silence. It releases the held bytes that give nothing
// away, such as the first few of what may be a secret. The rest is still masked.
func (s *Stream) Idle() []byte {
	if !s.Holding() {
		return nil
	}
	until := s.end()
	for _, scanner := range s.hiding {
		until = min(until, scanner.harmless(s.window))
	}
	if len(s.waiting) > 0 {
		until = min(until, s.waiting[0].Start)
	}
	return s.pass(nil, s.wholeCharacters(until))
}

// Close returns the rest. Nothing may be written after it.
func (s *Stream) Close() (out []byte, findings []Finding) {
	s.last = true
	return s.advance(nil)
}

// advance scans the window, which ends with chunk.
func (s *Stream) advance(chunk []byte) (out []byte, findings []Finding) {
	for _, scanner := range s.recording {
		findings, _ = scanner.scan(s.window, findings)
	}
	settled := s.end()
	for _, scanner := range s.hiding {
		var own int64
		s.waiting, own = scanner.scan(s.window, s.waiting)
		settled = min(settled, own)
	}
	slices.SortStableFunc(s.waiting, byStart)
	ready := 0
	for ; ready < len(s.waiting) && s.waiting[ready].Start < settled; ready++ {
		if f := s.waiting[ready]; f.End > s.passed {
			if out == nil {
				out = make([]byte, 0, len(chunk)+64)
			}
			out = appendMask(s.pass(out, f.Start), f)
			s.passed = f.End
		}
	}
	findings = append(findings, s.waiting[:ready]...)
	slices.SortStableFunc(findings, byStart)
	if ready > 0 {
		s.waiting = append([]Finding(nil), s.waiting[ready:]...)
	}

	settled = s.wholeCharacters(settled)
	if start := s.end() - int64(len(chunk)); out == nil && s.passed == start && settled >= start {
		s.passed = settled
		return chunk[:settled-start], findings
	}
	return s.pass(out, settled), findings
}

// pass appends the text that has not been given out, up to an offset.
func (s *Stream) pass(out []byte, until int64) []byte {
	if until > s.passed {
		out = append(out, s.text[s.passed-s.base:until-s.base]...)
		s.passed = until
	}
	return out
}

// wholeCharacters moves an offset back to the start of the character that it is in.
func (s *Stream) wholeCharacters(offset int64) int64 {
	for at := offset; at > offset-utf8.UTFMax && at >= s.passed && at < s.end(); at-- {
		if utf8.RuneStart(s.text[at-s.base]) {
			return at
		}
	}
	return offset
}

// forget drops the text that nobody will read again. It moves no more bytes than it drops.
func (s *Stream) forget() {
	needed := s.passed
	for _, scanners := range [][]scanner{s.hiding, s.recording} {
		for _, scanner := range scanners {
			needed = min(needed, scanner.place()-lookBehind)
		}
	}
	drop := needed - s.base
	if drop < s.end()-needed {
		return
	}
	kept := s.text[drop:]
	if cap(s.text) > 2*len(kept)+spareBuffer {
		s.text = nil
	}
	s.text, s.base = append(s.text[:0], kept...), needed
}
