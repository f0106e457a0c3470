package archive

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestBadSetsAreRefusedBeforeAnyQuery(t *testing.T) {
	digest := strings.Repeat("a", 64)
	with := func(files ...File) Commit { return Commit{Name: "n", Writer: "w", Set: Set{[]byte("{}"), files}} }
	for words, commit := range map[string]Commit{
		`"a b" is not`:     {Name: "a b", Writer: "w"},
		"not JSON":         {Name: "n", Writer: "w", Set: Set{About: []byte("{")}},
		"at most":          {Name: "n", Writer: "w", Set: Set{About: make([]byte, maxAbout+1)}},
		"two files":        with(File{Name: "f"}, File{Name: "f"}),
		`not "../x"`:       with(File{"f", []Part{{"../x", 1}}}),
		"and 16777217":     with(File{"f", []Part{{digest, PartSize + 1}}}),
		"is not cut":       with(File{"f", []Part{{digest, 1}, {digest, 1}}}),
		"32769 parts of 1": with(File{"f", slices.Repeat([]Part{{digest, PartSize}}, maxParts+1)}),
	} {
		_, err := NewCatalogue(nil, nil).Commit(t.Context(), commit)
		if shown, ok := fault.As(err); !ok || !strings.Contains(shown.Message, words) {
			t.Errorf("got %v, want %s", err, words)
		}
	}
}

func TestTheLargestSetFitsInACall(t *testing.T) {
	set := Set{About: []byte(strconv.Quote(strings.Repeat("a", maxAbout-2)))}
	for i := range maxFiles {
		set.Files = append(set.Files, File{strings.Repeat("f", maxName-4) + strconv.Itoa(i), slices.Repeat([]Part{{strings.Repeat("a", 64), PartSize}}, maxParts/maxFiles)})
	}
	must(t, set.check())
	if encoded, err := json.Marshal(Commit{Set: set}); err != nil || len(encoded) > 4<<20 {
		t.Errorf("it has %d bytes: %v", len(encoded), err)
	}
}
