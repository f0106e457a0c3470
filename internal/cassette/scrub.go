package cassette

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	redacted = "[redacted]"
	// minSecret is the length below which a variable is taken for a setting, whatever its name.
	minSecret = 8
	// These bound the work that credentials cause. A guest's have a count of their
	// own, so that it cannot crowd out the caller's.
	maxLearned, maxFromGuest, longestFromGuest = 128, 32, 2048
)

var (
	// secretName matches the headers, parameters and variables that carry credentials.
	secretName = regexp.MustCompile(`(?i)(^|[-_])(authorization|auth|cookie|token|secret|password|passwd|key|apikey|credentials?|signature|sig)($|[-_])|PGPASSWORD`)
	// secretField matches a credential in JSON, as a token endpoint returns one.
	secretField = regexp.MustCompile(`("(?:access_token|refresh_token|id_token|client_secret|api_key|password)"\s*:\s*")((?:[^"\\]|\\.)*)`)
	// AnyHandle stands for every handle in a cassette, and opens nothing.
	AnyHandle = secret.HandlePrefix + strings.Repeat("0", 32)
)

// scrubber keeps credentials out of a cassette. The broker's never come near
// one. These are the ones that the caller gave the guest, or the guest came by.
type scrubber struct {
	mu        sync.Mutex
	masker    secret.Masker
	learned   map[string]bool
	fromGuest atomic.Int32
}

func (s *scrubber) learnFromGuest(value string) {
	if len(value) <= longestFromGuest && s.fromGuest.Load() < maxFromGuest && s.learn(value) {
		s.fromGuest.Add(1)
	}
}

func (s *scrubber) learn(value string) (isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(value) >= minSecret && len(value) <= secret.MaxValue && !s.learned[value] && len(s.learned) < maxLearned &&
		!secret.HandlePattern.MatchString(value) {
		if s.learned == nil {
			s.learned = map[string]bool{}
		}
		s.learned[value], s.masker = true, s.masker.With(value)
		return true
	}
	return false
}

func (s *scrubber) current() secret.Masker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.masker
}

// text keeps every length, so that a Content-Length stays true.
func (s *scrubber) text(text string) string {
	text = secret.HandlePattern.ReplaceAllLiteralString(s.current().String(text), AnyHandle)
	text = secretField.ReplaceAllStringFunc(text, func(field string) string {
		parts := secretField.FindStringSubmatch(field)
		s.learnFromGuest(parts[2])
		return parts[1] + strings.Repeat("*", len(parts[2]))
	})
	return s.current().String(text) // what has just been learned may stand elsewhere in it too
}

func (s *scrubber) env(env map[string]string) map[string]string {
	env = maps.Clone(env)
	for name, value := range env {
		if secretName.MatchString(name) && !harmlessName.MatchString(name) {
			s.learn(value)
		}
		if parsed, err := url.Parse(value); err == nil {
			password, _ := parsed.User.Password()
			s.learn(password)
		}
	}
	for name, value := range env {
		env[name] = s.text(value)
	}
	return env
}

func (s *scrubber) header(header http.Header) http.Header {
	header = header.Clone()
	// A server may echo what it was sent.
	if _, token, ok := strings.Cut(header.Get("Authorization"), " "); ok {
		s.learnFromGuest(token)
	}
	s.learnFromGuest(header.Get("X-Api-Key"))
	for name, values := range header {
		for i, value := range values {
			switch cookie, _, _ := strings.Cut(value, "="); {
			case name == "Set-Cookie":
				values[i] = cookie + "=redacted"
			case secretName.MatchString(name):
				values[i] = redacted
			default:
				values[i] = s.text(value)
			}
		}
	}
	return header
}

func (s *scrubber) url(at *url.URL) string {
	pairs := strings.Split(at.RawQuery, "&")
	for i, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); secretName.MatchString(name) && !harmlessName.MatchString(name) && len(value) >= minSecret {
			pairs[i] = name + "=redacted"
		}
	}
	scrubbed := *at
	scrubbed.RawQuery = strings.Join(pairs, "&")
	return s.text(scrubbed.String())
}

// harmlessName matches the keys and tokens that only say which data is meant.
var harmlessName = regexp.MustCompile(`(?i)page|next|continu|cursor|start|sort|partition|primary|foreign|cache|public|join|group`)

func (s *scrubber) call(request wire.Request) *wire.Request {
	if request.Start != nil {
		command := *request.Start
		command.Env, command.Argv = s.env(command.Env), slices.Clone(command.Argv)
		for i, arg := range command.Argv {
			command.Argv[i] = s.current().String(arg)
		}
		request.Start = &command
	}
	if request.Execute != nil {
		cell := *request.Execute
		cell.Env = s.env(cell.Env)
		cell.Code = s.current().String(cell.Code)
		request.Execute = &cell
	}
	if request.Input != nil {
		input := *request.Input
		input.Data = []byte(s.current().String(string(input.Data)))
		request.Input = &input
	}
	return &request
}
