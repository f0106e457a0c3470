package bench

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/guard"
)

const (
	auditWrites = "writing its audit records"
	unwatched   = "create + first cell, no audit or guard"
	watched     = "create + first cell, with audit and guard"

	unwatchedPolicy = `version: 1
profiles:
  standard:
    trace: off
    precheck: off
    alerts: off
    guard: {secret: off, credential: off, personal: off, injection: off}
`
)

func oversightMeasures() []Measure {
	return []Measure{
		{Name: auditWrites, Unit: "ms", Note: "the same records again, scrubbed and appended"},
		{Name: unwatched, Unit: "ms", Note: "guard, trace, check and alerts off, less the line above"},
		Measure{Name: watched, Unit: "ms"}.atMostTimes(1.1, unwatched),
	}
}

// measureOversight compares two fresh servers. The audit log has no switch, so
// the time of its writes is measured apart and taken off the baseline.
func (r *run) measureOversight(ctx context.Context) error {
	dirs := r.dirsFor("oversight")
	work := dirs.Data
	policyFile := filepath.Join(work, "policy.yaml")
	if err := errors.Join(os.MkdirAll(work, 0o700), os.WriteFile(policyFile, []byte(unwatchedPolicy), 0o600)); err != nil {
		return err
	}
	subjects := map[string]*subject{}
	for name, flags := range map[string][]string{watched: nil, unwatched: {"--policy=" + policyFile}} {
		dirs.Data = filepath.Join(work, strconv.Itoa(len(subjects)))
		s, err := startSubject(ctx, dirs, r.env, append(flags, "--pool=1")...)
		if err != nil {
			return err
		}
		defer s.stop()
		subjects[name] = s
	}
	log, err := audit.Open(filepath.Join(work, "audit"), audit.Options{Key: func(generate func() ([]byte, error)) ([]byte, error) { return generate() }})
	if err != nil {
		return err
	}
	defer log.Close()

	order := []string{watched, unwatched}
	for range 2 * r.rounds { // the difference is small beside the spread
		order[0], order[1] = order[1], order[0]
		for _, name := range order {
			on := subjects[name]
			sandbox, err := r.firstResult(ctx, name, on)
			if err != nil {
				return err
			}
			if name == unwatched {
				err = r.takeOffAudit(ctx, on, sandbox.SandboxID, log)
			}
			if err = errors.Join(err, on.Kill(ctx, sandbox.SandboxID), on.awaitWarm(ctx)); err != nil {
				return err
			}
		}
	}
	return nil
}

var scrubber = guard.Actions{guard.Secret: guard.Mask, guard.Credential: guard.Mask, guard.Personal: guard.Off, guard.Injection: guard.Off}

// takeOffAudit writes a sandbox's records to another log, and takes that time off its sample.
func (r *run) takeOffAudit(ctx context.Context, on *subject, id string, log *audit.Recorder) error {
	admin, err := on.admin()
	if err != nil {
		return err
	}
	page, err := admin.AuditEvents(ctx, url.Values{"sandbox": {id}})
	if err = errors.Join(err, on.awaitWarm(ctx)); err != nil {
		return err
	}
	records := make([]struct{ Event audit.Event }, len(page.Records))
	for i, encoded := range page.Records {
		if err := json.Unmarshal(encoded, &records[i]); err != nil {
			return err
		}
	}
	credentials := guard.New(scrubber, nil)
	mask := audit.Mask(func(text string) string {
		masked, _ := credentials.Text([]byte(text))
		return string(masked)
	})
	time.Sleep(quiet)
	began := time.Now()
	for _, record := range records {
		record.Event.Details = mask.Scrub(record.Event.Details)
		if err := log.Record(record.Event); err != nil {
			return err
		}
	}
	r.record(auditWrites, time.Since(began))
	last := len(r.samples[unwatched]) - 1
	r.samples[unwatched][last] -= r.samples[auditWrites][last]
	return nil
}
