package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxText is how much of a command or a cell is kept beside its digest.
const MaxText = 16 << 10

// long is a text that is yet to be scrubbed, and only then shortened: a cut can
// hide a secret from the mask, and a digest can confirm a guess at one.
type long string

// Text marks a text of a caller's or a guest's. It is recorded whole if it is
// short, else as its start with the size and digest of it all.
func Text(text string) any {
	if len(text) <= MaxText {
		return text
	}
	return long(text)
}

// MarshalJSON implements json.Marshaler.
func (l long) MarshalJSON() ([]byte, error) {
	return json.Marshal(Details{
		"start":  strings.ToValidUTF8(string(l[:min(len(l), MaxText)]), ""),
		"bytes":  len(l),
		"sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(l))),
	})
}

// Argv is Text for a command's arguments. None can hold a NUL, so a long one's record keeps their borders.
func Argv(argv []string) any {
	if joined := strings.Join(argv, "\x00"); len(joined) > MaxText {
		return long(joined)
	}
	return argv
}

// Mask returns a text with what is secret in it replaced.
type Mask func(text string) string

// Scrub returns details with every text masked, at any depth, keys too. It changes nothing that it is given.
func (mask Mask) Scrub(details Details) Details {
	scrubbed, _ := mask.object(details)
	return scrubbed
}

func (mask Mask) value(value any) (_ any, changed bool) {
	switch v := value.(type) {
	case nil, bool, int, int64, uint16, uint32, uint64, float64, json.Number, time.Time:
		return value, false
	case string:
		masked := mask(v)
		return masked, masked != v
	case long:
		masked := long(mask(string(v)))
		return masked, masked != v
	case []string:
		masked := mask.words(v)
		return masked, !slices.Equal(masked, v)
	case map[string]string:
		masked := mask.pairs(v)
		return masked, !maps.Equal(masked, v)
	case Details:
		return mask.object(v)
	case map[string]any:
		return mask.object(v)
	case []any:
		masked := slices.Clone(v)
		for i, item := range v {
			var one bool
			masked[i], one = mask.value(item)
			changed = changed || one
		}
		return masked, changed
	}
	// With no method, a named string can have no spelling of its own.
	if named := reflect.ValueOf(value); named.Kind() == reflect.String && named.NumMethod() == 0 && utf8.ValidString(named.String()) {
		if masked := mask(named.String()); masked != named.String() {
			return masked, true
		}
		return value, false
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return value, false // nor can it be recorded
	}
	var plain any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if decoder.Decode(&plain) != nil {
		return "[not recorded]", true
	}
	if plain, changed = mask.value(plain); changed {
		return plain, true
	}
	return value, false
}

func (mask Mask) object(object map[string]any) (masked map[string]any, changed bool) {
	if object == nil {
		return nil, false
	}
	masked = make(map[string]any, len(object))
	for key, value := range object {
		value, one := mask.value(value)
		maskedKey := mask(key)
		masked[maskedKey], changed = value, changed || one || maskedKey != key
	}
	// A text that was shortened before this mask saw it has a digest of what is now masked.
	if _, shortened := masked["start"]; changed && shortened {
		delete(masked, "sha256")
	}
	return masked, changed
}

// words masks each, and then each after the one before, as in --password VALUE.
func (mask Mask) words(words []string) []string {
	masked := slices.Clone(words)
	for i, word := range words {
		if masked[i] = mask(word); i > 0 && strings.HasPrefix(masked[i-1], "-") {
			masked[i] = mask.after(masked[i-1]+"=", masked[i])
		}
	}
	return masked
}

func (mask Mask) pairs(pairs map[string]string) map[string]string {
	masked := maps.Clone(pairs)
	for key, value := range pairs {
		delete(masked, key)
		key = mask(key)
		masked[key] = mask.after(key+"=", mask(value))
	}
	return masked
}

// after masks a text that only its label shows to be a credential.
func (mask Mask) after(label, text string) string {
	if len(label) > 256 || len(text) > 4096 {
		return text
	}
	return strings.TrimPrefix(mask(label+text), label)
}
