package control

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// seedVariable has the managed interpreters seed their generators alike.
const seedVariable = "CAISSON_SEED"

func (c *Control) library(team string) cassette.Library {
	return cassette.Library{Dir: filepath.Join(c.cassetteDir, team)}
}

// openTape opens the cassette that a sandbox's metadata names, if any.
func (c *Control) openTape(e *entry, env map[string]string) (err error) {
	library := c.library(e.record.Team)
	if e.loan != nil {
		library = e.loan.library()
	}
	record, records := e.record.Metadata[ChoiceRecord]
	replay, replays := e.record.Metadata[ChoiceReplay]
	switch {
	case records && replays:
		err = fault.New(fault.Invalid, "a sandbox records or replays, not both")
	case (records || replays) && c.isWorker() && e.loan == nil:
		err = fault.New(fault.Damaged, "the cassette could not be borrowed")
	case records:
		e.recorder, err = library.Record(record)
	case replays:
		e.player, err = library.Play(replay, env)
	}
	return err
}

// headerFor returns the start of a recording, and sets in env the seed, and a replay's handles.
func (c *Control) headerFor(e *entry, request CreateRequest, timeout time.Duration, env map[string]string) cassette.Header {
	profile := e.record.Profile
	header := cassette.Header{
		Template: e.record.Template, Seed: rand.Uint32(), Env: request.Env, Timeout: timeout.Seconds(),
		Packages: profile.UsesMirrors(request.Network), Choices: map[string]string{},
	}
	for name, value := range request.Metadata {
		if strings.HasPrefix(name, choicePrefix) && name != ChoiceRecord {
			header.Choices[name] = value
		}
	}
	header.Choices[ChoiceProfile] = profile.Name
	for _, name := range envNames(env) {
		if secret.HandlePattern.MatchString(env[name]) {
			header.Handles = append(header.Handles, name)
		}
	}
	if e.player != nil {
		header = e.player.Header
		for _, name := range header.Handles {
			env[name] = cassette.AnyHandle
		}
	}
	if e.tape() != nil {
		env[seedVariable] = strconv.FormatUint(uint64(header.Seed), 10)
	}
	return header
}

// step tells the cassette, if there is one, of a command or a cell, whose variables may hold credentials.
func (g *Guest) step(ctx context.Context, request wire.Request, env map[string]string) (*cassette.Transcript, error) {
	g.entry.player.Learn(env)
	transcript, err := g.entry.recorder.Step(request)
	if err != nil {
		return nil, err
	}
	return transcript, g.control.keepScrub(ctx, g.entry)
}

// keepScrub stores the credentials that a recorder has learned, so that it leaves them out after a restart too.
func (c *Control) keepScrub(ctx context.Context, e *entry) error {
	if e.recorder == nil {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	next := e.asked
	if next.Scrub = e.recorder.Secrets(); len(next.Scrub) <= len(e.asked.Scrub) {
		return nil
	}
	return c.replaceAsked(ctx, e, next)
}

// Cassettes lists those of the caller's team.
func (c *Control) Cassettes(by Principal) ([]cassette.Summary, error) {
	if err := c.require(by, Agent, "using cassettes"); err != nil {
		return nil, err
	}
	if c.isFront() {
		return c.workers.Cassettes(context.Background(), by.Team)
	}
	return c.library(by.Team).List()
}

// RemoveCassette deletes one.
func (c *Control) RemoveCassette(by Principal, name string) error {
	if err := c.require(by, Agent, "using cassettes"); err != nil {
		return err
	}
	if err := c.record(by.event("cassette.remove", audit.Details{"name": audit.Text(name)})); err != nil {
		return err
	}
	if c.isFront() {
		return c.workers.RemoveCassette(context.Background(), by.Team, name)
	}
	return c.library(by.Team).Remove(name)
}
