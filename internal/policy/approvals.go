package policy

import "time"

var approvalRange = bounds[time.Duration]{100 * time.Millisecond, 24 * time.Hour}

// Approvals is the file's approvals section.
type Approvals struct {
	// Timeout is how long a person has. No answer is a no.
	Timeout time.Duration
	Webhook string
}

func (a *Approvals) reader() reader {
	return fields(map[string]reader{
		"timeout": scalar(&a.Timeout, approvalRange.parse(ParseDuration)),
		"webhook": scalar(&a.Webhook, urlWith("https", "http")),
	})
}
