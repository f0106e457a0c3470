package mirror

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAGuestsSettingsHoldNoLogin(t *testing.T) {
	// Every tool is named, so none of the host's is asked.
	set := Find(t.Context(), map[string][]string{
		"pip": {"https://user:hunter2@pip.test/simple", "http://user:hunter2@127.0.0.1:8081/simple"},
		"apt": {"http://user:hunter2@apt.test/debian"},
		"go":  {"https://user:hunter2@go.test", "direct", "file:///modules"},
		"npm": nil,
	})
	if settings := fmt.Sprint(set.Env, set.Files); strings.Contains(settings, "hunter2") || strings.Contains(settings, "@") {
		t.Errorf("a guest is given %s", settings)
	}
	for name, want := range map[string]string{
		"PIP_INDEX_URL": "https://pip.test/simple", "PIP_EXTRA_INDEX_URL": "http://" + AliasDomain + ":8081/simple", "GOPROXY": "https://go.test",
	} {
		if set.Env[name] != want {
			t.Errorf("%s is %q, want %q", name, set.Env[name], want)
		}
	}
	if len(set.Rules) != 4 || !slices.Equal(set.Missing, []string{"npm"}) {
		t.Errorf("got %+v", set)
	}
	for _, rule := range set.Rules {
		if !rule.ReadOnly || len(rule.Ports) != 1 || !slices.Equal(rule.Methods, []string{"GET", "HEAD"}) || rule.Login != "Basic dXNlcjpodW50ZXIy" {
			t.Errorf("got %+v", rule)
		}
	}
}

func TestAnNpmLoginGoesOnlyToItsRegistry(t *testing.T) {
	t.Setenv("TOKEN", "expanded")
	const npmrc = "//a.test/:_authToken=${TOKEN}\r\n//b.test:8443/team/:_auth = \"YQ==\"\n;//c.test/:_authToken=old\n"
	for registry, want := range map[string]string{
		"https://a.test": "Bearer expanded", "https://a.test/below/": "Bearer expanded", "https://b.test:8443/team": "Basic YQ==",
		"https://a.test.example/": "", "https://b.test:8443/teams/": "", "https://c.test/": "", "": "",
	} {
		if got := npmLogin(npmrc, registry); got != want {
			t.Errorf("%s gets %q, want %q", registry, got, want)
		}
	}
}

func TestDebiansArchivesAreToldFromOthers(t *testing.T) {
	got := debianArchives(`'https://vendor.test/apt/dists/trixie/main/binary-amd64/Packages.xz' a 0
'http://apt.test/debian/dists/trixie-updates/main/binary-amd64/Packages.xz' b 0
'http://apt.test/security/dists/trixie-security/main/binary-amd64/Packages.xz' c 0
`)
	if !slices.Equal(got, []source{{url: "http://apt.test/debian"}, {url: "http://apt.test/security"}}) || debianArchives("") != nil {
		t.Errorf("got %+v", got)
	}
}
