package screen

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/testmain"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestMain(m *testing.M) { testmain.Run(m) }

const (
	secret = "k9\"é<7Zq4-wX81"
	mask   = "[masked: secret s]"
)

var guards = map[guard.Action]*guard.Guard{
	guard.Mask:  guard.New(guard.Actions{guard.Secret: guard.Mask}, []guard.Known{{Name: "s", Value: secret}}),
	guard.Block: guard.New(guard.Actions{guard.Secret: guard.Block}, []guard.Known{{Name: "s", Value: secret}}),
}

// counting returns a screen, and how many findings it has reported.
func counting(action guard.Action) (*Screen, *int) {
	total := new(int)
	return Rules{Guard: guards[action], Hides: true}.New(context.Background(), About{}, func(_ guard.Finding, count int) { *total += count }), total
}

var texts = rapid.Custom(func(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{secret, " ", "\n", "\"", "\\", "\u2028", "word", "🙂"}), 0, 6).Draw(t, "parts"), "")
})

// values draws a value, and what it is once masked.
func values(t *rapid.T, depth int) (value, masked any) {
	switch rapid.IntRange(0, min(depth, 1)*2+1).Draw(t, "kind") {
	case 0:
		text := texts.Draw(t, "text")
		return text, strings.ReplaceAll(text, secret, mask)
	case 1:
		return 1.5, 1.5
	case 2:
		first, firstMasked := values(t, depth-1)
		second, secondMasked := values(t, depth-1)
		return []any{first, nil, second}, []any{firstMasked, nil, secondMasked}
	}
	key := texts.Draw(t, "key")
	value, masked = values(t, depth-1)
	return map[string]any{key: value}, map[string]any{strings.ReplaceAll(key, secret, mask): masked}
}

func TestJSONIsMaskedInEveryStringAndOtherwiseUntouched(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value, want := values(t, 3)
		encoded, _ := json.MarshalIndent(value, "", " ")
		s, _ := counting(guard.Mask)
		out, err := s.JSON(encoded)
		var got any
		if err = errors.Join(err, json.Unmarshal(out, &got)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s became %s, %v", encoded, out, err)
		}
		if reflect.DeepEqual(value, want) && !bytes.Equal(out, encoded) {
			t.Fatalf("%s became %s with no finding", encoded, out)
		}
	})
}

func FuzzJSON(f *testing.F) {
	quoted, _ := json.Marshal(secret)
	f.Add([]byte(`{"a": [1, ` + string(quoted) + `], "png": "iVBORw0KGgo"}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		s, _ := counting(guard.Mask)
		if out, err := s.JSON(value); json.Valid(value) && (err != nil || !json.Valid(out)) {
			t.Errorf("%q became %q, %v", value, out, err)
		}
	})
}

func TestOutputIsMaskedAndCountedHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, reported := counting(guard.Mask)
		got, sent := map[wire.Kind]string{}, map[wire.Kind]string{wire.KindStdout: texts.Draw(t, "out"), wire.KindStderr: texts.Draw(t, "err")}
		output := s.Output(func(m wire.Message) error {
			got[m.Kind] += string(m.Payload)
			return nil
		})
		for left := [2]string{sent[wire.KindStdout], sent[wire.KindStderr]}; left != [2]string{}; {
			i := rapid.IntRange(0, 1).Draw(t, "lane")
			size := min(len(left[i]), rapid.IntRange(1, 9).Draw(t, "size"))
			testmain.Must(t, output.Pass(wire.Message{Kind: wire.KindStdout + wire.Kind(i), Payload: []byte(left[i][:size])}))
			left[i] = left[i][size:]
			if output.idle != nil {
				output.idle.Stop() // a silence would let the first bytes of a secret go
			}
		}
		output.Close(true)
		for kind, text := range sent {
			if *reported -= strings.Count(text, secret); got[kind] != strings.ReplaceAll(text, secret, mask) {
				t.Fatalf("%q became %q", text, got[kind])
			}
		}
		if *reported != 0 {
			t.Fatalf("the count is off by %d", *reported)
		}
	})
}

func TestOutputThatIsCutInsideASecretKeepsItsStart(t *testing.T) {
	s, _ := counting(guard.Mask)
	var got []byte
	output := s.Output(func(m wire.Message) error {
		got = append(got, m.Payload...)
		return nil
	})
	testmain.Must(t, output.Pass(wire.Message{Kind: wire.KindStdout, Payload: []byte("is " + secret[:len(secret)-1])}))
	if output.Close(false); string(got) != "is " {
		t.Errorf("got %q", got)
	}
}

func TestAReaderStopsShortOfWhatIsBlocked(t *testing.T) {
	s, _ := counting(guard.Block)
	got, err := io.ReadAll(s.Reader(iotest.OneByteReader(strings.NewReader("before " + secret + " after"))))
	if _, blocked := errors.AsType[*Blocked](err); !blocked || !strings.HasPrefix("before "+secret[:4], string(got)) {
		t.Errorf("got %q and %v", got, err)
	}
}
