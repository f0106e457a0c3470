package store

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// large fits no 32 bits, and no float.
const large = 1<<53 + 1

func TestEveryChangeToASandboxIsKept(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		b := Sandbox{
			ID: "b", Team: "team", Principal: "ann", Epoch: large, State: Running, StartedAt: start, EndAt: start,
			Request: Request{"key", "hash"}, Mounts: []Mount{{Name: "v", Path: "/v"}}, Provenance: Provenance{KeyID: "k"},
		}
		must(t, s.AddSandbox(ctx, b))
		other := add(t, s, "other", "team", "node", 1)
		b.State, b.PausedAt, b.PausedFor, b.Notice, b.Profile.Limits.Memory = Paused, start, 1000*time.Hour, "notice", 64*policy.GiB
		b.Network, b.Holders, b.Marks = "sealed", []string{"k2"}, policy.Marks{Private: "a volume"}
		must(t, errors.Join(s.SetState(ctx, b), s.SetNetwork(ctx, "b", large, b.Network),
			s.SetHolders(ctx, "b", large, b.Holders), s.SetMarks(ctx, "b", large, b.Marks), s.Sync(ctx)))
		for _, err := range []error{s.SetNetwork(ctx, "b", 1, ""), s.SetHolders(ctx, "b", 1, nil), s.SetMarks(ctx, "b", 1, policy.Marks{})} {
			expectNotFound(t, err)
		}
		of(s.SandboxesOfRequest(ctx, "team", "ann", "key")).is(t, []Sandbox{b})
		of(s.SandboxesOfRequest(ctx, "team", "agent", "")).is(t, nil)

		other.Profile.Limits.Memory = 32 * policy.GiB
		must(t, s.Recount(ctx, "node", []Sandbox{other}))
		of(s.Used(ctx, "team")).is(t, Amounts{
			RunningSandboxes: 1, KeptSandboxes: 2, CPUs: 0.5, MemoryBytes: 32 << 30, Snapshots: 0, Volumes: 0, VolumeBytes: 0, Templates: 0, Builds: 0,
		})
		must(t, errors.Join(s.EndSandbox(ctx, "b", large, start, "killed"), s.EndSandbox(ctx, "other", 1, start, "killed")))
		ended, err := s.EndedSandboxes(ctx, "team", 1)
		expectIDs(t, ended, err, "other")
	})
}

func TestARemovedTeamLosesItsKeysAndKeepsItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		team := Team{Name: "a", Profiles: []string{"p"}, Quotas: Amounts{CPUs: 0.1}, CreatedAt: start}
		key := Key{ID: "k", Team: "a", Hash: "h", CreatedAt: start, ExpiresAt: start, Profiles: []string{}}
		must(t, errors.Join(s.AddTeam(ctx, team), s.PutKey(ctx, key)))
		of(s.Team(ctx, "a")).is(t, team)
		of(s.Key(ctx, "k")).is(t, key)
		must(t, s.RemoveTeam(ctx, "a"))
		of(s.Keys(ctx, "a")).is(t, nil)
		of(s.Teams(ctx)).is(t, []Team{{Name: "default", Quotas: Amounts{}}})
		expectNotFound(t, s.AddTeam(ctx, team))
		expectNotFound(t, s.ChangeTeam(ctx, "a", func(*Team) {}))
		if err := s.PutKey(ctx, key); !errors.Is(err, ErrTeamRemoved) {
			t.Errorf("got %v", err)
		}
	})
}

func TestEveryChangeToSecretsChangesTheirVersion(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		of(s.SecretsVersion(ctx, "team")).is(t, SecretsVersion{})
		secret := func(id string, version int64, at time.Duration) Secret {
			return Secret{ID: id, Team: "team", Name: "name-" + id, Sealed: "s", Version: version, CreatedAt: start, UpdatedAt: start.Add(at)}
		}
		seen := map[SecretsVersion]bool{{}: true}
		changes := func(err error) {
			t.Helper()
			must(t, err)
			version := of(s.SecretsVersion(ctx, "team")).must(t)
			if seen[version] {
				t.Errorf("%v is not new", version)
			}
			seen[version] = true
		}
		changes(s.PutSecret(ctx, secret("a", large, time.Minute))) // by a front whose clock is ahead
		changes(s.PutSecret(ctx, secret("a", large+1, time.Minute)))
		changes(s.PutSecret(ctx, secret("b", 1, 0)))
		changes(errors.Join(s.DeleteSecret(ctx, "b"), s.PutSecret(ctx, secret("c", 1, time.Second))))
		of(s.Secret(ctx, "team", "name-c")).is(t, secret("c", 1, time.Second))
		of(s.CountSecrets(ctx, "team")).is(t, 2)
		expectNotFound(t, s.DeleteSecret(ctx, "b"))
	})
}

func TestASessionLastsUntilItIsDeletedOrSweptAway(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, later := t.Context(), start.Add(time.Hour)
		a := Session{ID: "a", Hash: "ha", Team: "one", Person: Person{Subject: "ann"}, CreatedAt: start, ExpiresAt: later}
		b := Session{ID: "b", Hash: "hb", Team: "two", CreatedAt: start.Add(time.Second), ExpiresAt: later}
		of(s.AddSession(ctx, a, 1)).is(t, nil)
		of(s.AddSession(ctx, b, 1)).is(t, nil)
		of(s.SessionByHash(ctx, "ha")).is(t, a)
		of(s.Sessions(ctx, "")).is(t, []Session{b, a})
		of(s.Sessions(ctx, "one")).is(t, []Session{a})
		expectNotFound(t, s.DeleteSession(ctx, "one", "b"))
		must(t, s.DeleteSession(ctx, "two", "b"))
		of(s.AddSession(ctx, Session{ID: "c", Hash: "hc", CreatedAt: later}, 1)).is(t, []Session{a})
	})
}

func TestSnapshotsVolumesAndBaselinesAreKeptWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		older := Snapshot{ID: "older", Team: "team", Node: "node", Name: "name", Mounts: []Mount{{Name: "v"}}, CreatedAt: start}
		newer := Snapshot{ID: "newer", Team: "team", Name: "name", CreatedAt: start.Add(time.Second)}
		must(t, errors.Join(s.AddSnapshot(ctx, older), s.AddSnapshot(ctx, newer)))
		of(s.SnapshotsCalled(ctx, "team", "name")).is(t, []Snapshot{newer, older})
		of(s.SnapshotsOfNode(ctx, "node")).is(t, []Snapshot{older})
		must(t, s.DeleteSnapshot(ctx, "newer"))
		of(s.Snapshots(ctx, "team")).is(t, []Snapshot{older})

		v := Volume{ID: "id", Team: "team", Name: "name", CreatedAt: start}
		must(t, errors.Join(s.AddVolume(ctx, v, 9), s.AddVolume(ctx, Volume{ID: "vast", Team: "team", Quota: policy.Quota{Size: math.MaxInt64}}, 9)))
		expectNotFound(t, s.AddVolume(ctx, Volume{ID: "second", Team: "team", Name: "name"}, 9))
		if err := s.AddVolume(ctx, Volume{ID: "third", Team: "team", Name: "third"}, 2); !errors.Is(err, ErrManyVolumes) {
			t.Errorf("one too many gave %v", err)
		}
		was := v
		v.Quota, v.ReadOnly, v.Private = policy.Quota{Size: large, Files: large}, true, true
		must(t, s.SetVolumeLimits(ctx, was, v))
		expectNotFound(t, s.SetVolumeLimits(ctx, was, was))
		of(s.Volume(ctx, "team", "name")).is(t, v)
		of(s.VolumeByID(ctx, "id")).is(t, v)
		must(t, s.DeleteVolume(ctx, "id"))
		expectNotFound(t, of(s.Volume(ctx, "team", "id")).err)

		must(t, errors.Join(s.PutBaseline(ctx, Baseline{"team", "ann", large, "first"}), s.PutBaseline(ctx, Baseline{"team", "ann", large + 1, "second"})))
		expectNotFound(t, s.PutBaseline(ctx, Baseline{"team", "ann", large + 1, "late"}))
		of(s.Baseline(ctx, "team", "ann")).is(t, Baseline{"team", "ann", large + 2, "second"})
	})
}

func TestUseIsExactOverLongSpans(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, span, use := t.Context(), 30*24*time.Hour, Use{CPUSeconds: 0.1, EgressBytes: large}
		from := time.UnixMilli(600 * span.Milliseconds()).UTC()
		must(t, s.AddUse(ctx, []UseBy{{"team", "ann", from.Add(span - 1), use}}))
		of(s.Uses(ctx, UseQuery{To: start, Span: span, Limit: 1})).is(t, []UseBy{{"team", "", from, use}})
	})
}

// running adds a build that has started.
func running(t *testing.T, s *Store, template, id string, tags ...string) Build {
	t.Helper()
	b := Build{ID: id, Template: template, Team: "default", Tags: tags, CPUs: 0.1, Memory: large, Result: "result of " + id, Size: large, CreatedAt: start}
	must(t, errors.Join(s.AddBuild(t.Context(), b), s.StartBuild(t.Context(), b)))
	return b
}

func TestABuildKeepsItsResultWhileItHasATag(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		template := Template{ID: "t", Team: "default", Name: "name", Protected: true, CreatedAt: start}
		of(s.EnsureTemplate(ctx, template)).is(t, template)
		of(s.EnsureTemplate(ctx, Template{ID: "u", Team: "default", Name: "name"})).is(t, template)
		template.Public = true
		must(t, s.PublishTemplate(ctx, "t", true))
		of(s.Template(ctx, "default", "name")).is(t, template)
		of(s.CountTemplates(ctx, "default")).is(t, 1)

		first, second := running(t, s, "t", "first", "latest"), running(t, s, "t", "second", "latest")
		expectNotFound(t, s.StartBuild(ctx, first))
		must(t, errors.Join(s.FinishBuild(ctx, first), s.PutTags(ctx, first, "ann", []string{"v1"}), s.FinishBuild(ctx, second)))
		stored := of(s.TaggedBuild(ctx, "t", "v1"))
		first.Status, first.UpdatedAt = BuildReady, stored.value.UpdatedAt
		stored.is(t, first)
		expectNotFound(t, s.DeleteTags(ctx, "t", []string{"latest", "unknown"}))
		must(t, s.DeleteTags(ctx, "t", []string{"v1"}))
		of(s.BuildResults(ctx)).is(t, []string{second.Result})
		expectNotFound(t, s.PutTags(ctx, first, "ann", []string{"v1"}))

		for i := range keptBuilds {
			must(t, s.AddBuild(ctx, Build{ID: fmt.Sprint(i), Template: "t", CreatedAt: start.Add(time.Second)}))
		}
		of(s.ForgetOldBuilds(ctx, "t")).is(t, []string{"first"})
		must(t, s.DeleteTemplate(ctx, "t"))
		expectNotFound(t, s.AddBuild(ctx, first))
		of(s.Builds(ctx, "t")).is(t, nil)
		of(s.Tags(ctx, "t")).is(t, nil)
	})
}

func names[T any](o outcome[[]T], name func(T) string) (all outcome[[]string]) {
	for _, record := range o.value {
		all.value = append(all.value, name(record))
	}
	all.err = o.err
	return all
}

func TestListsAreInTheOrderOfBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx, want := t.Context(), []string{"B", "a-c", "a_b", "ab", "default", "z", "é"}
		for _, n := range want {
			if n != "default" {
				must(t, s.AddTeam(ctx, Team{Name: n}))
			}
			add(t, s, n, "team", "node", 1)
			of(s.EnsureTemplate(ctx, Template{ID: n, Team: "team", Name: n})).must(t)
			of(s.AddSession(ctx, Session{ID: n, Hash: n, Team: "team", CreatedAt: start, ExpiresAt: start.Add(time.Hour)}, 100)).must(t)
			must(t, errors.Join(s.PutKey(ctx, Key{ID: n, Team: "team", Hash: n}), s.PutSecret(ctx, Secret{ID: n, Team: "team", Name: n}),
				s.AddVolume(ctx, Volume{ID: n, Team: "team", Name: n}, 1000), s.PutBaseline(ctx, Baseline{Team: "team", Principal: n}),
				s.AddUse(ctx, []UseBy{{Team: "team", Principal: n, At: start}}), s.FinishBuild(ctx, running(t, s, "B", n, n))))
		}
		names(of(s.Teams(ctx)), func(r Team) string { return r.Name }).is(t, want)
		names(of(s.LiveSandboxes(ctx, "team")), func(r Sandbox) string { return r.ID }).is(t, want)
		names(of(s.Templates(ctx, "team")), func(r Template) string { return r.Name }).is(t, want)
		names(of(s.Sessions(ctx, "team")), func(r Session) string { return r.ID }).is(t, want)
		names(of(s.Keys(ctx, "team")), func(r Key) string { return r.ID }).is(t, want)
		names(of(s.Secrets(ctx, "team")), func(r Secret) string { return r.Name }).is(t, want)
		names(of(s.Volumes(ctx, "team")), func(r Volume) string { return r.Name }).is(t, want)
		names(of(s.Baselines(ctx, "team")), func(r Baseline) string { return r.Principal }).is(t, want)
		names(of(s.Builds(ctx, "B")), func(r Build) string { return r.ID }).is(t, want)
		names(of(s.Tags(ctx, "B")), func(r Tag) string { return r.Name }).is(t, want)
		uses := of(s.Uses(ctx, UseQuery{To: start.Add(time.Hour), ByPrincipal: true, Limit: 100}))
		names(uses, func(r UseBy) string { return r.Principal }).is(t, want)
	})
}

var oddTexts = []string{"a\x00", "a\x00b", "a\xff", "a\xc3", "a\ufffd", "a" + escapeMark, "a" + escapeMark + "00", `a\x00'%`}

func TestAnyBytesAreText(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		of(s.EnsureTemplate(ctx, Template{ID: "a", Team: "default", Name: "a"})).must(t)
		for _, text := range oddTexts {
			expectNotFound(t, of(s.Template(ctx, "default", text)).err)
			expectNotFound(t, s.DeleteTemplate(ctx, text))
			template := Template{ID: text, Team: "default", Name: text, CreatedAt: start}
			of(s.EnsureTemplate(ctx, template)).is(t, template)
			of(s.Template(ctx, "default", text)).is(t, template)

			must(t, s.FailBuild(ctx, running(t, s, "a", text).ID, "1", text))
			if b := of(s.Build(ctx, "a", text)).must(t); b.Reason != text || b.Status != BuildFailed {
				t.Errorf("got %+v", b)
			}
		}
	})
}

func TestEscapedTextSuitsPostgresAndComesBack(t *testing.T) {
	piece := rapid.SampledFrom(append([]string{"0", "f", "é", escapeMark[:1], escapeMark[1:]}, oddTexts...))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.OneOf(piece, rapid.String())).Draw(t, "pieces"), "")
		escaped := escapeText(text)
		if !utf8.ValidString(escaped) || strings.Contains(escaped, "\x00") || unescapeText(escaped) != text {
			t.Fatalf("%q became %q, then %q", text, escaped, unescapeText(escaped))
		}
	})
}
