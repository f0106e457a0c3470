package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// MaxAuditPage is how many records one call gives.
	MaxAuditPage     = 10_000
	maxAuditPageSize = 8 << 20
)

// AuditQuery selects records.
type AuditQuery struct {
	audit.Query
	// Team is the caller's, unless the operator names another.
	Team      string
	Principal string
	Source    audit.Source
	Limit     int
}

// AuditPage is records in the log's order.
type AuditPage struct {
	// Records are in the form of audit.Stored's Envelope.
	Records []json.RawMessage `json:"records"`
	// Next is the From of the page that follows, and More says that there may be one already.
	Next int64 `json:"next"`
	More bool  `json:"more"`
}

// auditedTeam returns whose events a caller reads: their own team's, or those of another that the operator names.
func (p Principal) auditedTeam(asked string) (string, error) {
	if asked != "" && asked != p.Team && !p.IsOperator() {
		return "", errNoTeam(asked)
	}
	return cmp.Or(asked, p.Team), nil
}

// isOf takes the events of no team, which are the log's own and the policy's, for the operator's.
func isOf(team string, event audit.Stored) bool { return cmp.Or(event.Team, DefaultTeam) == team }

func explainDamage(err error) error {
	if found, damaged := errors.AsType[*audit.Damage](err); damaged {
		return fault.New(fault.Damaged, "%s; \"caisson audit verify\" says more", found.What)
	}
	return err
}

// AuditEvents returns the first that match, or if the query is backward the last.
func (c *Control) AuditEvents(ctx context.Context, by Principal, query AuditQuery) (page AuditPage, err error) {
	if err := c.require(by, Admin, "reading the audit log"); err != nil {
		return page, err
	}
	team, err := by.auditedTeam(query.Team)
	if err != nil {
		return page, err
	}
	if query.Limit < 0 || query.Limit > MaxAuditPage || query.From < 0 {
		return page, fault.New(fault.Invalid, "the limit is from 0 to %d, and an index is not negative", MaxAuditPage)
	}
	if !slices.Contains([]audit.Source{"", audit.Host, audit.Guest, audit.Kernel}, query.Source) {
		return page, fault.New(fault.Invalid, "the source %.64q is none of %s, %s and %s", query.Source, audit.Host, audit.Guest, audit.Kernel)
	}
	page.Records, query.Flawed = []json.RawMessage{}, true
	size := 0
	end, err := c.audit.Read(ctx, query.Query, func(event audit.Stored) bool {
		selected := (query.Principal == "" || event.Principal == query.Principal) && (query.Source == "" || event.Source == query.Source)
		if !isOf(team, event) || !selected && event.Flaw != audit.Damaged {
			return true
		}
		if page.More = len(page.Records) == query.Limit || size > maxAuditPageSize; page.More {
			page.Next = event.Index
			return false
		}
		page.Records, size = append(page.Records, event.Envelope()), size+len(event.Line)
		return true
	})
	if query.Backward {
		slices.Reverse(page.Records)
		page.More = false
	}
	if !page.More {
		page.Next = end
	}
	return page, explainDamage(err)
}

// AuditCheckpoint seals the log. Any key may ask, so that a witness needs none that can do harm.
func (c *Control) AuditCheckpoint(ctx context.Context) (audit.Checkpoint, error) {
	checkpoint, err := c.audit.Seal(ctx)
	return checkpoint, explainDamage(err)
}

// AuditSinks says how far each sink has got.
func (c *Control) AuditSinks(by Principal) ([]sink.Status, error) {
	if err := c.requireOperator(by, "seeing the audit sinks"); err != nil {
		return nil, err
	}
	c.evidence.sinks.Refresh(c.evidence.closing)
	return c.evidence.sinks.Statuses(), nil
}

// VerifyAudit checks the whole log, which is the operator's to ask.
func (c *Control) VerifyAudit(ctx context.Context, by Principal, trust audit.Trust) (audit.Verdict, error) {
	if err := c.requireOperator(by, "verifying the audit log"); err != nil {
		return audit.Verdict{}, err
	}
	var err error
	if trust.Key == "" {
		trust.Key, err = c.audit.PublicKey()
	} else if invalid := audit.CheckKey(trust.Key); invalid != nil {
		err = fault.New(fault.Invalid, "key: %v", invalid)
	}
	if err != nil {
		return audit.Verdict{}, err
	}
	_, _ = c.audit.Seal(ctx) // the check says what is wrong
	return c.audit.Verify(ctx, trust)
}

// ExportAudit writes the record of a sandbox of the caller's team, or of one that the operator names, however long ago it ended.
func (c *Control) ExportAudit(ctx context.Context, by Principal, team, id string, to io.Writer) error {
	if err := c.require(by, Admin, "exporting from the audit log"); err != nil {
		return err
	}
	team, err := by.auditedTeam(team)
	if err != nil {
		return err
	}
	known := false
	_, err = c.audit.Read(ctx, audit.Query{Sandbox: id, Flawed: true}, func(event audit.Stored) bool {
		known = id != "" && isOf(team, event)
		return false
	})
	if err == nil && !known {
		return fault.New(fault.NotFound, "the audit log has no record of a sandbox %.64q", id)
	}
	if err == nil {
		err = c.audit.Export(ctx, id, to)
	}
	return explainDamage(err)
}
