package skill

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"
)

// The specification's limits, in characters, and ours on the front matter, in bytes.
const (
	maxName, maxDescription, maxCompatibility = 64, 1024, 500
	maxFrontMatter                            = 64 << 10
)

// Manifest is what a skill says of itself.
type Manifest struct {
	Name          string `json:"name"`
	Description   string `json:"description"`
	License       string `json:"license,omitempty"`
	Compatibility string `json:"compatibility,omitempty"`
	Version       string `json:"version,omitempty"`
	// AllowedTools are those that an agent may then use without asking.
	AllowedTools []string `json:"allowedTools,omitempty"`
}

// Value is a scalar of the front matter, with YAML's escapes undone.
type Value struct {
	// Field is the one at the top that it is under, and Key the nearest.
	Field, Key, Text string
	Line             int
}

// Document is a SKILL.md.
type Document struct {
	Manifest
	Values []Value
	// BodyLine is the number of the first line after the front matter.
	BodyLine int
	// Unreadable says why the front matter is not known in full, and so what an agent will make of it.
	Unreadable string
}

// Parse reads the front matter of what Text has returned.
func Parse(text string) Document {
	d := Document{BodyLine: 1}
	var front strings.Builder
	number, opened := 0, false
	for line := range strings.Lines(text) {
		number++
		switch trimmed := strings.TrimRight(line, " \t\n"); {
		case trimmed == "---" && opened:
			d.BodyLine = number + 1
			d.decode(front.String())
			return d
		case opened:
			if front.WriteString(line); front.Len() > maxFrontMatter {
				d.Unreadable = "it is not closed with --- within 64 KiB"
				return d
			}
		case trimmed == "---" || trimmed == "":
			opened = trimmed != ""
			front.WriteString("\n") // so that lines keep their numbers
		default:
			return d
		}
	}
	if opened {
		d.Unreadable = "it is not closed with ---"
	}
	return d
}

var (
	// colonInValue is the commonest mistake, as in "description: Use when: asked". Agents accept it.
	colonInValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^([\w-]+): +([^\s"'|>{].*: .*|\[.*\] .*)$`) })
	toolGrant    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\s,()]+(?:\([^)]*\))?`) })
)

func (d *Document) decode(front string) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(front), &document); err != nil {
		quoted := colonInValue().ReplaceAllStringFunc(front, func(line string) string {
			key, value, _ := strings.Cut(line, ":")
			return key + ": '" + strings.ReplaceAll(strings.TrimSpace(value), "'", "''") + "'"
		})
		if yaml.Unmarshal([]byte(quoted), &document) != nil {
			d.Unreadable = fmt.Sprintf("it is not YAML: %.200s", strings.TrimPrefix(err.Error(), "yaml: "))
			return
		}
	}
	if len(document.Content) == 0 {
		return
	}
	if document.Content[0].Kind != yaml.MappingNode {
		d.Unreadable = "it is not a YAML mapping"
		return
	}
	d.collect(document.Content[0], "", "")
	for _, v := range d.Values {
		switch text := strings.TrimSpace(v.Text); {
		case v.Key == "version" && (v.Field == "metadata" || v.Field == v.Key):
			d.Version = text
		case v.Field != v.Key:
		case v.Key == "name":
			d.Name = text
		case v.Key == "description":
			d.Description = text
		case v.Key == "license":
			d.License = text
		case v.Key == "compatibility":
			d.Compatibility = text
		case v.Key == "allowed-tools":
			d.AllowedTools = append(d.AllowedTools, toolGrant().FindAllString(text, -1)...)
		}
	}
}

// collect follows no alias, since a few can stand for any number of values.
func (d *Document) collect(node *yaml.Node, field, key string) {
	switch {
	case node.Kind == yaml.AliasNode || key == "<<":
		d.Unreadable = fmt.Sprintf("line %d has a YAML alias or merge, which is not followed", node.Line)
	case node.Kind == yaml.ScalarNode && node.Tag != "!!null":
		d.Values = append(d.Values, Value{field, key, node.Value, node.Line})
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			d.collect(item, field, key)
		}
	case node.Kind == yaml.MappingNode:
		for i := 0; i+1 < len(node.Content); i += 2 {
			name, under := node.Content[i].Value, field
			if node.Content[i].Kind != yaml.ScalarNode {
				d.Unreadable = fmt.Sprintf("line %d has a key that is not plain text", node.Content[i].Line)
			}
			if under == "" {
				under = name
			}
			d.collect(node.Content[i+1], under, name)
		}
	}
}

// Deviations says where a skill in a folder of that name departs from the specification.
// Fields that it does not have are none, since agents add their own.
func (m Manifest) Deviations(folder string) (all []string) {
	note := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	name := norm.NFKC.String(m.Name)
	odd := strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && !unicode.IsNumber(r) && (!unicode.IsLetter(r) || unicode.IsUpper(r))
	})
	note(name == "", "its front matter has no name")
	note(name != "" && (odd || strings.Contains("-"+name+"-", "--") || utf8.RuneCountInString(name) > maxName),
		"its name %.80q is not up to %d lower-case letters, digits and single hyphens between them", m.Name, maxName)
	note(name != "" && name != norm.NFKC.String(folder), "its name %.80q is not its folder's", m.Name)
	note(m.Description == "", "its front matter has no description")
	note(utf8.RuneCountInString(m.Description) > maxDescription, "its description is longer than %d characters", maxDescription)
	note(utf8.RuneCountInString(m.Compatibility) > maxCompatibility, "its compatibility is longer than %d characters", maxCompatibility)
	return all
}
