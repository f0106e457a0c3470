package alert

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// anyDepth starts a pattern that holds in every folder.
const anyDepth = "**/"

// PathPattern is a file or a folder in a guest, with all that is below it.
type PathPattern string

// Elsewhere, code may write as it likes: images keep their work in any folder.
var (
	builtInWatched = []PathPattern{
		"/etc", "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/boot", "/sys", "/proc/sys", "/proc/*/mem", "/var/spool/cron",
		"**/.ssh/authorized_keys", "**/.ssh/authorized_keys2",
	}
	builtInExpected = []PathPattern{
		"/usr/local", "/usr/src", "/usr/lib/node_modules", "/usr/lib/python*/site-packages", "/usr/lib/python*/dist-packages", "**/__pycache__",
		"**/.uuid", // fontconfig's, beside each folder of fonts
	}
)

// ParsePathPattern reads an absolute path or one that starts with **/. A * stands for part of one name.
func ParsePathPattern(text string) (PathPattern, error) {
	rest, anywhere := strings.CutPrefix(strings.TrimSuffix(text, "/**"), anyDepth)
	if text == "/**" {
		rest = "/"
	}
	names := namesOf(rest)
	if anywhere == strings.HasPrefix(rest, "/") || anywhere && len(names) == 0 {
		return "", fmt.Errorf("%q must start with / or with **/, as in /opt/app or **/.cache", text)
	}
	for _, name := range names {
		if _, err := path.Match(name, ""); err != nil || name == ".." || name == "." || strings.Contains(name, "**") {
			return "", fmt.Errorf("%q is not a path: it can have no . or .., ** only at its start, and no open [", text)
		}
	}
	if anywhere {
		return PathPattern(anyDepth + strings.Join(names, "/")), nil
	}
	return PathPattern("/" + strings.Join(names, "/")), nil
}

// Folder returns the pattern of one absolute path, whatever characters it has.
func Folder(name string) PathPattern {
	return PathPattern(strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path.Clean(name)))
}

func (p PathPattern) String() string { return string(p) }

func namesOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '/' })
}

// depthIn returns how many of a path's names the pattern reaches down to, or -1 if it does not match.
func (p PathPattern) depthIn(names []string) int {
	rest, anywhere := strings.CutPrefix(string(p), anyDepth)
	wanted, start := namesOf(rest), 0
	if anywhere {
		start = len(names) - len(wanted)
	}
	for ; start >= 0 && start+len(wanted) <= len(names); start-- {
		if slices.EqualFunc(wanted, names[start:start+len(wanted)], matchesName) {
			return start + len(wanted)
		}
	}
	return -1
}

func matchesName(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // the pattern has been checked
	return matched
}

func deepest(patterns []PathPattern, names []string) (best PathPattern, depth int) {
	depth = -1
	for _, pattern := range patterns {
		if d := pattern.depthIn(names); d > depth {
			best, depth = pattern, d
		}
	}
	return best, depth
}

// watches returns the pattern by which a write to a path is unexpected. Of two that match, the deeper decides.
func (s *Settings) watches(name string) (PathPattern, bool) {
	if name == "" {
		return "", false
	}
	names := namesOf(path.Clean(name))
	for _, lists := range [][2][]PathPattern{{s.WatchedPaths, s.ExpectedPaths}, {builtInWatched, builtInExpected}} {
		pattern, watched := deepest(lists[0], names)
		if _, expected := deepest(lists[1], names); watched >= 0 || expected >= 0 {
			return pattern, watched >= expected
		}
	}
	return "", false
}
