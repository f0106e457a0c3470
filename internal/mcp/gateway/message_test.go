package gateway

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"api_key":[1]}}}`, "{\"jsonrpc\":\"2.0\",\n\"id\":\"a\",\"result\":{\n}}",
		`{"jsonrpc":"2.0","id":{},"method":"a"}`, `{"jsonrpc":"2.0","id":1,"id":2,"error":null}`, `{"jsonrpc":"2.0","method":"\ud83d"}`, `[]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		m, err := Parse(line)
		if err != nil {
			return
		}
		encoded := m.Encode()
		again, err := Parse(encoded)
		if err != nil || bytes.ContainsAny(encoded, "\r\n") || again.Method != m.Method || Key(again.ID) != Key(m.ID) {
			t.Fatalf("%q was passed on as %q: %v", line, encoded, err)
		}
		if logged := scrubbed(m.Params); m.Params != nil && !jsontext.Value(logged).IsValid(jsontext.AllowInvalidUTF8(true)) {
			t.Fatalf("%q was logged as %q", m.Params, logged)
		}
	})
}

func TestANameThatStandsTwiceIsRefusedAtAnyDepth(t *testing.T) {
	for _, params := range []string{`{"name":"a","name":"b"}`, `{"name":"a","n\u0061me":"b"}`, `{"arguments":[{"x":1,"x":2}]}`} {
		if m, err := Parse([]byte(`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":` + params + `}`)); err == nil || string(m.ID) != "7" {
			t.Errorf("%s gave the ID %s and %v", params, m.ID, err)
		}
	}
}

func TestLinesAreReadWholeOrSkipped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 40
		lines := rapid.SliceOf(rapid.StringMatching(`a{0,40}|a{43,100}`)).Draw(t, "lines")
		text := strings.Join(lines, rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "break"))
		reader := bufio.NewReaderSize(strings.NewReader(text), 16)
		for _, want := range lines {
			if want == "" {
				continue
			}
			if got, err := ReadLine(reader, limit); len(want) <= limit && string(got) != want || len(want) > limit && !errors.Is(err, ErrTooLarge) {
				t.Fatalf("%q was read as %q, %v", want, got, err)
			}
		}
		if _, err := ReadLine(reader, limit); !errors.Is(err, io.EOF) {
			t.Fatalf("the end gave %v", err)
		}
	})
}

func TestNoServerCanMakeAnothersNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		session, taken := new(Session), map[string]bool{}
		for _, name := range rapid.SliceOfN(rapid.StringMatching(`[a_ é2]{0,4}|a{22,26}_?a?`), 2, 6).Draw(t, "servers") {
			session.servers = append(session.servers, &server{prefix: prefixOf(name, taken)})
		}
		for _, one := range session.servers {
			exposed := one.exposed(rapid.StringMatching(`[a_2]{1,80}`).Draw(t, "tool"))
			if session.named(exposed) != one || len(exposed) > longestName {
				t.Fatalf("%q does not lead to the server %q", exposed, one.prefix)
			}
		}
	})
}
