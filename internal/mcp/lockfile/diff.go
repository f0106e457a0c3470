package lockfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff"
)

// maxIndent keeps deep nesting from making a text quadratic in size.
const maxIndent = 20

// Same reports whether two values have the same JSON, apart from spacing, escapes and the order of keys.
func Same(a, b any) bool { return reflect.DeepEqual(plain(a), plain(b)) }

// Diff returns the lines in which the JSON of two values differs, with some around them, or "" if none does.
// Characters that a terminal would hide are spelled out.
func Diff(old, new any) string {
	if Same(old, new) {
		return ""
	}
	var before, after strings.Builder
	render(&before, plain(old), "", 0)
	render(&after, plain(new), "", 0)
	if before.String() == after.String() { // no change may pass for none
		return "- " + quote(fmt.Sprintf("%#v", plain(old))) + "\n+ " + quote(fmt.Sprintf("%#v", plain(new))) + "\n"
	}
	var out strings.Builder
	for i, line := range slices.Collect(strings.Lines(udiff.Unified("", "", before.String(), after.String()))) {
		switch {
		case i < 3: // the files' names, and the first place
		case strings.HasPrefix(line, "@@"):
			out.WriteString("  ...\n")
		default:
			out.WriteString(line[:1] + " " + line[1:])
		}
	}
	return out.String()
}

// Diff says how a server's code differs from what was pinned.
func (old Code) Diff(new Code) string {
	return section("configuration", old.Config, new.Config) + section("local files", old.Program, new.Program) +
		section("packages", packageLines(old.Packages), packageLines(new.Packages))
}

// Diff says how a server's instructions and tools differ from what was pinned.
func (old Offer) Diff(new Offer) string {
	var out strings.Builder
	out.WriteString(section("instructions", old.Instructions, new.Instructions))
	names := slices.Concat(slices.Collect(maps.Keys(old.Tools)), slices.Collect(maps.Keys(new.Tools)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		title := "tool " + strconv.QuoteToASCII(name)
		switch before, after := old.Tools[name], new.Tools[name]; {
		case before == nil:
			out.WriteString(section("new "+title, nil, after))
		case after == nil:
			out.WriteString(title + " is gone\n")
		default:
			out.WriteString(section(title, before, after))
		}
	}
	return out.String()
}

func section(title string, old, new any) string {
	if diff := Diff(old, new); diff != "" {
		return title + "\n" + diff
	}
	return ""
}

func packageLines(packages []Package) (lines []string) {
	for _, p := range packages {
		lines = append(lines, fmt.Sprint(p.Ecosystem, " ", p.Name, " ", p.Version, " ", p.Digest))
	}
	return lines
}

// plain returns a value as maps, slices and scalars. One that is wholly empty is nil.
func plain(value any) (decoded any) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprint(value)
	}
	if text := string(encoded); text == `""` || text == "{}" {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&decoded) // it was just encoded
	return decoded
}

// render writes an outline, in which each line of a long text is a line.
func render(to *strings.Builder, value any, label string, depth int) {
	indent := strings.Repeat("  ", min(depth, maxIndent))
	line := func(text string) { to.WriteString(indent + strings.TrimPrefix(label+" "+text, " ") + "\n") }
	open := func() {
		if label != "" {
			to.WriteString(indent + label + "\n")
			depth++
		}
	}
	switch value := value.(type) {
	case nil:
		if label != "" {
			line("null")
		}
	case map[string]any:
		if len(value) == 0 {
			line("{}")
			return
		}
		open()
		for _, key := range slices.Sorted(maps.Keys(value)) {
			render(to, value[key], strings.Trim(quote(key), `"`)+":", depth)
		}
	case []any:
		if len(value) == 0 {
			line("[]")
			return
		}
		open()
		for _, item := range value {
			render(to, item, "*", depth)
		}
	case string:
		if !strings.Contains(value, "\n") {
			line(quote(value))
			return
		}
		open()
		for text := range strings.SplitSeq(value, "\n") {
			render(to, text, "|", depth)
		}
	default:
		line(fmt.Sprint(value))
	}
}

// quote also spells out the marks and fillers that count as printable and show nothing.
func quote(text string) string {
	var out strings.Builder
	for _, r := range strconv.Quote(text) {
		if unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
