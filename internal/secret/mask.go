package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strings"
)

// minMasked is the length below which a form would match by chance.
const minMasked = 4

// Masker overwrites secrets with asterisks, which keeps every length as it was.
// It knows their plain, URL, JSON, HTML, hex and base64 forms. The zero value masks nothing.
type Masker struct{ forms [][]byte }

// With returns a Masker that also knows these values.
func (m Masker) With(values ...string) Masker {
	forms := slices.Clip(m.forms)
	for _, value := range values {
		for _, form := range Forms(value) {
			known := slices.ContainsFunc(forms, func(other []byte) bool { return string(other) == form })
			if len(form) >= minMasked && !known {
				forms = append(forms, []byte(form))
			}
		}
	}
	return Masker{forms}
}

// IsZero reports whether there is nothing to mask.
func (m Masker) IsZero() bool { return len(m.forms) == 0 }

// A table from pandas escapes only the first three, and Python's html.escape all five.
var (
	textInHTML   = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	quotesInHTML = strings.NewReplacer(`"`, "&quot;", "'", "&#x27;")
)

// Forms returns the ways in which a value may be written. Some may be equal.
func Forms(value string) []string {
	if len(value) < minMasked {
		return nil
	}
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	plainJSON := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(inJSON)
	// Python's quote writes a space as %20, and by default leaves slashes alone.
	inURL, inHex := strings.ReplaceAll(url.QueryEscape(value), "+", "%20"), hex.EncodeToString([]byte(value))
	inHTML := textInHTML.Replace(value)
	forms := []string{
		value, url.QueryEscape(value), url.PathEscape(value), inURL, strings.ReplaceAll(inURL, "%2F", "/"), inHex, strings.ToUpper(inHex),
		inJSON, plainJSON, strings.ReplaceAll(plainJSON, "/", `\/`), inHTML, quotesInHTML.Replace(inHTML),
	}
	// Within longer base64, a value reads one of three ways. The characters that
	// it shares with its neighbours are left out.
	for offset := range 3 {
		shifted := append(make([]byte, offset), value...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			if own := encoding.EncodeToString(shifted)[(offset*8+5)/6 : len(shifted)*8/6]; len(own) >= 2*minMasked {
				forms = append(forms, own)
			}
		}
	}
	return forms
}

// cover writes asterisks into masked wherever text has a secret. They are apart,
// so that secrets that overlap are both found.
func (m Masker) cover(masked, text []byte) {
	for _, form := range m.forms {
		for from, covered := 0, 0; ; {
			i := bytes.Index(text[from:], form)
			if i < 0 {
				break
			}
			end := from + i + len(form)
			// A form that overlaps its last match repeats, so each further match needs only its last period compared.
			for period := end - covered; period < len(form) && bytes.HasPrefix(text[end:], form[len(form)-period:]); {
				end += period
			}
			for covered = max(covered, from+i); covered < end; covered++ {
				masked[covered] = '*'
			}
			from = end - len(form) + 1
		}
	}
}

// String masks a whole text.
func (m Masker) String(text string) string {
	if m.IsZero() {
		return text
	}
	masked := []byte(text)
	m.cover(masked, []byte(text))
	return string(masked)
}

// undecided returns how many bytes at the end of text could be the start of a secret.
func (m Masker) undecided(text []byte) (count int) {
	for _, form := range m.forms {
		count = max(count, overlap(text[max(0, len(text)-len(form)+1):], form))
	}
	return count
}

// overlap returns the length of the longest end of tail that the longer form starts with.
// It is the search of Knuth, Morris and Pratt: trying each end would be quadratic if the form repeats itself.
func overlap(tail, form []byte) (matched int) {
	for len(tail) > 0 && (tail[0] != form[0] || !bytes.HasPrefix(form, tail[:min(len(tail), 8)])) {
		tail = tail[1:] // most texts end here, with no table made
	}
	// fallback holds, for each length of a match, that of the next shorter one.
	fallback := make([]int, len(tail)+1)
	extend := func(length int, next byte) int {
		for length > 0 && form[length] != next {
			length = fallback[length]
		}
		if form[length] == next {
			length++
		}
		return length
	}
	for i, next := range tail {
		if i > 0 {
			fallback[i+1] = extend(fallback[i], form[i])
		}
		matched = extend(matched, next)
	}
	return matched
}

// Reader masks a stream. It holds back only what could be the start of a
// secret, so events that end in a line break pass at once.
func (m Masker) Reader(from io.Reader) io.Reader {
	if m.IsZero() {
		return from
	}
	return &maskingReader{masker: m, from: from}
}

type maskingReader struct {
	masker Masker
	from   io.Reader
	// text is what has not been passed on, and masked the same with asterisks.
	text, masked []byte
	ready        int
	err          error
}

func (r *maskingReader) Read(p []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.from.Read(p)
		r.text, r.masked = append(r.text, p[:n]...), append(r.masked, p[:n]...)
		r.masker.cover(r.masked, r.text)
		// A stream that broke may have broken inside a secret.
		if r.ready = len(r.text); r.err != io.EOF { //nolint:errorlint // Read's own contract
			r.ready -= r.masker.undecided(r.text)
		}
	}
	n := copy(p, r.masked[:r.ready])
	r.text, r.masked, r.ready = slices.Delete(r.text, 0, n), slices.Delete(r.masked, 0, n), r.ready-n
	if r.ready == 0 {
		return n, r.err
	}
	return n, nil
}
