package screen

import (
	"bytes"
	"errors"
	"io"

	"github.com/caisson-sandbox/caisson/internal/guard"
)

// sniffed is how far a NUL makes something binary, as for git.
const sniffed = 8000

// Filter screens the bytes of a file or of a request's body.
type Filter struct {
	screen *Screen
	// stream is nil until the first bytes, and stays so for those that are passed unread.
	stream *guard.Stream
	begun  bool
}

// Filter returns one. Where findings would only be recorded, it passes binary content unread.
func (s *Screen) Filter() *Filter { return &Filter{screen: s} }

// Write returns what may be passed on, which may be chunk itself. Its error is a *Blocked.
func (f *Filter) Write(chunk []byte) ([]byte, error) {
	if !f.begun && len(chunk) > 0 {
		if f.begun = true; f.screen.Hides || bytes.IndexByte(chunk[:min(len(chunk), sniffed)], 0) < 0 {
			f.stream = f.screen.Guard.Stream()
		}
	}
	if f.stream == nil {
		return chunk, nil
	}
	return f.checked(f.stream.Write(chunk))
}

// Close returns the rest.
func (f *Filter) Close() ([]byte, error) {
	if f.stream == nil {
		return nil, nil
	}
	return f.checked(f.stream.Close())
}

func (f *Filter) checked(out []byte, findings []guard.Finding) ([]byte, error) {
	if err := f.screen.take(findings); err != nil {
		return nil, err
	}
	return out, nil
}

// Reader screens a stream, and holds back no more than a prompt would be. Its error may be a *Blocked.
func (s *Screen) Reader(from io.Reader) io.Reader { return &reader{filter: s.Filter(), from: from} }

type reader struct {
	filter *Filter
	from   io.Reader
	ready  bytes.Buffer
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && r.err == nil && len(p) > 0 {
		n, readErr := r.from.Read(p)
		r.keep(r.filter.Write(p[:n]))
		switch stream := r.filter.stream; {
		case errors.Is(readErr, io.EOF):
			r.keep(r.filter.Close())
		case stream != nil && stream.Holding():
			r.keep(r.filter.checked(stream.Idle(), nil)) // the sender may wait for an answer to this much
		}
		if r.err == nil {
			r.err = readErr
		}
	}
	if r.ready.Len() == 0 {
		return 0, r.err
	}
	return r.ready.Read(p)
}

func (r *reader) keep(out []byte, err error) {
	if r.ready.Write(out); err != nil {
		r.ready.Reset()
		r.err = err
	}
}

// BlockInsteadOfMasking is for content whose length cannot change.
func (s *Screen) BlockInsteadOfMasking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cannotMask = true
}
