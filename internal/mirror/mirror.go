// Package mirror finds the package mirrors that this host uses, by asking its
// own pip, npm, apt and go, and says how a guest is to use them.
package mirror

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// AliasDomain gives a guest a name for a mirror on the host's loopback, which
// under its own name would be the guest's. The dialer resolves it to loopback.
const AliasDomain = "host-loopback.caisson.internal"

// Set is the mirrors, as rules and as a guest's settings. Credentials are in the rules alone.
type Set struct {
	Rules []policy.Rule
	Env   map[string]string
	Files map[string]string
	// Missing lists the tools for which the host names no mirror.
	Missing []string
}

// source is one mirror. The first of a tool is its main one.
type source struct {
	url string
	// login is an Authorization header that the URL does not hold.
	login string
	// linked is a host that the tool is sent to, and is not told of.
	linked bool
}

var indexPages = regexp.MustCompile(`/\+?simple/?$`)

var finders = map[string]func(context.Context) []source{"pip": findPip, "npm": findNpm, "apt": findApt, "go": findGo}

// Find asks the host's tools, but for those that the policy names mirrors for.
func Find(ctx context.Context, named map[string][]string) Set {
	found := make([][]source, len(policy.MirrorTools))
	var asking sync.WaitGroup
	for i, tool := range policy.MirrorTools {
		urls, isNamed := named[tool]
		for _, url := range urls {
			found[i] = append(found[i], source{url: url})
		}
		if !isNamed {
			asking.Go(func() { found[i] = finders[tool](ctx) })
		}
	}
	asking.Wait()

	set := Set{Env: map[string]string{}, Files: map[string]string{}}
	for i, tool := range policy.MirrorTools {
		var urls []*url.URL
		for _, s := range found[i] {
			if inGuest := set.allow(tool, s); inGuest != nil && !s.linked {
				urls = append(urls, inGuest)
			}
		}
		if len(urls) == 0 {
			set.Missing = append(set.Missing, tool)
		} else {
			set.configure(tool, urls)
		}
	}
	return set
}

// allow adds a mirror's rule, and returns its URL as a guest may see it.
func (set *Set) allow(tool string, s source) *url.URL {
	at, err := url.Parse(s.url)
	if err != nil {
		return nil
	}
	to, err := netaddr.ParseEndpoint(at.Host, map[string]uint16{"http": 80, "https": 443}[at.Scheme])
	if err != nil || at.Scheme != "http" && at.Scheme != "https" {
		return nil
	}
	if at.User != nil {
		password, _ := at.User.Password()
		s.login = "Basic " + base64.StdEncoding.EncodeToString([]byte(at.User.Username()+":"+password))
	}
	if netaddr.IsLoopback(to.Host.String()) {
		to.Host, _ = netaddr.ParseHost(AliasDomain)
		at.Host = to.String()
	}
	at.User = nil
	set.Rules = append(set.Rules, policy.Rule{
		Name: fmt.Sprintf("%s (%s)", policy.PackagesRule, tool), Host: netaddr.Exactly(to.Host), Ports: []uint16{to.Port},
		Methods: []string{http.MethodGet, http.MethodHead}, ReadOnly: true, Private: true, Login: s.login,
		// An index keeps its files beside its pages.
		LoginBelow: at.Scheme + "://" + to.String() + strings.TrimSuffix(indexPages.ReplaceAllString(at.Path, ""), "/") + "/",
	})
	return at
}

func (set *Set) configure(tool string, urls []*url.URL) {
	texts := make([]string, len(urls))
	var cleartext []string
	for i, at := range urls {
		if texts[i] = at.String(); at.Scheme == "http" {
			cleartext = append(cleartext, at.Host)
		}
	}
	env := map[string]string{}
	switch tool {
	case "pip":
		env["PIP_INDEX_URL"], env["PIP_EXTRA_INDEX_URL"] = texts[0], strings.Join(texts[1:], " ")
		env["PIP_TRUSTED_HOST"], env["UV_DEFAULT_INDEX"] = strings.Join(cleartext, " "), texts[0]
	case "npm":
		// An audit is a POST, which a read-only mirror refuses.
		env["NPM_CONFIG_REGISTRY"], env["NPM_CONFIG_AUDIT"] = texts[0], "false"
	case "go":
		env["GOPROXY"] = strings.Join(texts, ",")
	case "apt":
		sources := fmt.Sprintf("deb %s %s main\ndeb %[1]s %[2]s-updates main\n", texts[0], template.DebianSuite)
		if len(texts) > 1 {
			sources += fmt.Sprintf("deb %s %s-security main\n", texts[1], template.DebianSuite)
		}
		set.Files["/etc/apt/sources.list"] = sources
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	maps.Copy(set.Env, env)
}

// FilesFor returns the settings for an image of one release of Debian. Any other image gets none,
// since Debian's packages would break it.
func (set Set) FilesFor(suite string) map[string]string {
	if suite == "" {
		return nil
	}
	files := map[string]string{}
	for name, text := range set.Files {
		files[name] = strings.ReplaceAll(text, " "+template.DebianSuite, " "+suite)
	}
	return files
}
