package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/words"
)

// entry has the keys of every client that matter here. Others are ignored.
type entry struct {
	Type          string   `json:"type"`
	Transport     any      `json:"transport"`
	Command       string   `json:"command"`
	Args          []scalar `json:"args"`
	Env           pairs    `json:"env"`
	EnvFile       string   `json:"envFile"`
	Cwd           string   `json:"cwd"`
	URL           string   `json:"url"`
	ServerURL     string   `json:"serverUrl"`
	HTTPURL       string   `json:"httpUrl"`
	Headers       pairs    `json:"headers"`
	HeadersHelper string   `json:"headersHelper"`
	Disabled      scalar   `json:"disabled"`
	Enabled       scalar   `json:"enabled"`
	DisabledTools []string `json:"disabledTools"`
	ExcludeTools  []string `json:"excludeTools"`
	IncludeTools  []string `json:"includeTools"`
}

// scalar is a string, which people also write as a number or a boolean.
type scalar string

func (s *scalar) UnmarshalJSON(source []byte) error {
	switch source[0] {
	case '"':
		return json.Unmarshal(source, (*string)(s))
	case '{', '[':
		return errors.New("a value in args, env or headers is a list or an object, and must be a string")
	}
	*s = scalar(source)
	return nil
}

// bareVariable is Gemini's $NAME. Elsewhere in a value, a $ is more likely part of a password.
var bareVariable = regexp.MustCompile(`^(Bearer )?\$([A-Z_][A-Z0-9_]*)$`)

// pairs leaves out a name whose value is null.
type pairs map[string]*scalar

func (p pairs) strings() map[string]string {
	all := map[string]string{}
	for name, value := range p {
		if value != nil {
			all[name] = bareVariable.ReplaceAllString(string(*value), "${1}$${${2}}")
		}
	}
	return all
}

// FromArguments returns the server that a command line names: a URL, or a command with its arguments.
func FromArguments(name string, arguments []string, around Surroundings) Server {
	written := map[string]any{"command": arguments[0], "args": arguments[1:]}
	if len(arguments) == 1 && strings.Contains(arguments[0], "://") && !strings.Contains(arguments[0], " ") {
		written = map[string]any{"url": arguments[0]}
	}
	source, _ := json.Marshal(written) // it has only strings
	server := Server{Name: name}
	server.read(source, variables{Surroundings: around})
	return server
}

// read fills a server in, and reports whether it is enabled.
func (s *Server) read(source []byte, v variables) bool {
	var e entry
	err := json.Unmarshal(source, &e)
	isComment := strings.HasPrefix(s.Name, "//") || strings.HasPrefix(s.Name, "_comment") || strings.HasPrefix(s.Name, "$")
	if isComment || e.Disabled == "true" || e.Enabled == "false" || strings.TrimSpace(string(source)) == "null" {
		return false
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(mismatch.Field, "a server's entry"), mismatch.Value)
	}
	if s.Err = err; err == nil {
		s.Err = s.fill(e, &v)
	}
	return true
}

func (s *Server) fill(e entry, v *variables) error {
	written := lockfile.Config{
		Command: e.Command, Env: e.Env.strings(), Dir: e.Cwd, URL: cmp.Or(e.URL, e.ServerURL, e.HTTPURL), Headers: e.Headers.strings(),
		EnvFile: e.EnvFile, DisabledTools: slices.Concat(e.DisabledTools, e.ExcludeTools), IncludeTools: e.IncludeTools,
	}
	for _, arg := range e.Args {
		written.Args = append(written.Args, string(arg))
	}
	s.Written, s.Literal = redact(written)
	s.Base = v.Workspace
	transport, _ := e.Transport.(string)
	kind := strings.ToLower(cmp.Or(e.Type, transport))
	var err error
	switch {
	case written.Command != "" && (written.URL == "" || kind == "stdio"):
		err = s.fillCommand(written, v)
	case written.Command != "" && kind == "":
		err = errors.New(`it has both a "command" and a "url": remove one`)
	case written.URL == "":
		err = errors.New(`it needs a "command" or a "url"`)
	case e.HeadersHelper != "":
		err = errors.New(`"headersHelper" would run a command on the host: use "headers", or a secret in the policy`)
	default:
		err = s.fillURL(written, kind, v)
	}
	s.Credentials = credentialsOf(lockfile.Config{Args: s.Args, Env: s.Env, URL: s.URL, Headers: s.Headers})
	return cmp.Or(v.err, err)
}

func (s *Server) fillCommand(written lockfile.Config, v *variables) error {
	if written.Dir != "" {
		s.Dir = s.absolute(v.expand(written.Dir))
		s.Base = s.Dir
	}
	s.Command = v.expand(written.Command)
	// Cursor takes a whole command line here.
	if _, err := os.Stat(s.absolute(s.Command)); err != nil && strings.Contains(s.Command, " ") && !strings.Contains(s.Command, `:\`) {
		split, syntax := words.Split(s.Command)
		if syntax != "" || len(split) == 0 {
			return fmt.Errorf(`its "command" has %s: give the program alone, and its arguments as "args"`, cmp.Or(syntax, "only spaces"))
		}
		s.Command, s.Args = split[0], split[1:]
	}
	for _, arg := range written.Args {
		s.Args = append(s.Args, v.expand(arg))
	}
	s.Env = map[string]string{}
	if written.EnvFile != "" {
		if err := readEnvFile(s.absolute(v.expand(written.EnvFile)), s.Env); err != nil {
			return err
		}
	}
	for name, value := range written.Env {
		s.Env[name] = v.expand(value)
	}
	return nil
}

func (s *Server) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.Base, path)
}

func (s *Server) fillURL(written lockfile.Config, kind string, v *variables) error {
	s.URL, s.Headers = strings.TrimSpace(v.expand(written.URL)), map[string]string{}
	for name, value := range written.Headers {
		s.Headers[name] = v.expand(value)
	}
	at, err := url.Parse(s.URL)
	if err != nil || at.Hostname() == "" || at.Scheme != "http" && at.Scheme != "https" {
		return errors.New(`its "url" must start with https:// or http://`)
	}
	s.SSE = kind == "sse" || kind == "" && strings.HasSuffix(strings.TrimSuffix(at.Path, "/"), "/sse")
	return nil
}

func readEnvFile(path string, into map[string]string) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 1<<20) {
		return errors.New(`its "envFile" is no file, or is larger than 1MiB`)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf(`reading its "envFile": %w`, err)
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		name, value, found := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		if value = strings.TrimSpace(value); !found || strings.HasPrefix(name, "#") {
			continue
		}
		if value != "" && (value[0] == '"' || value[0] == '\'') {
			value, _, _ = strings.Cut(value[1:], value[:1])
		} else {
			value, _, _ = strings.Cut(value, " #")
		}
		into[strings.TrimSpace(name)] = value
	}
	return nil
}
