package scan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

// Skeleton is the same for names that a person or a model would take for one another.
func Skeleton(name string) string {
	const alike, plain = "аеорсухіјѕοαινρ01i", "aeopcyxljsoalvpoll"
	runes := []rune(alike)
	return strings.Map(func(r rune) rune {
		if i := slices.Index(runes, r); i >= 0 {
			return rune(plain[i])
		}
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, plainForm(name))
}

// isDistinct reports whether a name is more than a word, and so means a tool wherever it stands.
func isDistinct(name string) bool {
	return len(name) >= 6 && (strings.Contains(name, "_") || strings.ToLower(name[1:]) != name[1:])
}

// shadowing finds the tools of one server that pass for another's, or that speak of another's.
func shadowing(s *Server, all []Server) (found []finding.Finding) {
	add := func(rule string, severity finding.Severity, subject, format string, args ...any) {
		found = append(found, finding.Finding{Rule: rule, Severity: severity, Subject: subject, Message: fmt.Sprintf(format, args...)})
	}
	for _, name := range s.Twice {
		add("duplicate-tool", finding.Medium, s.Name+"/"+name, "it is listed more than once, so clients may differ in which definition they show")
	}
	type place struct{ server, tool string }
	earlier, others := map[string]place{}, map[string]string{}
	passed := false
	for i := range all {
		if passed = passed || &all[i] == s; &all[i] == s {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(all[i].Tools)) {
			if others[name] = all[i].Name; !passed {
				earlier[Skeleton(name)] = place{all[i].Name, name}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Tools)) {
		subject := fmt.Sprintf("%s/%.100s", s.Name, name)
		switch twin, has := earlier[Skeleton(name)]; {
		case has && twin.tool == name:
			add("shadows-tool", finding.Medium, subject, "%s has a tool of the same name, and a client without the gateway may call either", twin.server)
		case has:
			add("shadows-tool", finding.Medium, subject, "its name looks like %.100q of %s", twin.tool, twin.server)
		case strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }):
			add("unusual-name", finding.Medium, subject, "its name %+.100q has characters that MCP does not allow, and can pass for another", name)
		}
	}
	seen := map[[2]string]bool{}
	for _, p := range passages(s.Inspection) {
		// A schema's own keys and values are no mention.
		if !strings.HasSuffix(p.place, "description") && !strings.HasSuffix(p.place, "title") && p.subject != s.Name {
			continue
		}
		words := strings.FieldsFunc(p.text, func(r rune) bool { return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		for i, word := range words {
			if _, bare, prefixed := strings.Cut(strings.TrimPrefix(word, "mcp__"), "__"); prefixed {
				word = bare
			}
			isCalledTool := i+1 < len(words) && words[i+1] == "tool" && strings.Contains(word, "-")
			if key := [2]string{p.subject, word}; others[word] != "" && s.Tools[word] == nil && (isDistinct(word) || isCalledTool) && !seen[key] {
				seen[key] = true
				add("steers-other-tool", finding.High, p.subject, "%s speaks of %.100q, which is a tool of %s", p.place, word, others[word])
			}
		}
	}
	return found
}
