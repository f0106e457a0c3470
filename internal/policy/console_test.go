package policy

import (
	"reflect"
	"strings"
	"testing"
)

func TestTheFirstEntryWhoseEveryClaimMatchesTakesAPerson(t *testing.T) {
	p, err := Parse([]byte(`
version: 1
console:
  url: https://Caisson.corp.example/console/
  output: off
  oidc:
    issuer: https://id.corp.example
    client_id: caisson
    people:
      - {claims: {groups: [platform, sre], hd: corp.example}, team: default, role: admin}
      - {claims: {email: Ada@corp.example}, team: data, role: approver}
`))
	must(t, err)
	if c := p.Console; c.URL != "https://caisson.corp.example" || c.Output != 0 || c.Session != defaultSession {
		t.Errorf("got %+v", c)
	}
	for _, c := range []struct {
		claims Claims
		role   string
	}{
		{Claims{"groups": {"all", "sre"}, "hd": {"corp.example"}, "email": {"ada@corp.example"}}, "admin"},
		{Claims{"groups": {"sre"}, "email": {"ada@corp.example"}}, "approver"},
		{Claims{"groups": {"sre"}, "hd": {"corp.example.net"}}, ""},
		{nil, ""},
	} {
		for _, claims := range []Claims{c.claims, p.Console.OIDC.Relevant(c.claims)} {
			if entry, _ := p.Console.OIDC.Match(claims); entry.Role != c.role {
				t.Errorf("%v gave %q", claims, entry.Role)
			}
		}
	}
	if kept := p.Console.OIDC.Relevant(Claims{"groups": {"all", "sre"}, "phone": {"1"}}); !reflect.DeepEqual(kept, Claims{"groups": {"sre"}}) {
		t.Errorf("kept %v", kept)
	}
}

func TestMistakesInTheConsoleKeyAreNamed(t *testing.T) {
	const oidc = "url: 'https://a.example', oidc: {issuer: 'https://id.example', client_id: c, people: "
	for text, want := range map[string]string{
		"url: 'http://caisson.example'":       "starts with https://",
		"url: 'https://a.example/caisson'":    "with no path",
		"session: 90d":                        "outside the range",
		"output: 1KiB":                        "outside the range",
		"oidc: {issuer: 'http://id.example'}": "starts with https://",
		"oidc: {issuer: 'https://id.example', client_id: c, people: {claims: {a: b}, team: a, role: admin}}": "oidc needs url",
		oidc + "[]}":                                                               "at least one entry",
		oidc + "{team: a, role: admin}}":                                           "it needs claims",
		oidc + "{claims: {a: []}}}":                                                "it needs a value",
		oidc + "{claims: {a: b}, role: admin}}":                                    "it needs a team and a role",
		oidc + "{claims: {a: b}, team: a, role: root}}":                            "none of agent",
		oidc + "{claims: {a: b}, team: a, role: agent, profiles: [none]}}":         `no profile "none"`,
		oidc + "{claims: {a: b}, team: default, role: admin, profiles: [strict]}}": "is the operator",
	} {
		if _, err := Parse([]byte("version: 1\nconsole: {" + text + "}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
