package e2b

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Network is E2B's options for traffic out and in. Its dnsServers have no effect, since the
// gateway answers for every name server.
type Network struct {
	AllowOut    []string                 `json:"allowOut,omitempty"`
	DenyOut     []string                 `json:"denyOut,omitempty"`
	Rules       map[string][]networkRule `json:"rules,omitempty"`
	EgressProxy *policy.CallerProxy      `json:"egressProxy,omitempty"`
	policy.Inbound
}

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// Request returns what it asks for.
func (n *Network) Request(allowInternet *bool) policy.NetworkRequest {
	request := policy.NetworkRequest{NoInternet: allowInternet != nil && !*allowInternet}
	if n == nil {
		return request
	}
	request.AllowOut, request.DenyOut, request.Proxy, request.Inbound = n.AllowOut, n.DenyOut, n.EgressProxy, n.Inbound
	for host, rules := range n.Rules {
		if request.Headers == nil {
			request.Headers = map[string]map[string]string{}
		}
		request.Headers[host] = map[string]string{}
		for _, rule := range rules {
			for name, value := range rule.Transform.Headers {
				request.Headers[host][name] = value
			}
		}
	}
	return request
}

// networkOf shows what was asked for, without the proxy's password.
func networkOf(asked policy.NetworkRequest) *Network {
	n := &Network{AllowOut: asked.AllowOut, DenyOut: asked.DenyOut, Inbound: asked.Inbound}
	if asked.Proxy != nil {
		n.EgressProxy = new(*asked.Proxy)
		n.EgressProxy.Password = ""
	}
	for host, headers := range asked.Headers {
		if n.Rules == nil {
			n.Rules = map[string][]networkRule{}
		}
		n.Rules[host] = make([]networkRule, 1)
		n.Rules[host][0].Transform.Headers = headers
	}
	if n.AllowOut == nil && n.DenyOut == nil && n.Rules == nil && n.EgressProxy == nil && asked.Inbound.IsZero() {
		return nil
	}
	return n
}

func (d door) setNetwork(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Network
		AllowInternet *bool `json:"allow_internet_access"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	return nil, d.Control.SetNetwork(r.Context(), by, r.PathValue("id"), body.Request(body.AllowInternet))
}

// denialNotice is what a model reads of the refusals that its code met.
func denialNotice(denials []policy.Denial) (notice string) {
	for _, denial := range denials {
		notice += "caisson: network: " + denial.Error() + "\n"
	}
	return notice
}
