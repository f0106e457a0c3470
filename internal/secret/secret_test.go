package secret

import (
	"bytes"
	"encoding/base64"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestNoFormSurvives(t *testing.T) {
	masker := Masker{}.With(`k/y +<"@z`)
	for _, form := range []string{
		`k/y +<"@z`, `k%2Fy+%2B%3C%22%40z`, `k%2Fy%20%2B%3C%22%40z`, `k/y%20%2B%3C%22%40z`, `k%2Fy%20+%3C%22@z`,
		`k/y +\u003c\"@z`, `k/y +<\"@z`, `k\/y +<\"@z`, "6b2f79202b3c22407a", "6B2F79202B3C22407A",
	} {
		if got := masker.String("(" + form + ")"); got != "("+strings.Repeat("*", len(form))+")" {
			t.Errorf("%s became %s", form, got)
		}
	}
}

func TestASecretIsMaskedWhereverItFallsInBase64(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value, around := rapid.StringMatching(`[ -~]{8,40}`).Draw(t, "value"), rapid.StringN(0, 5, 5)
		encoding := rapid.SampledFrom([]*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding}).Draw(t, "encoding")
		text := encoding.EncodeToString([]byte(around.Draw(t, "before") + value + around.Draw(t, "after")))
		if got := (Masker{}).With(value).String(text); len(got) != len(text) || !strings.Contains(got, strings.Repeat("*", len(value)*8/6-1)) {
			t.Fatalf("%s became %s", text, got)
		}
	})
}

func TestAnyChunkingGivesTheSameOutput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// With two letters, secrets overlap themselves, each other and the borders of chunks.
		values := rapid.SliceOfN(rapid.StringMatching(`[ab]{4,6}`), 1, 3).Draw(t, "values")
		chunks := rapid.SliceOf(rapid.StringMatching(`[ab]{0,7}`)).Draw(t, "chunks")
		var readers []io.Reader
		for _, chunk := range chunks {
			readers = append(readers, strings.NewReader(chunk))
		}
		wrappers := []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}
		// DataErrReader drops what reaches it together with an error, so it goes only beneath.
		in, out := rapid.SampledFrom(wrappers).Draw(t, "in"), rapid.SampledFrom(wrappers[:2]).Draw(t, "out")
		masker, text := Masker{}.With(values...), strings.Join(chunks, "")
		got, err := io.ReadAll(out(masker.Reader(in(io.MultiReader(readers...)))))
		if want := masker.String(text); err != nil || string(got) != want || len(got) != len(text) {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
		for _, value := range values {
			if strings.Contains(string(got), value) {
				t.Fatalf("%s survives in %s", value, got)
			}
		}
	})
}

func TestJustWhatLiesInAMatchIsMasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.StringMatching(`[xy]{1,3}`).Draw(t, "unit")
		value := strings.Repeat(unit, 8)[:rapid.IntRange(minMasked, 8).Draw(t, "length")]
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{value, unit, "x", "y"})).Draw(t, "pieces"), "")
		want := []byte(text)
		for i := range len(text) {
			if strings.HasPrefix(text[i:], value) {
				copy(want[i:], strings.Repeat("*", len(value)))
			}
		}
		if got := (Masker{}).With(value).String(text); got != string(want) {
			t.Fatalf("%s in %s gave %s, want %s", value, text, got, want)
		}
	})
}

func TestOverlapIsTheLongestEndThatStartsTheForm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		form := rapid.StringMatching(`(a{0,12}b?){1,4}a`).Draw(t, "form")
		tail := form[:rapid.IntRange(0, len(form)).Draw(t, "first")] + form[:rapid.IntRange(0, len(form)).Draw(t, "second")]
		tail = tail[:min(len(tail), len(form)-1)]
		want := tail
		for !strings.HasPrefix(form, want) {
			want = want[1:]
		}
		if got := overlap([]byte(tail), []byte(form)); got != len(want) {
			t.Fatalf("got %d, want %d", got, len(want))
		}
	})
}

// Each read should cost in proportion to the length of the secret, and not to its square.
func BenchmarkASecretThatRepeats(b *testing.B) {
	text := strings.Repeat(strings.Repeat("x", 4*MaxValue-1)+"y", 16)
	for _, length := range []int{minMasked, MaxValue} {
		b.Run(strconv.Itoa(length), func(b *testing.B) {
			for masker := (Masker{}).With(text[:length]); b.Loop(); {
				if _, err := io.Copy(io.Discard, masker.Reader(strings.NewReader(text))); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestABrokenStreamKeepsBackOnlyTheStartOfASecret(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("data: a\n\ntop-sec"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(Masker{}.With("top-secret").Reader(broken)); string(got) != "data: a\n\n" || err == nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestASealedValueOpensOnlyUnchangedWithItsKeyAndContext(t *testing.T) {
	vault, value := NewVault([]byte("key")), []byte("top-secret")
	sealed := vault.Seal(value, "a.test")
	if got, err := vault.Open(sealed, "a.test"); err != nil || !bytes.Equal(got, value) {
		t.Fatalf("got %q, %v", got, err)
	}
	if bytes.Contains(sealed, value) || bytes.Equal(sealed, vault.Seal(value, "a.test")) {
		t.Error("sealing shows the value, or that two are the same")
	}
	refused := func(what string, v *Vault, sealed []byte, context string) {
		if _, err := v.Open(sealed, context); err == nil {
			t.Errorf("it opened with %s", what)
		}
	}
	refused("another context", vault, sealed, "b.test")
	refused("another key", NewVault([]byte("other")), sealed, "a.test")
	for i := range sealed {
		changed := bytes.Clone(sealed)
		changed[i] ^= 1
		refused("a changed bit", vault, changed, "a.test")
		refused("its end cut off", vault, sealed[:i], "a.test")
	}
}
