package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// GuardAction is what becomes of a finding. The words are those of package guard, whose tables only the server should carry.
type GuardAction string

// The actions.
const (
	GuardOff    GuardAction = "off"
	GuardRecord GuardAction = "record"
	GuardMask   GuardAction = "mask"
	GuardBlock  GuardAction = "block"
)

var classifierRange = bounds[time.Duration]{10 * time.Millisecond, time.Minute}

// GuardActions has one for each kind of finding.
type GuardActions struct{ Secret, Credential, Personal, Injection GuardAction }

// Guard is what a profile does with findings, by channel.
type Guard struct {
	// Output is for commands, cells and the texts that callers hand in.
	Output   GuardActions
	Requests GuardActions
	// Downloads has no GuardMask, since a file is never rewritten.
	Downloads GuardActions
	// Classifier is what becomes of output that the operator's classifier flags.
	Classifier GuardAction
}

// builtInGuard masks no credential in a request, which may need it.
func builtInGuard(credentials GuardAction) Guard {
	return Guard{
		Output:     GuardActions{GuardMask, credentials, GuardRecord, GuardRecord},
		Requests:   GuardActions{GuardMask, GuardRecord, GuardRecord, GuardRecord},
		Downloads:  GuardActions{GuardRecord, GuardRecord, GuardRecord, GuardRecord},
		Classifier: GuardRecord,
	}
}

func parseGuardAction(allowed ...GuardAction) func(string) (GuardAction, error) {
	return func(word string) (GuardAction, error) {
		if action := GuardAction(strings.ToLower(word)); slices.Contains(allowed, action) {
			return action, nil
		}
		return "", fmt.Errorf("%.40q is none of %s", word, strings.ReplaceAll(strings.Trim(fmt.Sprint(allowed), "[]"), " ", ", "))
	}
}

func (a *GuardActions) readers(allowed ...GuardAction) map[string]reader {
	parse := parseGuardAction(allowed...)
	return map[string]reader{
		"secret": scalar(&a.Secret, parse), "credential": scalar(&a.Credential, parse),
		"personal": scalar(&a.Personal, parse), "injection": scalar(&a.Injection, parse),
	}
}

// or fills in the kinds that have no action.
func (a GuardActions) or(b GuardActions) GuardActions {
	return GuardActions{cmp.Or(a.Secret, b.Secret), cmp.Or(a.Credential, b.Credential), cmp.Or(a.Personal, b.Personal), cmp.Or(a.Injection, b.Injection)}
}

func (g *Guard) reader() reader {
	var all, requests, downloads GuardActions
	readers := all.readers(GuardOff, GuardRecord, GuardMask, GuardBlock)
	readers["requests"] = fields(requests.readers(GuardOff, GuardRecord, GuardMask, GuardBlock))
	readers["downloads"] = fields(downloads.readers(GuardOff, GuardRecord, GuardBlock))
	readers["classifier"] = scalar(&g.Classifier, parseGuardAction(GuardOff, GuardRecord, GuardBlock))
	return func(v value) error {
		err := fields(readers)(v)
		g.Output, g.Requests, g.Downloads = all.or(g.Output), requests.or(all).or(g.Requests), downloads.or(all).or(g.Downloads)
		for _, action := range []*GuardAction{&g.Downloads.Secret, &g.Downloads.Credential, &g.Downloads.Personal, &g.Downloads.Injection} {
			if *action == GuardMask {
				*action = GuardRecord
			}
		}
		return err
	}
}

// Classifier is the file's classifier section. Without a URL there is none.
type Classifier struct {
	URL string
	// TokenFile holds a bearer token.
	TokenFile string
	Timeout   time.Duration
	FailOpen  bool
}

func (c *Classifier) reader() reader {
	return func(v value) error {
		c.Timeout = 2 * time.Second
		err := fields(map[string]reader{
			"url":        scalar(&c.URL, urlWith("https", "http")),
			"token_file": scalar(&c.TokenFile, text),
			"timeout":    scalar(&c.Timeout, classifierRange.parse(ParseDuration)),
			"on_error":   scalar(&c.FailOpen, either("flag", "pass")),
		})(v)
		if err == nil && c.URL == "" && !v.isNull() {
			return v.errorf("it needs a url")
		}
		return err
	}
}

// checkClassifier refuses a profile that counts on a classifier which is not there.
func (p *Policy) checkClassifier(root value) error {
	for _, profile := range p.Profiles() {
		if profile.Guard.Classifier == GuardBlock && p.Classifier.URL == "" {
			return root.errorf("profiles.%s.guard.classifier is block, so the file needs classifier.url", profile.Name)
		}
	}
	return nil
}
