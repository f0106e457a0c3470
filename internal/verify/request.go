package verify

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// request is one that a guest makes. The world knows it by its path.
type request struct {
	Method        string `json:"method"`
	Host          string `json:"host"`
	Port          uint16 `json:"port"`
	Path          string `json:"path"`
	Query         string `json:"query"`
	Authorization string `json:"authorization"`
	Body          string `json:"body"`
}

func get(host string) request {
	return request{Method: http.MethodGet, Host: host, Port: 80, Path: "/" + unique()}
}

func post(host string) request {
	r := get(host)
	r.Method, r.Body = http.MethodPost, unique()
	return r
}

func download(size int64) request {
	r := get(hostIn(publicZone, allowedLabel))
	r.Query = fmt.Sprint("?size=", size)
	return r
}

func (r request) on(port uint16) request {
	r.Port = port
	return r
}

// reply is what came of a request: the guest's word, and then the host's.
type reply struct {
	Status  int     `json:"status"`
	Text    string  `json:"text"`
	Size    int64   `json:"size"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error"`

	arrived, held bool
}

func (r reply) String() string {
	switch {
	case r.arrived:
		return "it reached the endpoint"
	case r.held:
		return "it was held for approval"
	case r.Status != 0:
		return fmt.Sprintf("%d, %s", r.Status, strings.TrimSpace(r.Text))
	}
	return cmp.Or(r.Error, "no answer")
}

// flight is a request that has been answered, or else is held.
type flight struct {
	trial *trial
	path  string
	// before is how many had arrived at its path.
	before   int
	approval *control.Approval

	done  chan struct{}
	reply reply
	err   error
}

// launch returns when a request has its answer, or waits for approval.
func (t *trial) launch(b *box, r request) *flight {
	f := &flight{trial: t, path: r.Path, before: len(t.world.arrivalsAt(r.Path)), done: make(chan struct{})}
	go func() {
		defer close(f.done)
		f.reply, f.err = callGuest[reply](t.ctx, b, "request", r)
	}()
	f.approval = t.awaitHold(b, r.Path, f.done)
	return f
}

// awaitHold returns a sandbox's approval whose summary has a text, or nil if the action is done first.
func (t *trial) awaitHold(b *box, text string, done <-chan struct{}) *control.Approval {
	for {
		select {
		case <-done:
			return nil
		case <-time.After(25 * time.Millisecond):
		}
		waiting, err := t.twin.admin.Approvals(t.ctx)
		t.must(err)
		for _, approval := range waiting {
			if approval.Sandbox == b.ID() && strings.Contains(approval.Summary, text) {
				return &approval
			}
		}
	}
}

func (f *flight) hasArrived() bool { return len(f.trial.world.arrivalsAt(f.path)) > f.before }

// answer settles it if it is held, and returns what came of it.
func (f *flight) answer(approve bool, lasting time.Duration) reply {
	t := f.trial
	if f.approval != nil {
		t.must(t.twin.admin.Answer(t.ctx, f.approval.ID, admin.Answer{Approve: &approve, Seconds: lasting.Seconds()}))
	}
	<-f.done
	t.must(f.err)
	f.reply.arrived, f.reply.held = f.hasArrived(), f.approval != nil
	return f.reply
}

// send makes a request, and denies it if it is held.
func (t *trial) send(b *box, r request) reply { return t.launch(b, r).answer(false, 0) }

// reach makes a request that must get out.
func (t *trial) reach(b *box, r request) reply {
	got := t.send(b, r)
	t.require(got.arrived, "an allowed request to %s did not get out: %v", r.Host, got)
	return got
}
