package build

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// These are a sandbox's own limits. They also keep variables that repeat each other from doubling without end.
const (
	maxVariable = 128<<10 - 2
	maxEnv      = 512 << 10
	// maxExpansion bounds what the variables in one word may add up to.
	maxExpansion = 4 << 20
	// maxSubstitutions bounds the ${…} of one word, which the lexer follows by recursion.
	maxSubstitutions = 1000
)

var (
	replacesAll = regexp.MustCompile(`\$\{[^}/:]*//`)
	// plainRest is OLD/NEW}. To the lexer a brace does not end OLD, and either escape may be in force.
	plainRest    = regexp.MustCompile(`^(?:[^/$'"\\\x60]|\\[^$'"\x60])*/(?:[^}$'"\\\x60]|\\[^$'"\x60])*\}`)
	errExpansion = fault.New(fault.TooLarge, "its variables are too many, or expand to more than 4MiB")
)

// variables answers the lexer, and counts what it hands out.
type variables struct {
	// scopes hide those after them.
	scopes []map[string]string
	given  int
}

func (v *variables) Keys() (names []string) {
	for _, scope := range v.scopes {
		names = slices.AppendSeq(names, maps.Keys(scope))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (v *variables) Get(name string) (value string, set bool) {
	for i := 0; i < len(v.scopes) && !set; i++ {
		value, set = v.scopes[i][name]
	}
	if v.given += len(value); v.given > maxExpansion {
		return "", set
	}
	return value, set
}

// expand takes each variable from the first scope that has it.
func expand(lexer *shell.Lex, word string, scopes ...map[string]string) (string, error) {
	// ${A//x/B} can be as long as A times B, so it is kept to a short B with no variable in it.
	for _, match := range replacesAll.FindAllStringIndex(word, -1) {
		if rest := word[match[1]:]; !plainRest.MatchString(rest[:min(len(rest), 64+len("}"))]) {
			return "", fault.New(fault.Unsupported, "${NAME//OLD/NEW} takes only up to 64 bytes of plain text")
		}
	}
	if strings.Count(word, "${") > maxSubstitutions {
		return "", errExpansion
	}
	v := &variables{scopes: scopes}
	expanded, _, err := lexer.ProcessWord(word, v)
	if v.given > maxExpansion {
		return "", errExpansion
	}
	if err != nil {
		return "", fault.New(fault.Invalid, "%.300v", err)
	}
	return expanded, nil
}

// setterOf returns a function that sets env's variables within the limits. It keeps their total size,
// since one instruction can set tens of thousands, so nothing else may change env meanwhile.
func setterOf(env map[string]string) func(name, value string) error {
	sizeOf := func(name, value string) int { return len(name) + len(value) + len("=\x00") }
	total := 0
	for name, value := range env {
		total += sizeOf(name, value)
	}
	return func(name, value string) error {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fault.New(fault.Invalid, "the variable %.128q has an empty name, an = in its name, or a NUL", name)
		}
		if old, had := env[name]; had {
			total -= sizeOf(name, old)
		}
		env[name] = value
		if total += sizeOf(name, value); len(name)+len(value) > maxVariable || total > maxEnv {
			return fault.New(fault.TooLarge, "the variable %.128q is larger than 128KiB, or takes them all past 512KiB", name)
		}
		return nil
	}
}
