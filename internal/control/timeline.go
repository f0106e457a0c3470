package control

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// MaxTimeline is how many events one call gives.
const MaxTimeline = 5000

// minorActions change nothing, or are single keystrokes, and would bury the rest.
var minorActions = []string{"command.input", "command.resize", "command.list", "context.list", "file.stat", "file.list", "sandbox.connect"}

// TimelineQuery selects the events of a sandbox.
type TimelineQuery struct {
	// From is an earlier answer's Next. Without it, the latest are returned.
	From  *int64
	Limit int
}

// Timeline is some of a sandbox's events, oldest first.
type Timeline struct {
	Events []TimelineEvent `json:"events"`
	Next   int64           `json:"next"`
	// More says that there are others: after these if the query has a From, and else before them.
	More bool `json:"more"`
}

// TimelineEvent is an audit event, as a sandbox's owner sees it.
type TimelineEvent struct {
	Index     int64                      `json:"index"`
	Time      time.Time                  `json:"time"`
	Action    string                     `json:"action"`
	Principal string                     `json:"principal"`
	Details   map[string]json.RawMessage `json:"details"`
}

// Timeline reads the audit log, for those who may read the sandbox's logs.
func (o *Observer) Timeline(ctx context.Context, by Principal, id string, query TimelineQuery) (Timeline, error) {
	page := Timeline{Events: []TimelineEvent{}}
	if _, err := o.readable(ctx, by, id); err != nil {
		return page, err
	}
	wanted := audit.Query{Sandbox: id, Backward: query.From == nil}
	if query.From != nil {
		wanted.From = *query.From
	}
	if query.Limit < 1 || query.Limit > MaxTimeline || wanted.From < 0 {
		return page, fault.New(fault.Invalid, "the limit is from 1 to %d, and from is not negative", MaxTimeline)
	}
	size := 0
	end, err := o.control.audit.Read(ctx, wanted, func(event audit.Stored) bool {
		if strings.HasPrefix(event.Action, "trace.") || slices.Contains(minorActions, event.Action) {
			return true
		}
		if page.More = len(page.Events) == query.Limit || size > maxAuditPageSize; page.More {
			page.Next = event.Index
			return false
		}
		page.Events = append(page.Events, TimelineEvent{event.Index, event.Time, event.Action, event.Principal, ownersDetails(event)})
		size += len(event.Details)
		return true
	})
	if wanted.Backward {
		slices.Reverse(page.Events)
	}
	if wanted.Backward || !page.More {
		page.Next = end
	}
	return page, explainDamage(err)
}

// ownersDetails has only the name of a profile, whose rules are the operator's to know.
func ownersDetails(event audit.Stored) map[string]json.RawMessage {
	var details map[string]json.RawMessage
	if json.Unmarshal(event.Details, &details) != nil || details == nil {
		return map[string]json.RawMessage{} // some events have none
	}
	var profile struct{ Name json.RawMessage }
	if json.Unmarshal(details["profile"], &profile) == nil {
		details["profile"] = profile.Name
	}
	return details
}
