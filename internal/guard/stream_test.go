package guard

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// streamed writes each chunk from a buffer that it then spoils, and returns each piece of output.
func streamed(g *Guard, chunks [][]byte, pauses bool) (pieces [][]byte, findings []Finding) {
	keep := func(out []byte, found []Finding) {
		pieces, findings = append(pieces, bytes.Clone(out)), append(findings, found...)
	}
	s := g.Stream()
	for _, chunk := range chunks {
		buffer := bytes.Clone(chunk)
		keep(s.Write(buffer))
		if clear(buffer); pauses {
			keep(s.Idle(), nil)
		}
	}
	keep(s.Close())
	slices.SortStableFunc(findings, byStart)
	return pieces, findings
}

func checkChunking(t testmain.Failer, g *Guard, chunks [][]byte) {
	text := bytes.Join(chunks, nil)
	want, wantFindings := g.Text(text)
	whole := !slices.ContainsFunc(chunks, func(chunk []byte) bool { return !utf8.Valid(chunk) })
	for _, pauses := range []bool{false, true} {
		pieces, findings := streamed(g, chunks, pauses)
		out := bytes.Join(pieces, nil)
		if !slices.Equal(findings, wantFindings) || (!pauses || len(findings) == 0) && !bytes.Equal(out, want) {
			t.Fatalf("%q with pauses %v gave\n%q %v, want\n%q %v", chunks, pauses, out, findings, want, wantFindings)
		}
		if whole && slices.ContainsFunc(pieces, func(piece []byte) bool { return !utf8.Valid(piece) }) {
			t.Fatalf("%q gave a broken character: %q", chunks, pieces)
		}
	}
}

func fragments() (all []string) {
	for _, s := range samples {
		all = append(all, s.before, s.found, s.after, s.before+s.found+s.after)
	}
	return slices.Concat(all, harmless, floods, []string{" ", "\n", "\r\n", strings.Repeat("-", 130), drawn(30, 70)})
}

func TestChunksChangeNothing(t *testing.T) {
	all, secrets := fragments(), append(slices.Clone(known), Known{"KEY", keyBlock}, Known{"LONGER", stored + "é and on"})
	action := rapid.SampledFrom([]Action{Mask, Mask, Block, Record, Off})
	rapid.Check(t, func(t *rapid.T) {
		actions := Actions{}
		for _, kind := range Kinds {
			actions[kind] = action.Draw(t, string(kind))
		}
		var text []byte
		for _, fragment := range rapid.SliceOfN(rapid.SampledFrom(all), 1, 30).Draw(t, "fragments") {
			text = append(text, fragment[:len(fragment)-rapid.IntRange(0, len(fragment)).Draw(t, "cut")]...)
			text = append(text, rapid.SampledFrom([]string{"", fragment, " " + fragment}).Draw(t, "again")...)
		}
		g := New(actions, secrets[:rapid.IntRange(1, len(secrets)).Draw(t, "secrets")])
		checkChunking(t, g, slices.Collect(slices.Chunk(text, 1)))
		checkChunking(t, g, bytes.Split(text, nil))
		checkChunking(t, g, slices.Collect(slices.Chunk(text, rapid.IntRange(2, 200).Draw(t, "size"))))
	})
}

func TestChunksChangeNothingInSpoiltSamples(t *testing.T) {
	guards := []*Guard{New(allMasked, known), New(allMasked, []Known{known[0], {"KEY", keyBlock}})}
	insert := rapid.SampledFrom(append(strings.Split("\n\r\\\"' :=@.,-+_/;&(0479AXamné\u200b\ufe0f", ""), "", "\r\n", "\x1b[0m", "\xe2", "card ", "tel "))
	all := slices.DeleteFunc(fragments(), func(fragment string) bool { return len(fragment) < 12 })
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			text := []byte(rapid.SampledFrom(all).Draw(t, "sample"))
			for range rapid.IntRange(1, 4).Draw(t, "changes") {
				at := int(rapid.Uint32().Draw(t, "at")*2654435761>>8) % len(text)
				text = slices.Replace(text, at, at+rapid.IntRange(0, 1).Draw(t, "removed"), []byte(insert.Draw(t, "inserted"))...)
			}
			// Text at the start and at the end of a chunk takes other paths than that within.
			margin := strings.Repeat("| ", rapid.SampledFrom([]int{0, 70, 500}).Draw(t, "margin"))
			text = slices.Concat([]byte(margin[:len(margin)/4]), text, []byte(margin))
			checkChunking(t, guards[rapid.IntRange(0, 1).Draw(t, "guard")], slices.Collect(slices.Chunk(text, rapid.IntRange(1, 30).Draw(t, "size"))))
		}
	})
}

// A block of text with no escape near it is sifted by a stricter table.
func TestAWordAfterAnEscapeIsFoundAnywhereInABlock(t *testing.T) {
	g := New(allMasked, nil)
	for _, escape := range []string{`\n`, "%20", "%3D", "\x1b[38;2;255;255;255;1;4m"} {
		for offset := range 2 * blockSize {
			if _, findings := g.Text([]byte(strings.Repeat(" ", offset) + escape + githubToken + strings.Repeat(" ", 100))); len(findings) != 1 {
				t.Fatalf("%q at %d gave %v", escape, offset, findings)
			}
		}
	}
}

func FuzzStream(f *testing.F) {
	for i, fragment := range fragments() {
		f.Add([]byte(fragment), uint8(i%4))
	}
	guards := []*Guard{New(allMasked, known), New(byDefault, known[:2])}
	f.Fuzz(func(t *testing.T, text []byte, size uint8) {
		for _, g := range guards {
			checkChunking(t, g, slices.Collect(slices.Chunk(text, int(size)+1)))
		}
	})
}

func TestPausesGiveLittleAway(t *testing.T) {
	g := New(allMasked, known)
	for _, s := range samples {
		pieces, _ := streamed(g, bytes.Split([]byte(s.before+s.found+s.after), nil), true)
		shown, rest, masked := strings.Cut(strings.TrimPrefix(string(bytes.Join(pieces, nil)), s.before), "[masked: "+s.rule+"]")
		allowed := len(s.found) / 2
		switch kind, rule, _ := strings.Cut(s.rule, " "); {
		case kind == "secret":
			allowed = min(allowed, 3)
		case rule == "email":
			allowed = strings.Index(s.found, "@") + 1
		case kind == "injection" && rule != "unicode-tags":
			continue // the start of a sentence may be a prompt
		}
		if !masked || rest != s.after || len(shown) > allowed {
			t.Errorf("%s: %q came out as %q", s.rule, s.found, bytes.Join(pieces, nil))
		}
	}
}

// Otherwise whoever can print guesses, and see what comes out, would learn a secret a byte at a time.
func TestARightGuessLooksLikeAWrongOne(t *testing.T) {
	value := drawn(31, 40)
	g := New(Actions{Secret: Mask}, []Known{{"S", value}})
	outcome := func(guess string) string {
		s := g.Stream()
		first, _ := s.Write([]byte(strings.Repeat(" ", 500) + guess))
		second := s.Idle()
		third, findings := s.Write([]byte(" "))
		return fmt.Sprint(len(first), len(second), len(third), findings)
	}
	for known := gateBytes; known < len(value)-1; known++ {
		for padding := range len(value) - known {
			right, wrong := outcome(value[:known+1]+strings.Repeat("_", padding)), outcome(value[:known]+strings.Repeat("_", padding+1))
			// The one byte that completes three quarters does show.
			if right != wrong && known+1 != len(value)*3/4 {
				t.Fatalf("after %d bytes, a right guess gave %s and a wrong one %s", known, right, wrong)
			}
		}
	}
}

func TestAPauseWellInsideASecretReleasesNoneOfIt(t *testing.T) {
	s := New(byDefault, known).Stream()
	out, _ := s.Write([]byte("is " + stored[:gateBytes]))
	if rest := s.Idle(); string(out)+string(rest) != "is " {
		t.Errorf("got %q and, after a pause, %q", out, rest)
	}
}

func TestWhatLongSecretsStartWithIsNotHeld(t *testing.T) {
	g := New(Actions{Secret: Mask}, []Known{{"URL", "https://" + drawn(32, 40)}, {"KEY", keyBlock}, {"JSON", "{\n  \"type\": \"" + drawn(33, 40) + "\"\n}"}})
	for _, text := range []string{"https://localhost:8080/\n", "---------- a\nb\n", "-------", "{\n  \"name\": 1\n}\n"} {
		s := g.Stream()
		out, _ := s.Write([]byte(text))
		if rest := s.Idle(); string(out)+string(rest) != text {
			t.Errorf("%q gave %q and, after a pause, %q", text, out, rest)
		}
	}
}

func TestPromptsAndProgressAreNotHeld(t *testing.T) {
	g := New(allMasked, known)
	for _, text := range []string{"Password: ", "Password:", "API key: ", ">>> ", "Continue? [y/N] ", "\r 45%|████▌ | ", "Loading...", "....", "user@host:~$ ", "done\n", "\r45%"} {
		s := g.Stream()
		if out, _ := s.Write([]byte(text)); string(out) != text || s.Holding() {
			t.Errorf("%q gave %q", text, out)
		}
	}
	for _, text := range []string{"Name", "Loading.", "\r4500000", "\r123456789012", "w7/", "on http://localhost:8080", "Ignore all ", "✔️", "=====", "-----", "12 34 ", "1024 "} {
		s := g.Stream()
		out, _ := s.Write([]byte(text))
		if rest := s.Idle(); string(out)+string(rest) != text || s.Holding() {
			t.Errorf("%q gave %q and, after a pause, %q", text, out, rest)
		}
	}
}

func TestRecordedKindsHoldNothing(t *testing.T) {
	g := New(Actions{Secret: Record, Credential: Record, Personal: Record, Injection: Record}, known)
	for _, sample := range samples {
		s := g.Stream()
		for _, b := range []byte(sample.before + sample.found) {
			if out, _ := s.Write([]byte{b}); len(out) != 1 || s.Holding() {
				t.Fatalf("part of %q was held", sample.found)
			}
		}
	}
}

func TestFloodsNeedLittleMemory(t *testing.T) {
	g := New(allMasked, periodic)
	for _, unit := range floods {
		s, chunk := g.Stream(), []byte(strings.Repeat(unit, 4096/len(unit)))
		for range 128 {
			if s.Write(chunk); len(s.text) > 256<<10 || len(s.waiting) > 4096 {
				t.Fatalf("%q: %d bytes and %d findings are kept", unit, len(s.text), len(s.waiting))
			}
		}
	}
}
