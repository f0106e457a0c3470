package policy

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxNodes bounds what a small file can expand to through aliases.
const maxNodes = 500_000

// value is a place in the policy file. Every error about it names its line and
// its path of keys.
type value struct {
	node   *yaml.Node
	path   string
	budget *int
}

// reader takes one value into its destination.
type reader func(value) error

type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.message) }

func (v value) errorf(format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if v.path != "" {
		message = v.path + ": " + message
	}
	return &lineError{v.node.Line, message}
}

func (v value) child(node *yaml.Node, path string) (value, error) {
	if *v.budget--; *v.budget < 0 {
		return v, v.errorf("the file expands to more than %d values", maxNodes)
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return value{node, path, v.budget}, nil
}

func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

// entry is a key of a mapping, with its value.
type entry struct {
	name       string
	key, value value
}

// entries lists a mapping. What it merges with << comes first, so that its own keys win.
func (v value) entries() ([]entry, error) { return v.entriesWithin(nil) }

func (v value) entriesWithin(merging []*yaml.Node) (merged []entry, err error) {
	if v.isNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode || slices.Contains(merging, v.node) {
		return nil, v.errorf("expected keys with values")
	}
	var own []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		e := entry{name: pair[0].Value, key: value{pair[0], v.path, v.budget}}
		if pair[0].Kind != yaml.ScalarNode {
			return nil, e.key.errorf("a key must be a plain name")
		}
		if line, twice := seen[e.name]; twice {
			return nil, e.key.errorf("the key %q is also on line %d", e.name, line)
		}
		seen[e.name] = pair[0].Line
		if e.value, err = v.child(pair[1], strings.TrimPrefix(v.path+"."+e.name, ".")); err != nil {
			return nil, err
		}
		if pair[0].ShortTag() != "!!merge" {
			own = append(own, e)
			continue
		}
		e.value.path = v.path
		if merged, err = e.value.mergedEntries(append(merging, v.node)); err != nil {
			return nil, err
		}
	}
	merged = slices.DeleteFunc(merged, func(e entry) bool { return seen[e.name] != 0 })
	return append(merged, own...), nil
}

// mergedEntries lists what follows <<: a mapping, or a list of them in which the earlier wins.
func (v value) mergedEntries(merging []*yaml.Node) (merged []entry, err error) {
	if v.node.Kind != yaml.SequenceNode {
		return v.entriesWithin(merging)
	}
	seen := map[string]bool{}
	for _, node := range v.node.Content {
		source, err := v.child(node, v.path)
		if err != nil {
			return nil, err
		}
		entries, err := source.entriesWithin(merging)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if !seen[e.name] {
				seen[e.name], merged = true, append(merged, e)
			}
		}
	}
	return merged, nil
}

// fields reads a mapping whose keys are fixed.
func fields(readers map[string]reader) reader {
	return func(v value) error {
		entries, err := v.entries()
		for _, e := range entries {
			read, known := readers[e.name]
			if !known {
				return e.key.errorf("unknown key %q (the keys here are %s)", e.name, strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
			}
			if err := read(e.value); err != nil {
				return err
			}
		}
		return err
	}
}

// scalar reads one value with parse.
func scalar[T any](into *T, parse func(string) (T, error)) reader {
	return func(v value) error {
		if v.node.Kind != yaml.ScalarNode || v.isNull() {
			return v.errorf("expected a single value")
		}
		parsed, err := parse(v.node.Value)
		if err != nil {
			return v.errorf("%v", err)
		}
		*into = parsed
		return nil
	}
}

// items lists a sequence. A single value is a list of one, and null of none.
func (v value) items() ([]value, error) {
	if v.isNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}, nil
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		var err error
		if items[i], err = v.child(node, fmt.Sprintf("%s[%d]", v.path, i)); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// list reads values with parse. An empty list is not nil, since it allows nothing where an absent one may allow all.
func list[T any](into *[]T, parse func(string) (T, error)) reader {
	return func(v value) error {
		items, err := v.items()
		*into = make([]T, len(items))
		for i, item := range items {
			if err := scalar(&(*into)[i], parse)(item); err != nil {
				return err
			}
		}
		return err
	}
}

// syntaxTraps are what editors and pasting leave in a file, and the parser's
// errors do not name. Each is valid in some places, so is only ever a hint.
var syntaxTraps = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "is indented with a tab: use spaces"},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`), "has a no-break space: use a plain one"},
}

func explainSyntax(source []byte, err error) error {
	for _, trap := range syntaxTraps {
		if at := trap.pattern.FindIndex(source); at != nil {
			return fmt.Errorf("%w (line %d %s)", err, 1+bytes.Count(source[:at[0]], []byte("\n")), trap.hint)
		}
	}
	return err
}

func locate(file string, err error) error {
	if at, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s: %w", file, at)
	}
	return fmt.Errorf("%s: %s", file, strings.TrimPrefix(err.Error(), "yaml: "))
}
