package control

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// MaxAlerts is how many one call returns.
const MaxAlerts = 1000

// Alert is one that was raised.
type Alert struct {
	ID     string       `json:"id"`
	Time   time.Time    `json:"time"`
	Kind   alert.Kind   `json:"kind"`
	Action alert.Action `json:"action"`
	// Message has only Caisson's words. Subject may have a guest's.
	Message   string `json:"message"`
	Subject   string `json:"subject,omitempty"`
	Sandbox   string `json:"sandbox,omitempty"`
	Principal string `json:"principal"`
	Profile   string `json:"profile"`
	// Repeats is how many of its kind were only counted in the window before it.
	Repeats int `json:"repeats,omitempty"`
}

// AlertQuery selects alerts. A zero field selects all.
type AlertQuery struct {
	Sandbox, Principal string
	Kind               alert.Kind
	Since              time.Time
	// From is an earlier answer's Next. Without it, the latest are returned.
	From  *int64
	Limit int
}

// AlertPage is some alerts, oldest first.
type AlertPage struct {
	Alerts []Alert `json:"alerts"`
	// Next is where those that follow them start.
	Next int64 `json:"next"`
}

// Alerts reads those of the caller's team from the audit log. An agent sees only its own.
func (c *Control) Alerts(ctx context.Context, by Principal, query AlertQuery) (AlertPage, error) {
	page := AlertPage{Alerts: []Alert{}}
	switch {
	case query.Kind != "" && !slices.Contains(alert.Kinds, query.Kind):
		return page, fault.New(fault.Invalid, "there is no kind of alert %.64q: the kinds are %v", query.Kind, alert.Kinds)
	case query.Limit < 1 || query.Limit > MaxAlerts:
		return page, fault.New(fault.Invalid, "the limit must be from 1 to %d", MaxAlerts)
	case query.From != nil && *query.From < 0:
		return page, fault.New(fault.Invalid, "from must be 0, or the next of an earlier answer")
	}
	wanted := audit.Query{Action: alertRaised, Sandbox: query.Sandbox, Since: query.Since, Backward: query.From == nil}
	if query.From != nil {
		wanted.From = *query.From
	}
	var last int64
	end, err := c.audit.Read(ctx, wanted, func(event audit.Stored) bool {
		hidden := event.Team != by.Team || by.Role == Agent && event.Principal != by.Name
		if found := alertOf(event); !hidden && (query.Principal == "" || query.Principal == found.Principal) && (query.Kind == "" || query.Kind == found.Kind) {
			page.Alerts, last = append(page.Alerts, found), event.Index
		}
		return len(page.Alerts) < query.Limit
	})
	if page.Next = end; wanted.Backward {
		slices.Reverse(page.Alerts)
	} else if len(page.Alerts) == query.Limit {
		page.Next = last + 1
	}
	return page, err
}

func alertOf(event audit.Stored) Alert {
	var details struct {
		Alert
		ID      string          `json:"alert"`
		Subject json.RawMessage `json:"subject"`
	}
	_ = json.Unmarshal(event.Details, &details) // what cannot be read is left empty
	found := details.Alert
	found.ID, found.Time, found.Sandbox, found.Principal = details.ID, event.Time, event.Sandbox, event.Principal
	var long struct{ Start string }
	if json.Unmarshal(details.Subject, &found.Subject) != nil && json.Unmarshal(details.Subject, &long) == nil {
		found.Subject = long.Start + "…"
	}
	return found
}
