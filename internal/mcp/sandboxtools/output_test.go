package sandboxtools

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"pgregory.net/rapid"
)

func TestPagesAreWholeCharactersAndAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(rapid.StringOf(rapid.RuneFrom([]rune("a\n€é😀"))).Draw(t, "text"))
		size := rapid.IntRange(utf8.UTFMax, 20).Draw(t, "size")
		for rest := text; len(rest) > 0; {
			end := endOfPage(rest, size)
			if end == 0 || end > size || !utf8.Valid(rest[:end]) {
				t.Fatalf("a page of %q ends at %d", rest, end)
			}
			rest = rest[end:]
		}
	})
}

func TestACaptureKeepsBothEndsHoweverItIsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c capture
		var whole []byte
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 3*shownTail), 0, 12).Draw(t, "sizes") {
			part := bytes.Repeat([]byte{byte(i)}, size)
			_, err := c.Write(part)
			must(t, err)
			whole = append(whole, part...)
		}
		if !bytes.Equal(c.head, whole) || !bytes.Equal(c.last(), whole[max(0, len(whole)-shownTail):]) {
			t.Fatalf("it kept %d and %d of %d bytes", len(c.head), len(c.last()), len(whole))
		}
	})
}

func TestOutputsAreBoundedAndSayWhatIsGone(t *testing.T) {
	s := new(session)
	huge := bytes.Repeat([]byte("line\n"), keptPerOutput/4)
	for range 5 {
		var output capture
		_, err := output.Write(huge)
		must(t, err)
		(&call{session: s}).show("", &output)
	}
	c := &call{session: s}
	if err := c.readOutput(t.Context(), outputInput{Output: 1}); err == nil || !strings.Contains(err.Error(), "made room") {
		t.Errorf("the oldest gave %v", err)
	}
	must(t, c.readOutput(t.Context(), outputInput{Output: 2, Offset: keptPerOutput - 10}))
	if text := c.content[0].(*mcp.TextContent).Text; !strings.Contains(text, "only the first 8MiB") || s.outputs.bytes > keptPerClient {
		t.Errorf("with %d bytes kept, the last page is %q", s.outputs.bytes, text)
	}
}

func TestTextForTheGuardKeepsItsOffsets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.SliceOf(rapid.Byte()).Draw(t, "raw")
		if text := sameLength(raw); len(text) != len(raw) || !utf8.ValidString(text) || utf8.Valid(raw) && text != string(raw) {
			t.Fatalf("%q became %q", raw, text)
		}
	})
}
