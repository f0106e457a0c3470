package report

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const maxSecrets = 8

// traffic is what went to one destination.
type traffic struct {
	sent, received       int64
	requests, statements int64
	secrets              []string
	failure              string
}

func (t *traffic) use(secrets []string) {
	for _, name := range secrets {
		if len(t.secrets) < maxSecrets && !slices.Contains(t.secrets, name) {
			t.secrets = append(t.secrets, name)
		}
	}
}

func (t *traffic) String() string {
	counted := func(count int64, what string) string {
		if count == 0 {
			return ""
		}
		return fmt.Sprintf("%s: %d", what, count)
	}
	var secrets, bytes string
	if len(t.secrets) > 0 {
		secrets = "with the secret " + strings.Join(t.secrets, " and ")
	}
	if t.sent+t.received > 0 {
		bytes = fmt.Sprintf("sent %s, received %s", humanize.IBytes(uint64(t.sent)), humanize.IBytes(uint64(t.received)))
	}
	return join(", ", counted(t.requests, "requests"), counted(t.statements, "statements"), bytes, secrets, t.failure)
}

func (b *Builder) addNetwork(e event) {
	r, destination := &b.report, e.text("host")
	if port := e.text("port"); port != "" && port != "0" {
		destination = net.JoinHostPort(destination, port)
	}
	trafficOf := func(connections int64) *traffic {
		item := e.item("egress", destination)
		item.Count = connections
		listed := r.Connections.add(item)
		if b.traffic[listed] == nil && len(b.traffic) < maxItems {
			b.traffic[listed] = new(traffic)
		}
		if b.traffic[listed] == nil {
			return new(traffic)
		}
		return b.traffic[listed]
	}
	switch e.Action {
	case "egress.connect":
		trafficOf(1)
	case "egress.close":
		t := trafficOf(0)
		t.sent, t.received = t.sent+e.number("sent"), t.received+e.number("received")
		if failure := e.text("error"); failure != "" {
			t.failure = "last error: " + failure
		}
	case "egress.request":
		t := trafficOf(0)
		t.requests++
		t.use(e.list("secrets"))
	case "egress.login":
		trafficOf(0).use(e.list("secrets"))
	case "egress.statement":
		trafficOf(0).statements++
	case "egress.denied":
		r.Refused.add(e.item("network", join(" ", e.text("method"), destination+e.text("path")), join(": ", e.text("rule"), e.text("reason"))))
	case "egress.flood":
		b.unseen[countedDenials] += e.number("denialsNotLogged")
	case "egress.exhausted":
		b.unseen[egressShare]++
	case "port.request":
		r.Connections.add(e.item("inbound", "port "+e.text("port")))
	case "port.denied":
		r.Refused.add(e.item("inbound", "port "+e.text("port"), e.text("reason")))
	}
}
