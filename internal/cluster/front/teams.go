package front

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	reservingAtOnce = 2
	// reservePatience leaves time for the database to be found away, before the worker gives up on the front.
	reservePatience = time.Second
)

func itself(team string) string       { return team }
func teamOfName(in link.Named) string { return in.Team }

// answerTeams gives a worker what it needs of the teams that it serves.
func (f *Front) answerTeams() {
	forTeam(f, link.Team, itself, f.Store.Team)
	forTeam(f, link.Used, itself, f.Store.Used)
	forTeam(f, link.PaceStart, itself, func(ctx context.Context, team string) (link.None, error) {
		return link.None{}, f.control.PaceStart(ctx, team)
	})
	forTeam(f, link.Baseline, teamOfName, func(ctx context.Context, in link.Named) (store.Baseline, error) {
		return f.Store.Baseline(ctx, in.Team, in.Name)
	})
	forTeam(f, link.PutBaseline, func(b store.Baseline) string { return b.Team }, func(ctx context.Context, b store.Baseline) (link.None, error) {
		return link.None{}, f.Store.PutBaseline(ctx, b)
	})
	obey(f, link.Reserve, func(ctx context.Context, w *Worker, record store.Sandbox) error {
		if err := w.May(ctx, record.Team); err != nil {
			return err
		}
		// A reservation takes the place of its sandbox's row in the count.
		row, err := f.Store.Sandbox(ctx, record.ID)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if limits := record.Profile.Limits; limits.CPUs < 0 || limits.Memory < 0 || err == nil && (row.Epoch != w.Epoch || row.Team != record.Team) {
			return fault.New(fault.Forbidden, "a worker reserves room only for its own sandboxes")
		}
		defer f.queueToReserve(record.Team)()
		if err := f.Store.UnreserveFor(ctx, record.ID, w.Holder()); err != nil { // or a repeat would count it twice
			return err
		}
		record.Node = w.Holder()
		return f.Store.Reserve(ctx, record)
	})
	obey(f, link.Unreserve, func(ctx context.Context, w *Worker, id string) error {
		return f.Store.UnreserveFor(ctx, id, w.Holder())
	})
	obey(f, link.AddUse, func(ctx context.Context, w *Worker, all []store.UseBy) error {
		for _, use := range all {
			if err := w.May(ctx, use.Team); err != nil {
				return err
			}
		}
		return f.Store.AddUseOnce(ctx, w.Epoch, slices.DeleteFunc(all, func(use store.UseBy) bool {
			return min(use.SandboxSeconds, use.CPUSeconds, use.MemoryGiBSeconds, use.ReservedGiBSeconds, float64(use.EgressBytes)) < 0
		}))
	})
	answer(f, link.Standings, f.standings)
	answer(f, link.Secret, f.secret)
	answer(f, link.Secrets, f.secrets)
}

// queueToReserve keeps a team's starts, which take its lock in turn, from waiting for that on all of the front's connections.
func (f *Front) queueToReserve(team string) (leave func()) {
	found, _ := f.reserving.LoadOrStore(team, make(chan struct{}, reservingAtOnce))
	places := found.(chan struct{})
	select {
	case places <- struct{}{}:
		return func() { <-places }
	case <-time.After(reservePatience):
		return func() {}
	}
}

func (f *Front) standings(ctx context.Context, w *Worker, credentials []string) (map[string]control.Standing, error) {
	if len(credentials) > control.MaxStandings {
		return nil, fault.New(fault.TooLarge, "a worker may ask about %d credentials at once", control.MaxStandings)
	}
	standings, err := f.control.Standings(ctx, credentials)
	for name, standing := range standings {
		if standing.Team == "" {
			continue
		}
		if serves, err := w.has(ctx, standing.Team); err != nil {
			return nil, err
		} else if !serves {
			delete(standings, name)
		}
	}
	return standings, err
}

func (f *Front) secret(ctx context.Context, w *Worker, in link.Named) (store.Secret, error) {
	held, err := w.things(ctx, in.Team, false)
	if err != nil {
		return store.Secret{}, err
	}
	if slices.Contains(held, aReference+in.Name) { // which spares the check below a second reading
		if found, err := f.control.SecretForWorker(ctx, in.Team, in.Name); err != nil || found.Binding == "" {
			return found, err
		}
	}
	byRule, err := w.has(ctx, in.Team, aSecret+in.Name)
	if err == nil && !byRule {
		err = w.May(ctx, in.Team, aReference+in.Name)
	}
	if err != nil {
		return store.Secret{}, err
	}
	found, err := f.control.SecretForWorker(ctx, in.Team, in.Name)
	if err == nil && !byRule && found.Binding != "" {
		return store.Secret{}, control.ErrOperatorsSecret(found.Name)
	}
	return found, err
}

func (f *Front) secrets(ctx context.Context, w *Worker, team string) (link.Given, error) {
	count, err := f.Store.CountSecrets(ctx, team)
	if _, serves := w.access.given.Load(grantKey{team, itsTeam}); err != nil || serves && count == 0 {
		return link.Given{}, err
	}
	var all []store.Secret
	things, err := w.things(ctx, team, false)
	for _, thing := range things {
		name, isSecret := strings.CutPrefix(thing, aSecret)
		if !isSecret {
			continue
		}
		name, byCaller := strings.CutPrefix(name, control.Referenced)
		switch found, err := f.control.SecretForWorker(ctx, team, name); {
		case byCaller && found.Binding != "":
		case err == nil && !slices.ContainsFunc(all, func(s store.Secret) bool { return s.ID == found.ID }):
			all = append(all, found)
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return link.Given{}, err
		}
	}
	return link.Given{Secrets: all, Partial: things == nil || len(all) < count}, err
}
