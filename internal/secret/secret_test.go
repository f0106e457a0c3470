package secret

import (
	"bytes"
	"encoding/base64"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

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

func TestALongSecretThatRepeatsCostsNoMoreThanAShortOne(t *testing.T) {
	text := strings.Repeat("x", 4<<20)
	cost := func(length int) time.Duration {
		masker, began := Masker{}.With(text[:length]), time.Now()
		if strings.Contains(masker.String(text), "x") {
			t.Errorf("a secret of %d bytes is not all masked", length)
		}
		return time.Since(began)
	}
	if short, long := cost(minMasked), cost(MaxValue); long > 10*short+2*time.Second {
		t.Errorf("the long one took %v, and the short one %v", long, short)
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
