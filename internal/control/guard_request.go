package control

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/screen"
)

// maxQuietFindings bounds what a sandbox remembers of the findings in its requests.
const maxQuietFindings = 1024

type hostFinding struct {
	host string
	guard.Finding
}

// Screen implements egress.Supervisor.
func (s *supervisor) Screen(ctx context.Context, host string) (*screen.Screen, error) {
	rules, err := s.control.screenRules(s.record, requestChannel)
	return rules.New(ctx, screen.About{}, func(finding guard.Finding, count int) {
		// A program's own API key is in each of its requests.
		if finding.Action.Hides() || s.entry.isNew(hostFinding{host, finding}) {
			_ = s.Record("guard.finding", findingDetails(finding, count, requestChannel, audit.Details{"host": host})) // the request's own record fails too
		}
	}), err
}

func (e *entry) isNew(finding hostFinding) bool {
	e.notes.Lock()
	defer e.notes.Unlock()
	if e.findings[finding] {
		return false
	}
	if e.findings == nil || len(e.findings) >= maxQuietFindings {
		e.findings = map[hostFinding]bool{}
	}
	e.findings[finding] = true
	return true
}
