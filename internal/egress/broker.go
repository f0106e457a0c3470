package egress

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// credentials are what the broker adds to one request.
type credentials struct {
	// headers are the caller's, with references that callerSecrets fills.
	headers       map[string]string
	callerSecrets map[string]string
	// bound is the operator's secret, and login a mirror's.
	bound  *secret.Secret
	handle string
	login  string
	// masker knows every secret that this host could echo.
	masker secret.Masker
}

func (c *credentials) names() (names []string) {
	for name := range c.callerSecrets {
		names = append(names, name)
	}
	if c.bound != nil {
		names = append(names, c.bound.Name)
	}
	slices.Sort(names)
	return names
}

// boundSecret returns a rule's secret, if the secret itself allows the flow's host.
func (f *flow) boundSecret(ctx context.Context, rule *policy.Rule) (*secret.Secret, error) {
	found, err := f.gateway.supervisor.Secret(ctx, rule.Secret)
	var problem string
	switch {
	case fault.Is(err, fault.NotFound):
		problem = "does not exist; an operator stores it with \"caisson secret set\""
	case err != nil:
		problem = "cannot be read; the server's log says why"
	case found.Binding == nil:
		problem = "was made through the API, and a rule takes only an operator's"
	case !found.Binding.Covers(f.to.Host, rule.Host):
		problem = "is not bound to this host"
	case (found.Binding.Place == secret.Postgres) != (f.route.Protocol == policy.Postgres):
		problem = "is for another protocol than the rule's"
	default:
		return &found, nil
	}
	return nil, &policy.Denial{Target: f.to.String(), Rule: rule.Name, Reason: fmt.Sprintf("its secret %q %s", rule.Secret, problem)}
}

func (x *exchange) credentialsFor(request *http.Request, rule *policy.Rule) (c *credentials, err error) {
	ctx, network := request.Context(), x.gateway.network.Load()
	c = &credentials{login: x.loginFor(request), callerSecrets: map[string]string{}}
	if rule.Secret != "" {
		if request.URL.Scheme != "https" && (!rule.Private || x.to.Port == 443) {
			return nil, &policy.Denial{Target: x.summary(request), Rule: rule.Name, Reason: "its secret is only sent over TLS; use https://"}
		}
		if c.bound, err = x.boundSecret(ctx, rule); err != nil {
			return nil, err
		}
		c.handle, c.masker = x.gateway.supervisor.Handle(rule.Secret), c.masker.With(valuesOf(c.bound)...)
		if hasOtherHandle(request, c.handle) {
			return nil, &policy.Denial{Target: x.summary(request), Rule: rule.Name, Reason: "it carries the handle of another secret, or of another sandbox"}
		}
	}
	// One path of a server may show what another was sent.
	for _, other := range network.RulesOnHost(x.to.Host) {
		if other.Secret != "" && other.Secret != rule.Secret {
			if found, err := x.gateway.supervisor.Secret(ctx, other.Secret); err == nil {
				c.masker = c.masker.With(valuesOf(&found)...)
			}
		}
		c.masker = c.masker.With(append(valuesOfLogin(other.Login), x.gateway.tokens.current(other.Secret))...)
	}
	if request.URL.Scheme == "https" {
		c.headers = network.HeadersFor(x.to.Host)
	}
	if err := x.fetchCallerSecrets(ctx, c); err != nil {
		return nil, err
	}
	if !c.masker.IsZero() {
		// Masking needs the answer as it is.
		request.Header.Set("Accept-Encoding", "identity")
		request.Header.Del("Sec-Websocket-Extensions")
	}
	return c, nil
}

// loginFor returns a mirror's login only for the mirror itself: not in the
// clear if that is HTTPS, and not for the account pages of the same host.
func (x *exchange) loginFor(request *http.Request) string {
	path, _ := netaddr.ParsePath(request.URL.EscapedPath()) // decide has checked it
	for _, rule := range x.gateway.network.Load().RulesOnHost(x.to.Host) {
		isRead := request.Method == http.MethodGet || request.Method == http.MethodHead
		if rule.Login != "" && isRead && !path.Ambiguous() && strings.HasPrefix(request.URL.Scheme+"://"+x.to.String()+path.String(), rule.LoginBelow) {
			return rule.Login
		}
	}
	return ""
}

// valuesOf also lists the lines of a value, as an AWS key and its session token are.
func valuesOf(s *secret.Secret) []string { return append(strings.Split(s.Value, "\n"), s.Value) }

// valuesOfLogin lists what is secret in a mirror's Authorization header. A short
// password is left out, since masking a common word would corrupt packages.
func valuesOfLogin(header string) []string {
	const minPassword = 12
	_, login, _ := strings.Cut(header, " ")
	user, password, _ := (&http.Request{Header: http.Header{"Authorization": {header}}}).BasicAuth()
	if password = cmp.Or(password, user); len(password) < minPassword {
		return []string{login}
	}
	return []string{login, password}
}

func hasOtherHandle(request *http.Request, own string) bool {
	user, password, _ := request.BasicAuth()
	texts := []string{user, password, request.URL.RawQuery}
	for _, values := range request.Header {
		texts = append(texts, values...)
	}
	return slices.ContainsFunc(secret.HandlePattern.FindAllString(strings.Join(texts, " "), -1), func(h string) bool { return h != own })
}

func (x *exchange) fetchCallerSecrets(ctx context.Context, c *credentials) error {
	for _, value := range c.headers {
		for _, reference := range secret.References.FindAllStringSubmatch(value, -1) {
			found, err := x.gateway.supervisor.Secret(ctx, reference[2])
			if err != nil || found.Binding != nil || policy.CheckHeader("X", found.Value) != nil {
				return &policy.Denial{Target: x.to.String(), Rule: "the sandbox's network.rules", Reason: fmt.Sprintf(
					"the secret %q does not exist, is an operator's, or cannot stand in a header", reference[2])}
			}
			c.callerSecrets[reference[2]], c.masker = found.Value, c.masker.With(found.Value)
		}
	}
	return nil
}

// addCredentials is the last change to a request.
func (x *exchange) addCredentials(request *http.Request, c *credentials) (err error) {
	var value string
	if c.bound != nil {
		if value = c.bound.Value; c.bound.Binding.Place == secret.OAuth {
			if value, err = x.gateway.tokens.get(request.Context(), x.gateway.world.Dialer, c.bound); err != nil {
				return byCaisson(x.summary(request), fmt.Sprintf("no token could be minted with the secret %q: %v", c.bound.Name, err))
			}
			c.masker = c.masker.With(value)
		}
	}
	c.fill(request, value, c.login, func(name string) string { return c.callerSecrets[name] })
	if c.bound != nil && c.bound.Binding.Place == secret.SigV4 {
		return x.signV4(request, c.bound)
	}
	if _, login, isBasic := strings.Cut(request.Header.Get("Authorization"), "Basic "); isBasic && c.bound != nil {
		c.masker = c.masker.With(login)
	}
	return nil
}

// describeIn makes a request read as it will be sent, with names in place of values.
func (c *credentials) describeIn(request *http.Request) {
	placeholder := func(name string) string { return "<secret:" + name + ">" }
	var value, login string
	if c.bound != nil {
		value = placeholder(c.bound.Name)
	}
	if c.login != "" {
		login = "<the host's login to this mirror>"
	}
	c.fill(request, value, login, placeholder)
	if c.bound == nil {
		return
	}
	if user, password, isBasic := request.BasicAuth(); isBasic && strings.Contains(user+password, value) {
		request.Header.Set("Authorization", "Basic <base64 of "+user+":"+password+">")
	}
	if c.bound.Binding.Place == secret.SigV4 {
		request.Header.Set("Authorization", "AWS4-HMAC-SHA256 <signed with "+value[1:])
	}
}

// fill puts the operator's secret in last, so that no header of a caller's replaces it.
func (c *credentials) fill(request *http.Request, value, login string, callerSecret func(name string) string) {
	for name, text := range c.headers {
		request.Header.Set(name, secret.References.ReplaceAllStringFunc(text, func(reference string) string {
			return callerSecret(secret.References.FindStringSubmatch(reference)[2])
		}))
	}
	if login != "" {
		request.Header.Set("Authorization", login)
	}
	if c.bound == nil {
		return
	}
	binding := c.bound.Binding
	user, password, isBasic := request.BasicAuth()
	switch binding.Place {
	case secret.Bearer, secret.OAuth, secret.Basic:
		scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
		switch {
		case binding.Place == secret.Basic:
			request.SetBasicAuth(binding.User, value)
		case isBasic && password == c.handle:
			request.SetBasicAuth(user, value)
		case isBasic && user == c.handle:
			request.SetBasicAuth(value, password)
		case token == c.handle && strings.EqualFold(scheme, "token"): // GitHub's word for Bearer
			request.Header.Set("Authorization", "token "+value)
		default:
			request.Header.Set("Authorization", "Bearer "+value)
		}
	case secret.Header:
		request.Header.Set(binding.Field, binding.Prefix+value)
	case secret.Query:
		request.URL.RawQuery = setParameter(request.URL.RawQuery, binding.Field, value)
	}
}

// setParameter leaves the rest of a query as the guest wrote it.
func setParameter(query, name, value string) string {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return pair == "" || key == name
	})
	return strings.Join(append(pairs, url.QueryEscape(name)+"="+url.QueryEscape(value)), "&")
}
