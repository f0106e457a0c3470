package roster

import (
	"errors"
	"strconv"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func TestCreatesThatAllSawRoomStillKeepToTheLimit(t *testing.T) {
	var contexts Contexts[string]
	for i := range maxContexts - 1 {
		testmain.Must(t, contexts.Add(strconv.Itoa(i), "earlier"))
	}
	testmain.Must(t, errors.Join(contexts.CheckRoom(), contexts.CheckRoom(), contexts.Add("first", "first")))
	if err := contexts.Add("second", "second"); err == nil || contexts.CheckRoom() == nil {
		t.Fatalf("there is room beside %d contexts", len(contexts.All()))
	}
	contexts.Remove("0")
	testmain.Must(t, contexts.Add("second", "second"))
	if found, err := contexts.Find("first"); found != "first" || err != nil {
		t.Errorf("got %q, %v", found, err)
	}
	if _, err := contexts.Find("0"); err == nil {
		t.Error("a removed context is found")
	}
}

func TestADefaultContextIsMadeOnce(t *testing.T) {
	var contexts Contexts[*wire.Context]
	create := func(spec wire.Context) *wire.Context { return &spec }
	first := contexts.Default("bash", create)
	if again := contexts.Default("bash", create); again != first || first.ID != "default-bash" {
		t.Errorf("got %+v, and then %+v", first, again)
	}
}

func TestACommandIsFoundByItsPIDOrElseItsTag(t *testing.T) {
	var commands Commands[string]
	commands.Add(wire.Process{PID: 9, Command: wire.Command{Tag: "server"}}, "tagged")
	commands.Add(wire.Process{PID: 4}, "plain")
	for selector, want := range map[wire.Selector]string{
		{PID: 4}: "plain", {Tag: "server"}: "tagged", {PID: 4, Tag: "server"}: "plain", {PID: 5, Tag: "server"}: "", {}: "",
	} {
		if got, err := commands.Find(selector); got != want || (err == nil) != (want != "") {
			t.Errorf("%+v gave %q, %v", selector, got, err)
		}
	}
	if list := commands.List(); len(list) != 2 || list[0].PID != 4 {
		t.Errorf("got %+v", list)
	}
	commands.Remove("plain")
	if list := commands.List(); len(list) != 1 || list[0].PID != 9 {
		t.Errorf("after a removal, got %+v", list)
	}
}
