package front

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// attempt is a call that works for the worker that has been given all that it names.
type attempt struct {
	name string
	// forTeam is set if any worker that serves the team may make it.
	forTeam bool
	do      func(link.Sender) error
}

// errWithheld stands for an answer that leaves out what was asked for.
var errWithheld = fault.New(fault.Forbidden, "withheld")

func try[In, Out any](call link.Call[In, Out], in In, has ...func(Out) bool) attempt {
	return attempt{name: string(call), do: func(via link.Sender) error {
		out, err := call.Do(context.Background(), via, in)
		if err == nil && len(has) > 0 && !has[0](out) {
			return errWithheld
		}
		return err
	}}
}

func (a attempt) ofTeam() attempt {
	a.forTeam = true
	return a
}

func of[T any](id string, value T) link.Of[T] {
	return link.Of[T]{Sandbox: id, Value: value, Revision: 9}
}

// naming returns a network whose header names a secret.
func naming(name string) string {
	encoded, _ := json.Marshal(map[string]any{"network": policy.NetworkRequest{
		Headers: map[string]map[string]string{"a.example": {"Token": "${e2b.secrets." + name + "}"}},
	}})
	return base64.StdEncoding.EncodeToString(encoded)
}

func attemptsOn(row store.Sandbox, snapshot, credential string) []attempt {
	id, saved, copied := row.ID, node.SandboxPrefix+row.ID, node.SnapshotPrefix+snapshot
	withSecret, paused, set := newRow("with-secret"), row, archive.Set{About: []byte("{}")}
	withSecret.Network, paused.State = naming("token"), store.Paused
	return []attempt{
		try(link.Sandbox, id),
		try(link.TakeOn, of(id, link.None{})),
		try(link.AddSandbox, row),
		try(link.AddSandbox, withSecret),
		try(link.SetDeadline, of(id, time.Now())),
		try(link.SetNetwork, of(id, naming("token"))),
		try(link.SetMarks, of(id, policy.Marks{Private: "yes"})),
		try(link.SetHolders, of(id, []string{"key"})),
		try(link.Reserve, row),
		try(link.WasVisited, of(id, "person")),
		try(link.Activity, of(id, "first")),
		try(link.Commit, archive.Commit{Name: saved, Set: set, Writer: "writer"}),
		try(link.Lookup, archive.Lookup{Name: saved}),
		try(link.Locate, archive.Locate{Name: saved}),
		try(link.Lookup, archive.Lookup{Name: copied}),
		try(link.Locate, archive.Locate{Name: copied}),
		try(link.AddSnapshot, store.Snapshot{ID: "snap" + strings.Repeat("2", 20), Sandbox: id, Profile: row.Profile}),
		try(link.DeleteSnapshot, snapshot),
		try(link.Secret, link.Named{Team: team, Name: "token"}),
		try(link.Secrets, team, func(given link.Given) bool { return len(given.Secrets) > 0 }),
		try(link.SandboxesOfRequest, link.Request{Team: team, Key: "once"}, func(all []store.Sandbox) bool { return len(all) > 0 }),
		try(link.PutState, link.State{Record: paused, Revision: 9}),
		try(link.EndSandbox, of(id, link.End{At: time.Now()})),

		try(link.Team, team).ofTeam(),
		try(link.Used, team).ofTeam(),
		try(link.PaceStart, team).ofTeam(),
		try(link.SnapshotsCalled, link.Named{Team: team, Name: snapshot}).ofTeam(),
		try(link.PutBaseline, store.Baseline{Team: team, Principal: "agent"}).ofTeam(),
		try(link.Baseline, link.Named{Team: team, Name: "agent"}).ofTeam(),
		try(link.AddUse, []store.UseBy{{Team: team, At: time.Now()}}).ofTeam(),
		try(link.Reserve, newRow("new")).ofTeam(),
		try(link.AddSandbox, newRow("new")).ofTeam(),
		try(link.Reauthenticate, credential).ofTeam(),
		try(link.Standings, []string{credential}, func(all map[string]control.Standing) bool { return len(all) > 0 }).ofTeam(),
	}
}

func isRefusal(err error) bool {
	f, _ := fault.As(err)
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, link.ErrRetired) || fault.Is(err, fault.Forbidden) ||
		f != nil && (f.Message == errNotItsName.Error() || strings.Contains(f.Message, "has just moved"))
}

func TestAWorkerGetsAndChangesOnlyWhatItHasBeenGiven(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	owner, neighbour, stranger := f.join(), f.join(), f.join()
	admin, snapshot := control.Principal{Team: team, Name: "admin", Role: control.Admin}, "snap"+strings.Repeat("1", 20)
	_, err := f.control.CreateSecret(ctx, admin, "token", "a value of some length", nil)
	must(t, err)
	must(t, f.Store.PutKey(ctx, store.Key{ID: "k1", Team: team, Principal: "agent", Role: "agent", Hash: "hash", CreatedAt: time.Now()}))
	must(t, errors.Join(owner.Grant(ctx, team, time.Hour, aReference+"token", aSnapshot+snapshot), neighbour.Grant(ctx, team, 0)))
	row := newRow("theirs")
	row.Metadata, row.Request.Key = map[string]string{control.ChoiceOneShot: "true"}, "once"
	must(t, link.AddSandbox.Send(ctx, owner, row))
	must(t, link.Reserve.Send(ctx, owner, row))
	stored := archive.Commit{Name: node.SnapshotPrefix + snapshot, Set: archive.Set{About: []byte("{}")}, Writer: "writer"}
	must(t, link.Commit.Send(ctx, owner, stored))
	must(t, link.AddSnapshot.Send(ctx, owner, store.Snapshot{ID: snapshot, Sandbox: row.ID, Profile: row.Profile, CreatedAt: time.Now()}))

	attempts := attemptsOn(row, snapshot, "k1")
	everything := func() (all string) {
		for _, table := range []string{"sandboxes", "snapshots", "reservations", "archive_names", "baselines", "usage_hours"} {
			all += f.text(`SELECT coalesce(string_agg(t::text, ' '), '') FROM ` + table + ` t`)
		}
		return all
	}
	before := everything()
	for name, by := range map[string]*standIn{"another team's worker": stranger, "another worker of the team's": neighbour} {
		for _, a := range append(attempts, try(link.Commit, stored)) {
			if a.forTeam && by == neighbour {
				continue
			}
			if err := a.do(by); !isRefusal(err) {
				t.Errorf("%s by %s gave %v", a.name, name, err)
			}
		}
		must(t, link.Unreserve.Send(ctx, by, row.ID))
	}
	if after := everything(); after != before {
		t.Errorf("the database had\n%s\nand has\n%s", before, after)
	}
	for _, a := range attempts {
		if err := a.do(map[bool]*standIn{true: neighbour, false: owner}[a.forTeam]); err != nil {
			t.Errorf("%s by one who may gave %v", a.name, err)
		}
	}
}

// everyCall returns the names of all that the front answers.
func (f *fixture) everyCall() (names []string) {
	files, _ := filepath.Glob("../link/*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(f.t, err)
		for _, found := range regexp.MustCompile(`Call\[.*\] += "(.+)"`).FindAllStringSubmatch(string(source), -1) {
			if _, pattern := f.calls.Handler(httptest.NewRequest(http.MethodPost, "/"+found[1], nil)); pattern != "" {
				names = append(names, found[1])
			}
		}
	}
	return names
}

func TestNoCallIsTakenFromARetiredRunOrUnderAnothersToken(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	retired, posing, live := f.join(), f.join(), f.join()
	must(t, link.Leave.Send(ctx, retired, link.None{}))
	_, mac, _ := strings.Cut(posing.told.Load().Enrolment.Token, ".")
	posing.told.Store(&link.Polling{Enrolment: &link.Enrolment{Token: fmt.Sprint(live.Epoch, ".", mac)}})
	names := f.everyCall()
	if !slices.Contains(names, string(link.AppendAudit)) {
		t.Fatalf("the calls are %q", names)
	}
	for _, name := range names {
		for _, by := range []*standIn{retired, posing} {
			if _, err := by.Send(ctx, name, []byte("null")); !errors.Is(err, link.ErrRetired) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}
	if retired.poll(); !retired.told.Load().Retired {
		t.Error("its next poll did not tell it")
	}
}

func TestACallerCannotHaveAnOperatorsSecretSentToAWorker(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	w, asked := f.join(), link.Named{Team: team, Name: "bound"}
	_, err := f.control.SetSecret(ctx, control.Principal{Team: team, Role: control.Admin}, "bound", "a value of some length", secret.Binding{Place: secret.Bearer})
	must(t, err)
	header := policy.NetworkRequest{Headers: map[string]map[string]string{"a.example": {"Token": "${e2b.secrets.BOUND}"}}}
	must(t, w.Grant(ctx, team, time.Hour, named(aSecret, control.SecretsReferenced(header))...))
	if got, err := link.Secret.Do(ctx, w, asked); !fault.Is(err, fault.Invalid) || got.Sealed != "" {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := link.Secrets.Do(ctx, w, team); err != nil || got.Secrets != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	must(t, w.Grant(ctx, team, time.Hour, aSecret+"bound")) // as a rule of the policy does
	must(t, link.Secret.Send(ctx, w, asked))
}

func TestAWorkersRecordsAreTiedToTheirSandbox(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	owner, other := f.join(), f.join()
	id := owner.add(control.SandboxID(team, "known to its worker"), store.Running).ID
	must(t, errors.Join(other.Grant(ctx, team, 0), other.Grant(ctx, control.DefaultTeam, 0)))
	create := func(team, id, proof string) audit.Event {
		return audit.Event{Action: "sandbox.create", Team: team, Sandbox: id, Details: audit.Details{"proof": proof}}
	}
	cases := []struct {
		by    *standIn
		event audit.Event
		taken bool
	}{
		{owner, create(team, id, "known to its worker"), true},
		{owner, audit.Event{Action: "sandbox.end", Team: team, Sandbox: id}, true},
		{owner, audit.Event{Action: "sandbox.failed", Team: team, Sandbox: "never-started"}, true},
		{owner, audit.Event{Action: "policy.reload", Team: control.DefaultTeam}, true},
		{owner, audit.Event{Action: "sandbox.refused", Team: control.DefaultTeam}, false},
		{owner, audit.Event{Action: "policy.reload", Team: "unserved"}, false},
		{owner, audit.Event{Action: "key.create", Team: team}, false},
		{owner, audit.Event{Action: "command.start", Sandbox: id}, false},
		{other, audit.Event{Action: "port.traffic", Team: team, Sandbox: id}, true},
		{other, audit.Event{Action: "sandbox.end", Team: team, Sandbox: id}, false},
		{other, audit.Event{Action: "command.start", Team: control.DefaultTeam, Sandbox: id}, false},
		{other, create(control.DefaultTeam, id, "known to its worker"), false},
	}
	for i, c := range cases {
		line, err := json.Marshal(struct {
			Version int       `json:"v"`
			Time    time.Time `json:"time"`
			Source  string    `json:"source"`
			audit.Event
		}{1, time.Now(), string(audit.Host), c.event})
		must(t, err)
		must(t, link.AppendAudit.Send(ctx, c.by, audit.Batch{Lines: []audit.Line{{Sequence: int64(i + 1), Event: line}}}))
	}
	_, err := f.Audit.Seal(ctx)
	must(t, err)
	var logged []audit.Stored
	_, err = f.Audit.Read(ctx, audit.Query{}, func(event audit.Stored) bool {
		if event.Worker != "" {
			logged = append(logged, audit.Stored{Action: event.Action, Details: slices.Clone(event.Details)})
		}
		return true
	})
	if must(t, err); len(logged) != len(cases) {
		t.Fatalf("the log has %d", len(logged))
	}
	for i, c := range cases {
		if got := logged[i]; c.taken != (got.Action == c.event.Action) || strings.Contains(string(got.Details), "proof") {
			t.Errorf("%+v became %s %s", c.event, got.Action, got.Details)
		}
	}

	start := storetest.Stop(t)
	defer start()
	first := create(team, control.SandboxID(team, "new"), "new")
	if err := f.checkEvent(ctx, owner.Worker, &first, map[string]store.Sandbox{}); err != nil {
		t.Errorf("a create asked the database: %v", err)
	}
}
