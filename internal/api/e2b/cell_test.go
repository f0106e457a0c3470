package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// pythonSeparators are where str.splitlines splits, and so the Python SDK.
const pythonSeparators = "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029"

type cellLine map[string]json.RawMessage

func (l cellLine) field(name string) (text string) {
	_ = json.Unmarshal(l[name], &text)
	return text
}

// readLines fails on anything that would break a client's parser.
func readLines(t failer, output []byte) (lines []cellLine) {
	t.Helper()
	for raw := range bytes.Lines(output) {
		body, ended := bytes.CutSuffix(raw, []byte("\n"))
		var parsed cellLine
		if !ended || !utf8.Valid(body) || bytes.ContainsAny(body, pythonSeparators) || json.Unmarshal(body, &parsed) != nil || parsed.field("type") == "" {
			t.Fatalf("%.200q is not one event on one line", raw)
		}
		lines = append(lines, parsed)
	}
	return lines
}

func TestOutputArrivesExactlyHoweverItIsSplit(t *testing.T) {
	awkward := rapid.SampledFrom(append(strings.Split(pythonSeparators+"é€😀\"\\\x00\uFFFD", ""), `\u0085`, "\xff", "\xf0\x9f", "\x85"))
	rapid.Check(t, func(t *rapid.T) {
		var sent [2]string
		for i := range sent {
			sent[i] = strings.Join(rapid.SliceOf(rapid.OneOf(awkward, rapid.String())).Draw(t, "text"), "")
		}
		var o cellOutput
		var output []byte
		for left := sent; left[0]+left[1] != ""; {
			i := rapid.IntRange(0, 1).Draw(t, "stream")
			if left[i] == "" {
				i = 1 - i
			}
			size := min(rapid.IntRange(1, 6).Draw(t, "size"), len(left[i]))
			lines, err := o.translate(wire.Message{Kind: wire.KindStdout + wire.Kind(i), Payload: []byte(left[i][:size])})
			must(t, err)
			output, left[i] = append(output, lines...), left[i][size:]
		}
		got := map[string]string{}
		for _, l := range readLines(t, append(output, o.finish()...)) {
			got[l.field("type")] += l.field("text")
		}
		// Converting to runes keeps UTF-8 as it is, and puts U+FFFD for each other byte.
		if got["stdout"] != string([]rune(sent[0])) || got["stderr"] != string([]rune(sent[1])) {
			t.Fatalf("sent %q, and got %q", sent, got)
		}
	})
}

func TestACellsEndIsBlamedOnItsCause(t *testing.T) {
	raised := wire.Message{Kind: wire.KindRaised, Payload: []byte(`{"name": "OSError", "value": "no space"}`)}
	for _, c := range []struct {
		raises bool
		end    wire.CellEnd
		want   []string // the start of each line before the last
	}{
		{false, wire.CellEnd{}, nil},
		{true, wire.CellEnd{}, []string{"error OSError no space"}},
		{true, wire.CellEnd{Limit: wire.LimitDisk}, []string{"stderr caisson: the cell failed: the disk limit", "error OSError no space"}},
		{false, wire.CellEnd{Limit: wire.LimitOutput}, []string{"error OutputLimitError the output limit; the cell was interrupted"}},
		{true, wire.CellEnd{Limit: wire.LimitMemory, Died: &wire.Exit{}}, []string{"error MemoryError the memory limit; the kernel is restarted"}},
		{false, wire.CellEnd{Died: &wire.Exit{Code: 3}}, []string{"error KernelDied the kernel died ("}},
	} {
		var o cellOutput
		if c.raises {
			_, err := o.translate(raised)
			must(t, err)
		}
		o.blame(c.end, func(limit wire.Limit) string { return "the " + string(limit) + " limit" })
		var got []string
		for _, l := range readLines(t, o.finish()) {
			got = append(got, l.field("type")+" "+l.field("text")+l.field("name")+" "+l.field("value"))
		}
		if !slices.EqualFunc(got, append(c.want, "end_of_execution"), strings.HasPrefix) {
			t.Errorf("%+v gave %q, want %q", c.end, got, c.want)
		}
	}
}

func TestAResultsNumbersAreNotRounded(t *testing.T) {
	const numbers = `[9007199254740993,1e400,0.10]`
	output, err := new(cellOutput).translate(wire.Message{Kind: wire.KindResult, Payload: []byte(`{"json": ` + numbers + `}`)})
	must(t, err)
	if got := readLines(t, output)[0]["json"]; string(got) != numbers {
		t.Errorf("got %s", got)
	}
}

func FuzzCellMessage(f *testing.F) {
	for _, payload := range []string{
		`{"text": "1", "is_main_result": true}`,
		`{"type": "end_of_execution"}`,
		`{"\u0074ype": "error", "Type": "error"}`,
		"{\"text\": 1}\n{\"type\": \"error\"}",
		"{\r\n\"json\": [\n1,\n\"\u2028\u0085\\\\\u0085\xff\"], \"\u2029\xc2\": null}",
		`{"name": "E", "value": "\u2028", "traceback": "a\nb\ud800"}`,
		`{"json": {"twice": 1, "twice": 2}}`,
		`{"json": ` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + "}",
		"null", "[]", "", "\xe2\x82",
	} {
		for _, kind := range []wire.Kind{wire.KindResult, wire.KindRaised, wire.KindStarted, wire.KindStderr, wire.KindEntry} {
			f.Add(byte(kind), []byte(payload))
		}
	}
	types := map[wire.Kind]string{
		wire.KindResult: "result", wire.KindRaised: "error", wire.KindStarted: "number_of_executions", wire.KindStdout: "stdout", wire.KindStderr: "stderr",
	}
	f.Fuzz(func(t *testing.T, kind byte, payload []byte) {
		var o cellOutput
		output, err := o.translate(wire.Message{Kind: wire.Kind(kind), Payload: payload})
		if errors.Is(err, wire.ErrProtocol) {
			return
		}
		must(t, err)
		lines := readLines(t, append(output, o.finish()...))
		for i, l := range lines {
			want := types[wire.Kind(kind)]
			if i == len(lines)-1 {
				want = "end_of_execution"
			}
			if got := l.field("type"); got != want {
				t.Fatalf("line %d is of type %q, want %q", i, got, want)
			}
		}
	})
}
