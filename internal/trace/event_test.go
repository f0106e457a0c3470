package trace

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestWhateverAGuestDoesIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.Custom(func(t *rapid.T) string {
			return strings.Repeat(string(rapid.SliceOfN(rapid.Byte(), 0, 6).Draw(t, "piece")), rapid.SampledFrom([]int{1, 1, 1, 20, 2000}).Draw(t, "times"))
		})
		sent := Event{
			Kind: Kind(rapid.Uint8Max(uint8(Kinds)-1).Draw(t, "kind")), Errno: rapid.Uint16().Draw(t, "errno"), Call: "openat2",
			PID: rapid.Uint32().Draw(t, "pid"), Parent: 2, UID: 3, Dropped: rapid.Uint32().Draw(t, "dropped"),
			Process: text.Draw(t, "process"), Type: text.Draw(t, "type"), Path: text.Draw(t, "path"), From: text.Draw(t, "from"),
			Args: append([]string{}, rapid.SliceOfN(text, 0, 4).Draw(t, "args")...),
		}
		sent.Args = append(sent.Args, make([]string, rapid.SampledFrom([]int{0, 0, maxArgs}).Draw(t, "empty"))...)
		read, err := Parse(sent.Append(nil))
		if err != nil {
			t.Fatal(err)
		}
		clean := func(text string) string { return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "@"), "?") }
		sent.Process, sent.Type, sent.Path, sent.From = clean(sent.Process), clean(sent.Type), clean(sent.Path), clean(sent.From)
		for i, arg := range sent.Args {
			sent.Args[i] = clean(arg)
		}
		if read.PID != sent.PID || !read.Cut && !reflect.DeepEqual(read, sent) {
			t.Fatalf("sent %+v, read %+v", sent, read)
		}
	})
}

func TestLongArgumentsAreCutBetweenWords(t *testing.T) {
	long := strings.Repeat("x", MaxText-10)
	read, err := Parse(Event{Call: "execve", Args: []string{"sh", long + " whole-or-not-at-all"}}.Append(nil))
	if err != nil || !read.Cut || read.Args[1] != long {
		t.Fatalf("got %.40q, cut %v: %v", read.Args, read.Cut, err)
	}
}

func FuzzParse(f *testing.F) {
	sound := Event{Kind: Exec, Call: "execve", Path: "/bin/sh", Args: []string{"sh", "\xff"}}.Append(nil)
	f.Add(sound)
	f.Add(sound[:headerSize])
	f.Add(append([]byte{byte(Kinds)}, sound[1:]...))
	f.Add(append(sound, strings.Repeat("y", MaxText)+"\x00"...))
	f.Fuzz(func(t *testing.T, message []byte) {
		event, err := Parse(message)
		if err != nil {
			return
		}
		args := strings.Join(event.Args, "")
		if event.Kind >= Kinds || len(args) > MaxText || len(event.Path) > MaxText || !utf8.ValidString(args+event.Path+event.Process) {
			t.Fatalf("accepted %+v", event)
		}
	})
}
