package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/match"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

const (
	defaultSession = 12 * time.Hour
	defaultOutput  = 32 * MiB
)

// Console is the policy's console key.
type Console struct {
	// URL is where people's browsers reach the server, with no path.
	URL string
	// Session is how long a sign-in lasts.
	Session time.Duration
	// Output is the memory for all sandboxes' recent output. Zero keeps none.
	Output Size
	// OIDC is nil unless people sign in at a provider.
	OIDC *OIDC
}

// OIDC is an identity provider, and who its people are here.
type OIDC struct {
	Issuer, ClientID, SecretFile string
	// Scopes are asked for beside openid.
	Scopes []string
	// NameClaim holds a person's name as a principal.
	NameClaim string
	People    []People
}

// People gives a team and a role to those who have, of each claim, one of the values.
type People struct {
	Claims     Claims
	Team, Role string
	// Profiles is nil for all of the team's.
	Profiles []string
}

// Claims are an ID token's, each as a list of texts.
type Claims map[string][]string

// Match returns the first entry that takes a person.
func (o *OIDC) Match(claims Claims) (People, bool) {
	i := slices.IndexFunc(o.People, func(p People) bool { return p.takes(claims) })
	if i < 0 {
		return People{}, false
	}
	return o.People[i], true
}

func (p People) takes(claims Claims) bool {
	for name, wanted := range p.Claims {
		if !slices.ContainsFunc(claims[name], func(had string) bool { return slices.Contains(wanted, had) }) {
			return false
		}
	}
	return true
}

// Relevant returns only those of a person's claims that an entry names, since the rest need not be stored.
func (o *OIDC) Relevant(claims Claims) Claims {
	kept := Claims{}
	for _, entry := range o.People {
		for name, wanted := range entry.Claims {
			for _, value := range wanted {
				if slices.Contains(claims[name], value) && !slices.Contains(kept[name], value) {
					kept[name] = append(kept[name], value)
				}
			}
		}
	}
	return kept
}

func (c *Console) reader() reader {
	return func(v value) error {
		err := fields(map[string]reader{
			"url":     scalar(&c.URL, parseOrigin),
			"session": scalar(&c.Session, bounds[time.Duration]{time.Second, 30 * 24 * time.Hour}.parse(ParseDuration)),
			"output": scalar(&c.Output, func(text string) (Size, error) {
				if on, err := boolean(text); err == nil && on {
					return defaultOutput, nil
				} else if err == nil || text == "0" {
					return 0, nil
				}
				return bounds[Size]{MiB, 4 * GiB}.parse(ParseSize)(text)
			}),
			"oidc": func(v value) error {
				c.OIDC = &OIDC{Scopes: []string{"email", "profile"}, NameClaim: "email"}
				return c.OIDC.read(v)
			},
		})(v)
		if err == nil && c.OIDC != nil && c.URL == "" {
			return v.errorf("oidc needs url too: the address that people open, and that the provider sends them back to")
		}
		return err
	}
}

func (o *OIDC) read(v value) error {
	err := fields(map[string]reader{
		"issuer":             scalar(&o.Issuer, secureURL),
		"client_id":          scalar(&o.ClientID, text),
		"client_secret_file": scalar(&o.SecretFile, filePath),
		"scopes":             list(&o.Scopes, text),
		"name_claim":         scalar(&o.NameClaim, text),
		"people":             o.readPeople,
	})(v)
	if err == nil && (o.Issuer == "" || o.ClientID == "" || len(o.People) == 0) {
		return v.errorf("it needs issuer, client_id and at least one entry in people")
	}
	return err
}

func (o *OIDC) readPeople(v value) error {
	items, err := v.items()
	o.People = make([]People, len(items))
	for i, item := range items {
		entry := &o.People[i]
		switch err := fields(map[string]reader{
			"claims": entry.readClaims, "team": scalar(&entry.Team, text), "role": scalar(&entry.Role, parseRole), "profiles": list(&entry.Profiles, text),
		})(item); {
		case err != nil:
			return err
		case len(entry.Claims) == 0:
			return item.errorf("it needs claims, such as {groups: [platform]}: else all whom the provider knows would be let in")
		case entry.Team == "" || entry.Role == "":
			return item.errorf("it needs a team and a role")
		case entry.Team == DefaultTeam && entry.Role == "admin" && entry.Profiles != nil:
			return item.errorf("an admin of the team default is the operator, whom profiles cannot limit")
		}
	}
	return err
}

func (p *People) readClaims(v value) error {
	entries, err := v.entries()
	p.Claims = Claims{}
	for _, e := range entries {
		var values []string
		if err := list(&values, text)(e.value); err != nil {
			return err
		}
		if len(values) == 0 {
			return e.value.errorf("it needs a value, or a list of them")
		}
		for i, value := range values {
			if e.name == "email" {
				values[i] = match.LowerASCII(value)
			}
		}
		p.Claims[e.name] = values
	}
	return err
}

func (p *Policy) checkPeople() error {
	if p.Console.OIDC == nil {
		return nil
	}
	for i, entry := range p.Console.OIDC.People {
		for _, name := range entry.Profiles {
			if _, known := p.profiles[name]; !known {
				return fmt.Errorf("console.oidc.people[%d].profiles: there is no profile %q: the policy has %s", i, name, p.names())
			}
		}
	}
	return nil
}

func parseRole(role string) (string, error) {
	if !slices.Contains([]string{"agent", "approver", "admin"}, role) {
		return "", fmt.Errorf("%q is none of agent, approver and admin", role)
	}
	return role, nil
}

// secureURL refuses one whose traffic could be read or changed on its way.
func secureURL(text string) (string, error) {
	if parsed, err := url.Parse(text); err == nil && parsed.Hostname() != "" && parsed.User == nil && parsed.RawQuery+parsed.Fragment == "" {
		if parsed.Scheme == "https" || parsed.Scheme == "http" && netaddr.IsLoopback(parsed.Hostname()) {
			return text, nil
		}
	}
	return "", errors.New("expected a URL that starts with https://, or with http:// on loopback")
}

func parseOrigin(text string) (string, error) {
	if _, err := secureURL(text); err != nil {
		return "", err
	}
	parsed, _ := url.Parse(text) // it has just been parsed
	if path := strings.TrimSuffix(parsed.Path, "/"); path != "" && path != "/console" {
		return "", errors.New("expected the server's address with no path, such as https://caisson.corp.example")
	}
	return parsed.Scheme + "://" + strings.ToLower(parsed.Host), nil
}
