package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
)

type variables struct {
	Surroundings
	inputs map[string]string
	// err is about the first that has no value.
	err error
}

// expand replaces each ${...}, and a ~ at the start. What a variable holds is not expanded again.
func (v *variables) expand(text string) string {
	var out strings.Builder
	if v.Home != "" && (text == "~" || strings.HasPrefix(text, "~/")) {
		out.WriteString(v.Home)
		text = text[1:]
	}
	for {
		before, rest, opened := strings.Cut(text, "${")
		name, after, closed := strings.Cut(rest, "}")
		if !opened || !closed {
			return out.String() + text
		}
		out.WriteString(before + v.valueOf(name))
		text = after
	}
}

func (v *variables) valueOf(reference string) string {
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	switch name {
	case "workspaceFolder", "workspaceRoot", "cwd":
		return v.Workspace
	case "workspaceFolderBasename":
		return filepath.Base(v.Workspace)
	case "userHome":
		return v.Home
	case "pathSeparator", "/":
		return "/"
	case "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT":
		fallback, hasFallback = v.Workspace, true
	}
	name = strings.TrimPrefix(name, "env:")
	if id, isInput := strings.CutPrefix(name, "input:"); isInput {
		name = "CAISSON_INPUT_" + strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToUpper(r)
			}
			return '_'
		}, id)
		fallback, hasFallback = cmp.Or(fallback, v.inputs[id]), hasFallback || v.inputs[id] != ""
	}
	value, set := v.Lookup(name)
	switch {
	case set || hasFallback:
	case strings.Contains(name, ":"):
		v.err = cmp.Or(v.err, fmt.Errorf("only its editor knows ${%.100s}: write the value, or a variable of the environment", reference))
	default:
		v.err = cmp.Or(v.err, fmt.Errorf("it uses ${%.100s}: set the variable %.100s", reference, name))
	}
	return cmp.Or(value, fallback)
}
