package netaddr

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/match"
)

// Path is a URL's path, decoded.
type Path struct {
	text string
	// ambiguous is set if servers differ on which resource it names.
	ambiguous bool
}

// ParsePath reads a path as it stands in a request.
func ParsePath(escaped string) (Path, error) {
	if escaped == "" {
		escaped = "/"
	}
	text, err := url.PathUnescape(escaped)
	if err != nil || escaped[0] != '/' {
		return Path{}, fmt.Errorf("%.100q is not a URL path", escaped)
	}
	// Some servers decode twice.
	again := strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", `\`, "%25", `\`).Replace(strings.ToLower(text))
	ambiguous := strings.ContainsFunc(text, unicode.IsControl) || strings.ContainsAny(again, `\`) || strings.Contains(again, "//")
	for segment := range strings.SplitSeq(again, "/") {
		// Java's servers drop what follows a semicolon, and Windows' a trailing space.
		segment, _, _ = strings.Cut(segment, ";")
		segment = strings.TrimRight(segment, " ")
		ambiguous = ambiguous || segment == "." || segment == ".."
	}
	return Path{text, ambiguous}, nil
}

// Ambiguous reports whether the path has dot segments, doubled slashes or the
// like. No rule on paths can say what such a one leads to.
func (p Path) Ambiguous() bool { return p.ambiguous }

func (p Path) String() string { return p.text }

// PathPattern is a path in which * stands for any run of characters, slashes too.
type PathPattern struct{ parts []string }

// ParsePathPattern reads a pattern.
func ParsePathPattern(text string) (PathPattern, error) {
	if !strings.HasPrefix(text, "/") && text != "*" || strings.ContainsAny(text, "?#") {
		return PathPattern{}, fmt.Errorf("%.100q is not a path such as /v1/*: it starts with / and has no query", text)
	}
	parts := strings.Split(text, "*")
	for i, part := range parts {
		var err error
		if parts[i], err = url.PathUnescape(part); err != nil {
			return PathPattern{}, fmt.Errorf("%.100q has a %% that starts no escape", text)
		}
	}
	return PathPattern{parts}, nil
}

// Matches reports whether a path fits. An ambiguous one never does.
func (p PathPattern) Matches(path Path) bool {
	return !path.ambiguous && match.Stars(p.parts, path.text)
}

// Resembles reports whether some server might take the path for one that fits:
// one that ignores case or a final slash, drops ;parameters, or decodes twice.
func (p PathPattern) Resembles(path Path) bool {
	text := path.text
	if again, err := url.PathUnescape(text); err == nil {
		text = again
	}
	text = strings.TrimSuffix(strings.ToLower(pathParameters.ReplaceAllString(text, "")), "/")
	folded := PathPattern{make([]string, len(p.parts))}
	for i, part := range p.parts {
		folded.parts[i] = strings.ToLower(part)
	}
	return folded.Matches(Path{text: text}) || folded.Matches(Path{text: text + "/"})
}

var pathParameters = regexp.MustCompile(`;[^/]*`)

func (p PathPattern) String() string {
	escaped := make([]string, len(p.parts))
	for i, part := range p.parts {
		escaped[i] = EscapePath(part)
	}
	return strings.Join(escaped, "*")
}

// EscapePath returns the pattern text that matches just this decoded path.
func EscapePath(text string) string {
	return strings.ReplaceAll((&url.URL{Path: text}).EscapedPath(), "*", "%2A")
}
