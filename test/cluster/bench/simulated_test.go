//go:build cluster

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// These are a real worker's.
const (
	freshness        = time.Second
	longestUnchanged = time.Minute
	reviewEvery      = 3 * time.Second
	useEvery         = 10 * time.Second
)

var (
	someHex    = strings.Repeat("5e", 32)
	someDigest = "sha256:" + someHex
)

// simulated is a worker that runs no sandbox. For each request it makes the calls of a front that a real one makes.
type simulated struct {
	address   string
	run       string
	capacity  int
	profile   policy.Profile
	transport *http.Transport
	log       *audit.Remote
	calls     link.Mux
	routes    http.ServeMux
	// die ends it without a word.
	die func()

	enrolled  atomic.Pointer[link.Polling]
	caller    atomic.Pointer[control.Caller]
	team      recent[store.Team]
	secrets   recent[link.Given]
	running   atomic.Int64
	sandboxes sync.Map
}

// recent is an answer of a front's that is kept for a moment.
type recent[T any] struct {
	mu      sync.Mutex // guards the fields below
	value   T
	at      time.Time
	changes int64
}

type changesKey struct{}

func (r *recent[T]) get(ctx context.Context, call link.Call[string, T], via link.Sender, team string) (_ T, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	told, trusted := ctx.Value(changesKey{}).(control.Changes), freshness
	if told.Age < freshness {
		trusted = longestUnchanged
	}
	if told.Count != r.changes || time.Since(r.at) >= trusted {
		r.value, err = call.Do(ctx, via, team)
		r.at, r.changes = time.Now(), told.Count
	}
	return r.value, err
}

func startSimulated(b *testing.B, certificates string, capacity int) *simulated {
	identity, err := link.LoadIdentity(certificates, link.Worker, slog.Default())
	must(b, err)
	listener, err := identity.Listen(b.Context(), "127.0.0.1:0")
	must(b, err)
	rules, err := policy.Load("")
	must(b, err)
	s := &simulated{address: listener.Addr().String(), run: rand.Text(), capacity: capacity, transport: identity.Transport()}
	s.profile, err = rules.Resolve(policy.Request{})
	must(b, err)
	s.log = audit.NewRemote(func(ctx context.Context, batch audit.Batch) error { return link.AppendAudit.Send(ctx, s, batch) })
	s.calls.Log = slog.Default()
	link.Poll.Handle(&s.calls, s.poll)
	link.Glances.Handle(&s.calls, glances)
	link.Refresh.Handle(&s.calls, func(ctx context.Context, none link.None) (link.None, error) { return none, s.review(ctx) })
	for pattern, route := range map[string]func(http.ResponseWriter, *http.Request, link.Hop) error{
		"POST /v2/sandboxes": s.create, "DELETE /sandboxes/{id}": s.kill, "POST /execute": s.execute, "POST " + e2b.ProcessService + "Start": s.hold,
	} {
		s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			hop, err := link.DecodeHop(r.Header.Get(link.HopHeader))
			if err == nil {
				err = route(w, r.WithContext(context.WithValue(r.Context(), changesKey{}, hop.Changes)), hop)
			}
			if err = cmp.Or(err, s.log.Flush(context.Background())); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	ctx, stop := context.WithCancel(b.Context())
	server := &http.Server{Handler: s}
	go server.Serve(listener) //nolint:errcheck // it is closed
	go every(ctx, reviewEvery, s.review)
	go every(ctx, useEvery, s.addUse)
	s.die = func() {
		stop()
		server.Close()
		s.log.Close()
	}
	b.Cleanup(s.die)
	return s
}

func every(ctx context.Context, pause time.Duration, task func(context.Context) error) {
	for ticks := time.Tick(pause); ctx.Err() == nil; <-ticks {
		if err := task(ctx); err != nil && ctx.Err() == nil {
			slog.Error("a simulated worker's call failed", "error", err)
		}
	}
}

func (s *simulated) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get(link.HopHeader) == "" {
		s.calls.ServeHTTP(w, r)
	} else {
		s.routes.ServeHTTP(w, r)
	}
}

// Send implements link.Sender.
func (s *simulated) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	by := s.enrolled.Load()
	return link.Post(ctx, s.transport, by.Front, name, http.Header{link.WorkerHeader: {by.Enrolment.Token}}, body)
}

func (s *simulated) poll(_ context.Context, polling link.Polling) (link.Status, error) {
	if polling.Enrolment != nil {
		s.enrolled.Store(&polling)
	}
	enrolled, running := s.enrolled.Load() != nil, int(s.running.Load())
	load := control.Load{Stats: node.Stats{Capacity: s.capacity, Running: running, Ready: true, Warm: true}, Room: s.capacity - running}
	for _, name := range []string{template.Base, template.CodeInterpreter} {
		load.Pools = append(load.Pools, node.PoolStatus{Template: name, BuiltIn: true, Profile: s.profile.Name, Tier: s.profile.Tier, Ready: 2, Size: 2, Pinned: true})
	}
	features := strings.Fields(strings.Repeat("feature ", 100)) // about as many as a server's CPU has
	load.Capabilities.Tiers = map[string]node.TierCapabilities{s.profile.Tier: {CPUFeatures: features}}
	return link.Status{Protocol: link.Protocol, Version: "simulated", Run: s.run, Enrolled: enrolled, Taking: enrolled, Load: load}, nil
}

// glances have the five minutes of samples that the console draws.
func glances(_ context.Context, in link.Glancing) (map[string]control.Glance, error) {
	all, sample := map[string]control.Glance{}, node.Sample{Unix: time.Now().Unix(), CPUs: 0.125, Memory: 100 << 20}
	for _, id := range in.Sandboxes {
		all[id] = control.Glance{Samples: slices.Repeat([]node.Sample{sample}, 60)}
	}
	return all, nil
}

func (s *simulated) review(ctx context.Context) error {
	if by := s.caller.Load(); by != nil {
		return link.Standings.Send(ctx, s, []string{by.Credential})
	}
	return nil
}

func (s *simulated) addUse(ctx context.Context) error {
	by := s.caller.Load()
	if by == nil {
		return nil
	}
	use := store.Use{SandboxSeconds: float64(s.running.Load()) * useEvery.Seconds()}
	return link.AddUse.Send(ctx, s, []store.UseBy{{Team: by.Team, Principal: by.Name, At: time.Now(), Use: use}})
}

// record first asks for the secrets that it would mask.
func (s *simulated) record(ctx context.Context, to func(audit.Event) error, of *store.Sandbox, action string, details audit.Details) error {
	if _, err := s.secrets.get(ctx, link.Secrets, s, of.Team); err != nil {
		return err
	}
	return to(audit.Event{
		Action: action, Team: of.Team, Principal: of.Principal, Key: of.Provenance.KeyID, Sandbox: of.ID, Policy: someDigest, Image: someDigest, Details: details,
	})
}

func (s *simulated) create(w http.ResponseWriter, r *http.Request, hop link.Hop) (err error) {
	var request e2b.CreateRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	ctx, by, now, proof := r.Context(), hop.Caller, time.Now(), rand.Text()
	s.caller.Store(by)
	row := &store.Sandbox{
		ID: control.SandboxID(by.Team, proof), Team: by.Team, Principal: by.Name, Template: request.TemplateID, Profile: s.profile,
		Metadata: request.Metadata, State: store.Running, StartedAt: now, EndAt: now.Add(time.Hour),
		TokenKey:   base64.StdEncoding.EncodeToString([]byte(someHex)),
		Provenance: store.Provenance{KeyID: by.KeyID, Credential: by.Credential, Image: someDigest},
	}
	team, err := s.team.get(ctx, link.Team, s, by.Team)
	if err != nil {
		return err
	}
	if len(team.Quotas) > 0 {
		if err := link.Reserve.Send(ctx, s, store.Sandbox{ID: row.ID, Team: row.Team, State: row.State, Profile: row.Profile}); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, link.Unreserve.Send(ctx, s, row.ID)) }()
	}
	details := audit.Details{"template": row.Template, "profile": row.Profile, "timeout": 3600, "metadata": row.Metadata, "env": nil, "network": nil, "proof": proof}
	if err := s.record(ctx, s.log.Record, row, "sandbox.create", details); err != nil {
		return err
	}
	if err := link.AddSandbox.Send(ctx, s, *row); err != nil {
		return err
	}
	s.sandboxes.Store(row.ID, row)
	s.running.Add(1)
	httpio.WriteJSON(w, http.StatusCreated, e2b.Sandbox{SandboxID: row.ID, TemplateID: row.Template, ClientID: s.address, StartedAt: now, EndAt: row.EndAt})
	return nil
}

var errNotHere = errors.New("the front chose the wrong worker")

func (s *simulated) kill(w http.ResponseWriter, r *http.Request, hop link.Hop) error {
	found, ok := s.sandboxes.LoadAndDelete(hop.Sandbox)
	if !ok {
		return errNotHere
	}
	s.running.Add(-1)
	ctx, row, cause := r.Context(), found.(*store.Sandbox), string(node.Killed)
	// A real one ends the sandbox between the two records, so they do not share a commit.
	err := cmp.Or(s.record(ctx, s.log.Record, row, "sandbox.kill", nil), s.record(ctx, s.log.Note, row, "sandbox.end", audit.Details{"cause": cause}),
		link.EndSandbox.Send(ctx, s, link.Of[link.End]{Sandbox: row.ID, Value: link.End{At: time.Now(), Cause: cause}}))
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (s *simulated) execute(w http.ResponseWriter, r *http.Request, hop link.Hop) error {
	found, ok := s.sandboxes.Load(hop.Sandbox)
	var request e2b.ExecuteRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || !ok {
		return cmp.Or(err, errNotHere)
	}
	ctx, row, call := r.Context(), found.(*store.Sandbox), rand.Text()[:8]
	if err := s.record(ctx, s.log.Record, row, "cell.start", audit.Details{"call": call, "code": *request.Code, "context": "", "language": "python", "env": nil}); err != nil {
		return err
	}
	for _, line := range []string{`{"type":"number_of_executions","execution_count":1}`, `{"type":"result","text":"6"}`, `{"type":"end_of_execution"}`} {
		fmt.Fprintln(w, line)
		if err := http.NewResponseController(w).Flush(); err != nil {
			return err
		}
	}
	return s.record(ctx, s.log.Note, row, "cell.end", audit.Details{"call": call, "raised": false, "kernelDied": false, "limit": ""})
}

// hold is a command that has started, and says no more.
func (s *simulated) hold(w http.ResponseWriter, r *http.Request, _ link.Hop) error {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return err
	}
	_, err := w.Write(e2b.Frame(0, map[string]any{"event": map[string]any{"start": map[string]int{"pid": 1}}}))
	if err = cmp.Or(err, http.NewResponseController(w).Flush()); err == nil {
		<-r.Context().Done()
	}
	return err
}
