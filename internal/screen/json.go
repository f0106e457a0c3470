package screen

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/guard"
)

// ErrNotJSON is for a value that cannot be read, and so cannot be passed.
var ErrNotJSON = errors.New("it is not JSON")

// mediaStarts are those of a PNG, a JPEG and a PDF in base64. A chance match inside would break the picture.
var mediaStarts = [][]byte{[]byte(`"iVBORw0KGgo`), []byte(`"/9j/`), []byte(`"JVBERi0`)}

func isMedia(raw []byte) bool {
	return slices.ContainsFunc(mediaStarts, func(start []byte) bool { return bytes.HasPrefix(raw, start) }) &&
		!bytes.ContainsAny(raw, " _-.:,")
}

// scalar is a string, key or number, with its place in the JSON.
type scalar struct {
	start, end int
	// text is what it stands for. It is only valid during the visit.
	text   []byte
	quoted bool
}

// eachScalar visits them in order.
func eachScalar(value []byte, visit func(scalar)) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var text []byte
	for {
		kind := decoder.PeekKind()
		if kind != '"' && kind != '0' {
			if _, err := decoder.ReadToken(); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return ErrNotJSON
			}
			continue
		}
		raw, err := decoder.ReadValue()
		if err != nil {
			return ErrNotJSON
		}
		if text = append(text[:0], raw...); kind == '"' {
			if isMedia(raw) {
				text = text[:0]
			} else {
				text, _ = jsontext.AppendUnquote(text[:0], raw) // it replaces what is not UTF-8
			}
		}
		end := int(decoder.InputOffset())
		visit(scalar{end - len(raw), end, text, kind == '"'})
	}
}

// JSON screens what a value says, and keeps it JSON. The guard reads it with its
// escapes undone and its punctuation kept, since a key often tells what a value is.
// Its error is ErrNotJSON or a *Blocked.
func (s *Screen) JSON(value []byte) ([]byte, error) {
	view, copied := make([]byte, 0, min(len(value), window)), 0
	err := eachScalar(value, func(at scalar) {
		from, to := at.inner()
		view, copied = append(append(view, value[copied:from]...), at.text...), to
	})
	if err != nil {
		return nil, err
	}
	_, findings, err := s.Text(append(view, value[copied:]...))
	findings = slices.DeleteFunc(findings, func(f guard.Finding) bool { return !f.Action.Hides() })
	if err != nil {
		return nil, err
	}
	if len(findings) == 0 {
		return value, nil
	}
	slices.SortFunc(findings, func(a, b guard.Finding) int { return cmp.Compare(a.Start, b.Start) })
	return maskScalars(value, findings), nil
}

// inner leaves out the quotes.
func (at scalar) inner() (from, to int) {
	if at.quoted {
		return at.start + 1, at.end - 1
	}
	return at.start, at.end
}

// maskScalars takes findings in the order of their places in the view. A masked number becomes a string.
func maskScalars(value []byte, findings []guard.Finding) (out []byte) {
	// shift is how far a place in the view is ahead of the same one in the JSON.
	shift, copied := 0, 0
	_ = eachScalar(value, func(at scalar) { // it has been read once
		from, to := at.inner()
		start := int64(from + shift)
		end := start + int64(len(at.text))
		shift += len(at.text) - (to - from)
		var masked []byte
		kept := start
		for len(findings) > 0 && findings[0].Start < end {
			f := findings[0]
			if f.End > kept && kept < end {
				masked = append(append(masked, at.text[kept-start:max(f.Start, kept)-start]...), f.Mask()...)
				kept = min(f.End, end)
			}
			if f.End > end {
				break // it goes on in the next
			}
			findings = findings[1:]
		}
		if masked != nil {
			out, _ = jsontext.AppendQuote(append(out, value[copied:at.start]...), append(masked, at.text[kept-start:]...))
			copied = at.end
		}
	})
	return append(out, value[copied:]...)
}
