package control

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	alertRaised = "alert.raised"
	// lateEvents is how long after a sandbox's end its events are still judged by its profile.
	lateEvents = 10 * time.Second
	// A webhook is tried for webhookPatience, and for lastWebhookPatience once Caisson is stopping.
	webhookPatience, lastWebhookPatience = time.Hour, 3 * time.Second
	maxDeliveries                        = 256
)

// alerts is the state of alerting. Its locks are taken last, and never held across a wait.
type alerts struct {
	// watches holds a *watch for each sandbox by its ID, and for each keyScope.
	watches sync.Map
	drift   driftQueue

	// These are the goroutines that act on sandboxes, on baselines and on the webhook.
	stops, learning, deliveries crew
	delivering                  atomic.Int64
	// closing is closed when Caisson starts to stop, and giveUp ends the deliveries.
	closing   chan struct{}
	deliverIn context.Context
	giveUp    context.CancelFunc
}

// crew is a WaitGroup that turns work away once it has been waited for.
type crew struct {
	mu     sync.Mutex
	closed bool
	work   sync.WaitGroup
}

func (c *crew) start(job func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.work.Go(job)
	}
	return !c.closed
}

func (c *crew) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.work.Wait()
}

// keyScope stands in for a sandbox where an event has none.
type keyScope struct{ team, principal, profile string }

// watch is one sandbox, or one keyScope, as alerts see it.
type watch struct {
	keyScope
	current atomic.Pointer[alert.Settings]
	// These are zero for a keyScope.
	sandbox string
	entry   *entry
	oneShot bool
	isBuild bool
	worked  atomic.Bool
	// settingUp is set while Caisson itself copies files in.
	settingUp atomic.Bool

	mu      sync.Mutex // guards the fields below
	repeats alert.Repeats
	// stop is the strongest action under way or in force, stopKind its alert, and stopped closes when it has been taken.
	stop     alert.Action
	stopKind alert.Kind
	stopped  chan struct{}
	ended    bool
	deadline *time.Timer
	sampler  *time.Timer
}

func (w *watch) event(action string, details audit.Details) audit.Event {
	return audit.Event{Action: action, Team: w.team, Principal: w.principal, Sandbox: w.sandbox, Details: details}
}

func (c *Control) openAlerts() error {
	c.alerts.closing = make(chan struct{})
	c.alerts.deliverIn, c.alerts.giveUp = context.WithCancel(context.Background())
	if c.policy().Alerts.Webhook == "" || c.isWorker() {
		return nil
	}
	_, err := c.webhookKey() // now, so that the receiver can be given it before the first call
	return err
}

// closeAlerts follows the node's close, whose last events may raise some.
func (c *Control) closeAlerts() {
	close(c.alerts.closing)
	c.alerts.learning.close()
	for _, w := range c.alerts.watches.Range {
		c.endWatch(w.(*watch))
	}
	defer time.AfterFunc(lastWebhookPatience, c.alerts.giveUp).Stop()
	c.alerts.deliveries.close()
	c.alerts.giveUp()
}

// watchSandbox comes before a sandbox's first event. Nothing else may be changing its record.
func (c *Control) watchSandbox(e *entry, isBuild bool) {
	record := &e.record
	w := &watch{
		keyScope: keyScope{record.Team, record.Principal, record.Profile.Name},
		sandbox:  record.ID, entry: e, oneShot: isOneShot(*record), isBuild: isBuild,
	}
	w.follow(*record)
	c.alerts.watches.Store(record.ID, w)
}

// dropWatch leaves time for late events, and leaves alone the watch of a sandbox that has come back.
func (c *Control) dropWatch(w *watch) {
	c.endWatch(w)
	time.AfterFunc(lateEvents, func() { c.alerts.watches.CompareAndDelete(w.sandbox, w) })
}

func (w *watch) settings() *alert.Settings { return w.current.Load() }

// follow takes the settings of a sandbox's profile.
func (w *watch) follow(record store.Sandbox) {
	settings := record.Profile.Alerts
	expected := slices.Clip(settings.ExpectedPaths)
	for _, mount := range record.Mounts {
		expected = append(expected, alert.Folder(mount.Path))
	}
	if settings.ExpectedPaths = expected; w.isBuild {
		settings.ExpectedPaths, settings.WatchedPaths = []alert.PathPattern{"/"}, nil // changing the system is what it is for
	}
	w.current.Store(&settings)
}

func (c *Control) watchOf(sandbox string) *watch {
	found, _ := c.alerts.watches.Load(sandbox)
	w, _ := found.(*watch)
	return w
}

func (c *Control) watchFor(team, principal, profile, sandbox string) *watch {
	if w := c.watchOf(sandbox); w != nil && w.team == team {
		return w
	}
	profile, settings := c.policy().AlertsOf(profile)
	scope := keyScope{team, principal, profile}
	fresh := &watch{keyScope: scope}
	fresh.current.Store(&settings)
	found, _ := c.alerts.watches.LoadOrStore(scope, fresh)
	return found.(*watch)
}

// endWatch records the repeats that no later alert will tell of.
func (c *Control) endWatch(w *watch) {
	w.mu.Lock()
	w.ended = true
	stopTimers(w.deadline, w.sampler)
	w.mu.Unlock()
	c.forgetRepeats(w)
}

func (c *Control) forgetRepeats(w *watch) {
	w.mu.Lock()
	folded := w.repeats.Reset()
	w.mu.Unlock()
	if folded != nil {
		c.note(w.event("alert.repeats", audit.Details{"counts": folded}))
	}
}

// observe sees every event, under whatever locks its source holds. So it waits for nothing.
func (c *Control) observe(event audit.Event) {
	w := c.watchOf(event.Sandbox)
	if w == nil {
		if event.Team == "" || !alert.IsUse(event.Action) && !alert.IsFinding(event.Action) {
			return
		}
		if c.isFront() && event.Sandbox != "" {
			return // its worker judges it
		}
		profile, _ := event.Details["profile"].(string)
		w = c.watchFor(event.Team, event.Principal, profile, "")
	}
	switch action := event.Action; {
	case action == "sandbox.end" || action == "sandbox.failed":
		c.dropWatch(w)
	case action == "sandbox.create" && !w.oneShot, alert.IsUse(action):
		c.noteUse(w, event)
	case w.settingUp.Load() && (action == "trace.open" || action == "trace.change"):
		return
	case alert.IsWork(action):
		w.worked.Store(true)
	}
	if found, raised := w.settings().Judge(event.Action, alert.Details(event.Details)); raised {
		c.raise(w, found)
	}
}

// alert raises one for a sandbox, or without one for a principal under a profile, and returns its action.
// It waits for nothing. Where there is no sandbox, it is for the caller to stop the work.
func (c *Control) alert(by Principal, profile, sandbox string, a alert.Alert) alert.Action {
	return c.raise(c.watchFor(by.Team, by.Name, profile, sandbox), a)
}

func (c *Control) raise(w *watch, a alert.Alert) alert.Action {
	action := w.settings().ActionFor(a.Kind)
	if action == alert.Off {
		return action
	}
	if action == alert.Pause && w.oneShot {
		action = alert.Kill // it has nowhere to be kept
	}
	now := time.Now().UTC()
	w.mu.Lock()
	isNews, folded := w.repeats.Admit(now, a)
	w.mu.Unlock()
	if isNews {
		told := Alert{
			ID: "al" + randomHex(6), Time: now, Kind: a.Kind, Action: action, Message: a.Summary,
			Sandbox: w.sandbox, Principal: w.principal, Profile: w.profile, Repeats: folded,
		}
		c.note(w.event(alertRaised, audit.Details{
			"alert": told.ID, "kind": string(a.Kind), "action": string(action), "message": a.Summary, "subject": audit.Text(a.Subject),
			"profile": w.profile, "repeats": folded,
		}))
		if action.Notifies() && c.policy().Alerts.Webhook != "" {
			c.deliverAlert(w, told)
		}
	}
	if action.Stops() && w.entry != nil {
		c.stopSoon(w, a.Kind, action)
	}
	return action
}

// deliverAlert leaves out the subject. A guest chooses those words, and could send its data out in them.
func (c *Control) deliverAlert(w *watch, told Alert) {
	undelivered := func(reason string) {
		c.alerts.delivering.Add(-1)
		c.note(w.event("alert.undelivered", audit.Details{"alert": told.ID, "error": reason}))
	}
	if c.alerts.delivering.Add(1) > maxDeliveries {
		undelivered("too many alerts are waiting for the webhook")
		return
	}
	started := c.alerts.deliveries.start(func() {
		ctx, cancel := context.WithTimeout(c.alerts.deliverIn, webhookPatience)
		defer cancel()
		if err := c.deliver(ctx, ctx, "alerts", told.ID, Notice{Team: w.team, Alert: &told}); err != nil {
			undelivered(outcomeOf(err))
			return
		}
		c.alerts.delivering.Add(-1)
	})
	if !started {
		undelivered("Caisson was stopping")
	}
}

// heldBy returns the kind of alert that keeps a sandbox from running, if any does.
func (c *Control) heldBy(record store.Sandbox) alert.Kind {
	var pending alert.Kind
	if w := c.watchOf(record.ID); w != nil {
		w.mu.Lock()
		pending = w.stopKind
		w.mu.Unlock()
	}
	return cmp.Or(alert.Kind(record.Lifecycle.HeldBy), pending)
}
