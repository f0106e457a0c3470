package policy

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// E2B's clients know the daemon and the interpreter by these ports. Caisson
// answers on both itself, so they never lead into a guest.
const (
	DaemonPort      = 49983
	InterpreterPort = 49999
)

const maxHostMask = 255

// Inbound is what a caller asks of the traffic to a sandbox's ports. It is
// fixed when the sandbox is created. A nil choice counts as true.
type Inbound struct {
	// Public lets in requests that lack the traffic token.
	Public *bool `json:"allowPublicTraffic,omitempty"`
	// Loopback reaches servers that listen only on the guest's loopback.
	Loopback *bool `json:"exposeLocalhostPorts,omitempty"`
	// HostMask replaces the Host of each request. It may hold ${PORT}.
	HostMask string `json:"maskRequestHost,omitempty"`
	// TLSPorts are those on which the guest's server speaks TLS.
	TLSPorts []int `json:"httpsPorts,omitempty"`
}

// IsZero reports whether nothing was chosen.
func (i Inbound) IsZero() bool {
	return i.Public == nil && i.Loopback == nil && i.HostMask == "" && len(i.TLSPorts) == 0
}

// IsPublic reports whether the creator left the ports open to all.
func (i Inbound) IsPublic() bool { return i.Public == nil || *i.Public }

// ReachesLoopback reports whether servers on the guest's loopback are reachable.
func (i Inbound) ReachesLoopback() bool { return i.Loopback == nil || *i.Loopback }

// SpeaksTLS reports whether the guest's server on that port does.
func (i Inbound) SpeaksTLS(port uint16) bool { return slices.Contains(i.TLSPorts, int(port)) }

// Host returns the Host for a request to that port, or "" to keep the client's.
func (i Inbound) Host(port uint16) string {
	return strings.ReplaceAll(i.HostMask, "${PORT}", strconv.Itoa(int(port)))
}

// CheckUnchanged refuses an update that makes another choice than the one in force.
func (i Inbound) CheckUnchanged(update Inbound) error {
	if update.Public != nil && update.IsPublic() != i.IsPublic() ||
		update.Loopback != nil && update.ReachesLoopback() != i.ReachesLoopback() ||
		update.HostMask != "" && update.HostMask != i.HostMask ||
		update.TLSPorts != nil && !slices.Equal(update.TLSPorts, i.TLSPorts) {
		return fault.New(fault.Invalid, "allowPublicTraffic, exposeLocalhostPorts, maskRequestHost and httpsPorts are fixed when a sandbox is created")
	}
	return nil
}

func (i Inbound) check() error {
	if host := i.Host(1); len(i.HostMask) > maxHostMask || !httpguts.ValidHostHeader(host) || strings.Contains(host, "$") {
		return fault.New(fault.Invalid, "network.maskRequestHost must be a host such as localhost:${PORT}, and %.100q is not", i.HostMask)
	}
	if len(i.TLSPorts) > maxListed {
		return fault.New(fault.TooLarge, "network.httpsPorts names more than %d ports", maxListed)
	}
	for _, port := range i.TLSPorts {
		if port < 1 || port > 65535 || port == DaemonPort || port == InterpreterPort {
			return fault.New(fault.Invalid, "network.httpsPorts takes ports from 1 to 65535 but %d and %d, and not %d", DaemonPort, InterpreterPort, port)
		}
	}
	return nil
}
