package workspace

import (
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	maxPath = 2048
	maxName = 255
)

// plainly returns a path as the most forgiving file system would read it: those of
// macOS drop invisible characters, and those of Windows a name's stream and last dots.
func plainly(name string) string {
	folded := strings.Map(func(r rune) rune {
		switch {
		case r == '\\':
			return '/'
		case unicode.Is(unicode.Cf, r):
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, name)
	names := strings.Split(folded, "/")
	for i, name := range names {
		name, _, _ = strings.Cut(name, ":")
		if trimmed := strings.TrimRight(name, ". "); trimmed != "" {
			names[i] = trimmed
		}
	}
	return strings.Join(names, "/")
}

func leadsIntoGit(name string) bool {
	return slices.ContainsFunc(strings.Split(plainly(name), "/"), func(name string) bool { return name == ".git" || name == "git~1" })
}

// checkPath refuses a guest's path that is not plainly one of a file in the tree.
func checkPath(name string) error {
	odd := func(name string) bool { return name == "" || name == "." || name == ".." || len(name) > maxName }
	switch {
	case leadsIntoGit(name):
		return fault.New(fault.Invalid, "the sandbox's changes have the path %.200q, which leads into .git: remove it", name)
	case len(name) > maxPath || slices.ContainsFunc(strings.Split(name, "/"), odd) || slices.Contains(strings.Split(plainly(name), "/"), ".."):
		return fault.New(fault.Invalid, "the sandbox's changes have the path %.200q, which is too long or not one inside the tree: remove it", name)
	}
	return nil
}

// publicURL returns a remote's address without its credentials, or nothing if it is on the host or of no known form.
func publicURL(address string) string {
	if !strings.Contains(address, "://") {
		// As in git@example.com:team/app.git.
		login, place, isRemote := strings.Cut(address, ":")
		if !isRemote || strings.ContainsAny(login, "/ ") || strings.ContainsAny(place, ":@? ") {
			return ""
		}
		if user, host, has := strings.Cut(login, "@"); has && user != "git" {
			return host + ":" + place
		}
		return address
	}
	parsed, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{"http", "https", "ssh", "git"}, parsed.Scheme) || strings.Contains(parsed.Path, "@") {
		return ""
	}
	public := url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}
	if parsed.Scheme == "ssh" && parsed.User.Username() == "git" {
		public.User = url.User("git")
	}
	return public.String()
}
