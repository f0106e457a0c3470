package audit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

var labelled = regexp.MustCompile(`(password=)\w+`)

var testMask Mask = func(text string) string {
	return labelled.ReplaceAllString(strings.ReplaceAll(text, "hidden", "[masked]"), "$1[masked]")
}

func TestEveryTextOfTheDetailsIsMaskedAndNoneOfTheCallersChanged(t *testing.T) {
	type named string
	details := Details{
		"text": "a hidden b", "named": named("hidden"), "list": []string{"hidden", "--password", "guess", "kept"},
		"pairs":  map[string]string{"hidden": "x", "y": "hidden", "password": "guess"},
		"nested": Details{"any": []any{map[string]any{"hidden": 1}}}, "raw": json.RawMessage(`{"a":"hid\u0064en","n":12345678901234567890}`),
		"struct": struct{ Field *string }{new("hidden")}, "counts": map[string]int64{"hidden": 2},
	}
	before, _ := json.Marshal(details)
	got, err := json.Marshal(testMask.Scrub(details))
	must(t, err)
	if text := string(got); strings.Contains(text, "hid") || strings.Contains(text, "guess") || !strings.Contains(text, `"--password","[masked]","kept"`) ||
		!strings.Contains(text, "12345678901234567890") {
		t.Errorf("got %s", got)
	}
	if after, _ := json.Marshal(details); string(after) != string(before) {
		t.Errorf("the caller's details became %s", after)
	}
}

func TestLongTextIsMaskedBeforeItIsCutAndDigested(t *testing.T) {
	fits := strings.Repeat("x", MaxText)
	if Text(fits) != any(fits) {
		t.Error("text at the limit was cut")
	}
	for _, text := range []string{fits[3:] + "hidden", fits[1:] + "€ is cut in two, and hidden"} {
		encoded, _ := json.Marshal(testMask.Scrub(Details{"code": Text(text), "argv": Argv([]string{text})}))
		var got map[string]struct {
			Start, SHA256 string
			Bytes         int
		}
		must(t, json.Unmarshal(encoded, &got))
		masked, code := testMask(text), got["code"]
		if code != got["argv"] || code.Start != strings.ToValidUTF8(masked[:MaxText], "") || code.Bytes != len(masked) ||
			code.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(masked))) {
			t.Errorf("got %.80v", got)
		}
	}
}
