// Package secret describes the values that the broker adds to a guest's
// traffic, seals them for storage, and masks them in what comes back.
package secret

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// MaxValue is the size of the largest value.
const MaxValue = 64 << 10

// Place is the one place in a request that an operator's secret goes.
type Place string

// The places.
const (
	// Bearer is the Authorization header: a bearer token, or within Basic auth
	// wherever the guest has put the handle.
	Bearer   Place = "bearer"
	Header   Place = "header"
	Basic    Place = "basic"
	Query    Place = "query"
	SigV4    Place = "sigv4"
	OAuth    Place = "oauth"
	Postgres Place = "postgres"
)

// Binding ties an operator's secret to its hosts and its place.
type Binding struct {
	// Hosts is empty for a secret that goes to the hosts of the rules that name it.
	Hosts []netaddr.Pattern `json:"hosts,omitempty"`
	Place Place             `json:"place"`
	// Field names the header or the query parameter, and Prefix precedes the value in a header.
	Field  string `json:"field,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	// User is the user name, the AWS access key ID or the OAuth client ID.
	User string `json:"user,omitempty"`
	// Region and Service are taken from the guest's own signature if they are empty.
	Region   string   `json:"region,omitempty"`
	Service  string   `json:"service,omitempty"`
	TokenURL string   `json:"tokenURL,omitempty"`
	Scopes   []string `json:"scopes,omitempty"`
	// Env is the guest's variable that holds the handle.
	Env string `json:"env,omitempty"`
}

// Secret is a value, and what may be done with it.
type Secret struct {
	Name  string
	Value string
	// Binding is nil for a caller's secret, which only a caller's header rules use.
	Binding *Binding
}

// Covers reports whether the secret may go to a host, under a rule that names it.
func (b *Binding) Covers(host netaddr.Host, rule netaddr.Pattern) bool {
	if len(b.Hosts) == 0 {
		return !rule.IsBlanket()
	}
	return slices.ContainsFunc(b.Hosts, func(p netaddr.Pattern) bool { return p.Matches(host) })
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	notInNames   = strings.NewReplacer("-", "_", ".", "_")
)

// Variables returns the guest's variables that hold the handle of the named secret.
func (b *Binding) Variables(name string) []string {
	own := cmp.Or(b.Env, strings.ToUpper(notInNames.Replace(name)))
	if b.Place == SigV4 {
		// AWS's clients send nothing without credentials, and the broker signs afresh.
		return []string{own, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
	}
	return []string{own}
}

// Check says what is wrong with a secret.
func (s Secret) Check() error {
	invalid := func(message string) error { return fault.New(fault.Invalid, "%s", message) }
	switch {
	case !policy.SecretName.MatchString(s.Name):
		return invalid("a secret's name is up to 128 letters, digits and any of . _ -")
	case s.Value == "":
		return invalid("the secret's value is empty")
	case len(s.Value) > MaxValue:
		return fault.New(fault.TooLarge, "a secret's value is at most 64KiB")
	case s.Binding == nil:
		return nil
	}
	b := s.Binding
	switch {
	case slices.ContainsFunc(b.Hosts, netaddr.Pattern.IsBlanket):
		return invalid("name the hosts that the secret is for; * is not allowed")
	case b.Env != "" && !variableName.MatchString(b.Env):
		return invalid("the variable's name must be letters, digits and underscores")
	case b.User == "" && (b.Place == SigV4 || b.Place == OAuth || b.Place == Postgres):
		return invalid("this kind of secret needs its user name, access key ID or client ID")
	}
	switch b.Place {
	case Bearer:
		return policy.CheckHeader("Authorization", s.Value)
	case Header:
		return policy.CheckHeader(b.Field, b.Prefix+s.Value)
	case Query:
		if b.Field == "" {
			return invalid("name the query parameter")
		}
	case OAuth:
		if at, err := url.Parse(b.TokenURL); err != nil || at.Host == "" || at.Scheme != "https" && at.Scheme != "http" {
			return invalid("the token URL must start with https://")
		}
	case Basic, SigV4, Postgres:
	default:
		return invalid("the place must be bearer, header, basic, query, sigv4, oauth or postgres")
	}
	return nil
}

// HandlePrefix starts every handle.
const HandlePrefix = "caisson_handle_"

// HandlePattern finds handles, whichever sandbox's they are.
var HandlePattern = regexp.MustCompile(HandlePrefix + `[0-9a-f]{32}`)

// References finds ${e2b.secrets.NAME} and its like in a caller's header.
var References = regexp.MustCompile(`\$\{e2b\.(secrets|identity\.tokens)\.([^}]*)\}`)
