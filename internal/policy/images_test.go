package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestImagePatternsMatchEachPartByItself(t *testing.T) {
	hub := func(repository, tag string) ImageRef { return ImageRef{DockerHub, repository, tag, ""} }
	pinned, imported := ImageRef{DockerHub, "library/python", "", "sha256:ab"}, ImageRef{Digest: "sha256:ab"}
	for _, c := range []struct {
		pattern string
		ref     ImageRef
		want    bool
	}{
		{"python", hub("library/python", "3"), true}, {"python", pinned, true}, {"python", hub("library/python2", "3"), false},
		{"python", hub("other/python", "3"), false}, {"python:3.*", hub("library/python", "3.13"), true}, {"python:*", pinned, false},
		{"python@sha256:ab", pinned, true}, {"python@sha256:*", hub("library/python", "3"), false}, {"team/*", hub("team/a/b", "1"), true},
		{"docker.io/*", hub("team/a", "1"), true}, {"team/*", ImageRef{"reg.test", "team/a", "1", ""}, false},
		{"*.corp.test/*", ImageRef{"a.corp.test", "x", "1", ""}, true}, {"*.corp.test/*", ImageRef{"other.test", "a.corp.test/x", "1", ""}, false},
		{"reg.test/*", ImageRef{"reg.test:5000", "x", "1", ""}, false}, {"reg.test:5000/*", ImageRef{"reg.test:5000", "x", "1", ""}, true},
		{"*", ImageRef{"reg.test", "x", "1", ""}, true}, {"*", imported, false}, {"sha256:*", imported, true}, {"sha256:*", pinned, false},
	} {
		p, err := Parse(fmt.Appendf(nil, "version: 1\nimages: {allow: [%q]}", c.pattern))
		if err != nil {
			t.Fatal(err)
		}
		if err := p.Images.Check(c.ref, false); (err == nil) != c.want {
			t.Errorf("%s for %s gave %v", c.pattern, c.ref, err)
		}
	}
}

func TestAnOperatorNeedsNoPermissionButIsHeldToDigests(t *testing.T) {
	tagged := ImageRef{DockerHub, "library/python", "3", ""}
	strict, err := Parse([]byte("version: 1\nimages: {require_digest: true}"))
	if err != nil {
		t.Fatal(err)
	}
	_, absent := Parse([]byte("version: 1\nimages: {build_profile: absent}"))
	for want, err := range map[string]error{
		"images.allow": Default().Images.Check(tagged, false), "images.require_digest": strict.Images.Check(tagged, true),
		"images.build_profile": absent, "<nil>": Default().Images.Check(tagged, true), "nil": strict.Images.Check(tagged.Pinned("sha256:ab"), true),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, not %s", err, want)
		}
	}
}
