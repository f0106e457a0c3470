package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

var (
	// SecretName is the form of a secret's name.
	SecretName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$`)

	knownMethods = strings.Fields(`GET HEAD OPTIONS POST PUT PATCH DELETE QUERY PURGE SEARCH REPORT
		PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK MERGE LINK UNLINK`)
	rateRange       = bounds[Size]{KiB, 1024 * TiB}
	connectionRange = bounds[int]{1, 10_000}
)

func (e *Egress) reader() reader {
	return fields(map[string]reader{
		"open":              scalar(&e.Open, boolean),
		"packages":          scalar(&e.Packages, boolean),
		"trust_packages":    scalar(&e.TrustPackages, boolean),
		"ask_writes":        scalar(&e.AskWrites, boolean),
		"callers_may_allow": list(&e.CallersMayAllow, netaddr.ParsePattern),
		"limits": fields(map[string]reader{
			"rate": scalar(&e.Caps.Rate, rateRange.parse(func(s string) (Size, error) {
				return ParseSize(strings.TrimSuffix(s, "/s"))
			})),
			"total":       scalar(&e.Caps.Total, outputRange.parse(ParseSize)),
			"connections": scalar(&e.Caps.Connections, connectionRange.parse(parseCount)),
		}),
		"allow": func(v value) error {
			items, err := v.items()
			e.Allow = make([]Rule, len(items))
			for i, item := range items {
				if err := e.Allow[i].read(item); err != nil {
					return err
				}
			}
			return err
		},
	})
}

func (r *Rule) read(v value) error {
	r.Name = v.path
	hasHost, useTLS := false, true
	var hostPort uint16
	readHost := func(v value) error {
		hasHost = true
		return scalar(&r.Host, func(text string) (netaddr.Pattern, error) {
			host, port, err := netaddr.CutPort(text)
			if err != nil || port == 0 {
				return netaddr.ParsePattern(text)
			}
			hostPort = port
			return netaddr.ParsePattern(host)
		})(v)
	}
	read := readHost
	if v.node.Kind != yaml.ScalarNode {
		read = fields(map[string]reader{
			"host":     readHost,
			"ports":    list(&r.Ports, netaddr.ParsePort),
			"protocol": scalar(&r.Protocol, parseProtocol),
			"methods":  list(&r.Methods, parseMethod),
			"paths":    list(&r.Paths, netaddr.ParsePathPattern),
			"ask":      r.readAsk,
			"secret":   scalar(&r.Secret, parseSecretName),
			"private":  scalar(&r.Private, boolean),
			"trusted":  scalar(&r.Trusted, boolean),
			"tls":      scalar(&useTLS, boolean),
		})
	}
	if err := read(v); err != nil {
		return err
	}
	if hostPort != 0 {
		if r.Ports != nil {
			return v.errorf("the host has a port, and the rule has ports too; keep one of them")
		}
		r.Ports = []uint16{hostPort}
	}
	if r.NoTLS = !useTLS; r.Ports == nil {
		r.Ports = defaultPorts
		if r.Protocol == Postgres {
			r.Ports = []uint16{postgresPort}
		}
	}
	aboutHTTP := r.Methods != nil || r.Paths != nil || r.AskMethods != nil
	switch {
	case !hasHost:
		return v.errorf("a rule needs a host")
	case aboutHTTP && r.Protocol != "" && r.Protocol != HTTP:
		return v.errorf("methods and paths are for HTTP; with protocol: %s, use ask: true", r.Protocol)
	case r.Secret != "" && r.Protocol == TCP:
		return v.errorf("the broker cannot add a secret to protocol: tcp")
	case r.NoTLS && (!r.Private || r.Protocol != Postgres):
		return v.errorf("tls: false is only for protocol: postgres with private: true")
	}
	return nil
}

func (r *Rule) readAsk(v value) error {
	if v.node.Kind == yaml.ScalarNode {
		if all, err := boolean(v.node.Value); err == nil {
			r.AskAll = all
			return nil
		}
	}
	var words []string
	err := list(&words, func(word string) (string, error) {
		if word == "*" {
			return word, nil
		}
		method, err := parseMethod(word)
		if err != nil {
			return "", fmt.Errorf("%w; ask: true holds connections and PostgreSQL's writes", err)
		}
		return method, nil
	})(v)
	if r.AskAll = slices.Contains(words, "*"); !r.AskAll && len(words) > 0 {
		r.AskMethods = words
	}
	return err
}

// parseMethod takes only known methods: a mistyped one in ask would hold nothing.
func parseMethod(text string) (string, error) {
	method := strings.ToUpper(text)
	if !IsMethod(method) {
		return "", fmt.Errorf("%.40q is not an HTTP method such as GET or POST", text)
	}
	return method, nil
}

// IsMethod reports whether a rule can name a method.
func IsMethod(method string) bool { return slices.Contains(knownMethods, method) }

func parseProtocol(text string) (Protocol, error) {
	switch strings.ToLower(text) {
	case "tcp":
		return TCP, nil
	case "http", "https":
		return HTTP, nil
	case "postgres", "postgresql":
		return Postgres, nil
	}
	return "", fmt.Errorf("%q is none of http, postgres and tcp", text)
}

func parseSecretName(text string) (string, error) {
	if !SecretName.MatchString(text) {
		return "", fmt.Errorf("a secret is given by its name, of letters, digits and . _ -; \"caisson secret set\" stores its value")
	}
	return strings.ToLower(text), nil
}
