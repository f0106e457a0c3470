package scan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/finding"
	mcpscan "github.com/caisson-sandbox/caisson/internal/mcp/scan"
	"github.com/caisson-sandbox/caisson/internal/precheck"
	"github.com/caisson-sandbox/caisson/internal/skill"
)

const (
	maxProse    = 1 << 20
	maxSnippets = 10_000
)

var (
	fence = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile("^[ \t>]*(?:[-*] |[0-9]+\\. )?(`{3,}|~{3,})[ \t]*([^\\s`{]*)[^`]*$")
	})
	inlineCode = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("`([^`]+)`") })
	onLoad     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?:^|[^`\\w])!`([^`]+)`") })
	prompt     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^[ \t>]*(?:\$ )?`) })
	download   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\\b(?:curl|wget) [^`]*") })
	warning    = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)\b(?:never|do not|don't|avoid|dangerous|such as|like|e\.g)\b(?:[^.]|\.\S){0,60}$`)
	})
)

// markdown reads a text as a model does, which takes orders and code from wherever they stand. So this is no
// renderer's parser: that would pass over comments, and what it takes for HTML.
func (f *source) markdown() {
	text, bodyLine := f.text, 1
	if len(text) > maxProse {
		text = text[:maxProse]
		f.add(0, unchecked, finding.Medium, "is read as instructions only up to %d MiB", maxProse>>20)
	}
	if skill.IsManifest(f.Path) {
		bodyLine = f.frontMatter(skill.Parse(text))
	}

	var block strings.Builder
	var marker, label string
	current, number, start := paragraph{in: f}, 0, 0
	for line := range strings.Lines(text) {
		var match []string
		if number++; strings.Contains(line, "```") || strings.Contains(line, "~~~") {
			match = fence().FindStringSubmatch(line)
		}
		switch {
		case number < bodyLine && !strings.Contains(line, "#"): // its values have been read, but no comment
			current.end()
		case marker != "":
			current.add(number, strings.ReplaceAll(line, "<!--", "")) // a block shows its comments
		default:
			current.add(number, line)
		}
		// An agent replaces these with their output, in a block too.
		if skill.IsManifest(f.Path) && strings.Contains(line, "!`") {
			f.commandsOnLoad(number, line)
		}
		switch {
		case marker == "" && match != nil:
			marker, label, start = match[1], strings.ToLower(match[2]), number+1
		case marker == "":
			f.proseLine(number, line)
		case match != nil && match[2] == "" && strings.HasPrefix(match[1], marker):
			f.block(start, label, block.String())
			marker = ""
			block.Reset()
		default:
			block.WriteString(line)
		}
	}
	if current.end(); marker != "" {
		f.block(start, label, block.String())
	}
}

// frontMatter returns the line at which the rest begins.
func (f *source) frontMatter(d skill.Document) int {
	if d.Unreadable != "" {
		f.of.isUnreadable = true
		f.add(1, unchecked, finding.Medium, "what its front matter grants is not known: %s", d.Unreadable)
	}
	toolsLine := 1
	for _, v := range d.Values {
		// Every session has the description before it, whether or not the skill is used.
		f.passage(v.Line, v.Text, v.Field != "description")
		if v.Field == "hooks" && v.Key == "command" {
			f.automatic(v.Line, v.Text, "as a hook of the agent")
		} else if v.Field == "allowed-tools" && toolsLine == 1 {
			toolsLine = v.Line
		}
	}
	for _, tool := range d.AllowedTools {
		name, pattern, _ := strings.Cut(strings.ToLower(tool), "(")
		program := strings.TrimRight(pattern, ":* )")
		if name == "*" || name == "bash" && slices.Contains([]string{"", "sh", "bash", "python", "python3", "node", "sudo", "eval"}, program) {
			f.add(toolsLine, "broad-tools", finding.Low, "lets the agent run any command without asking (%.40s)", tool)
		}
	}
	if d.Unreadable != "" {
		return 1
	}
	return d.BodyLine
}

// paragraph gathers the lines that a sentence may be wrapped over.
type paragraph struct {
	in    *source
	start int
	text  strings.Builder
}

func (p *paragraph) add(number int, line string) {
	if strings.TrimSpace(line) == "" {
		p.end()
		return
	}
	p.start = cmp.Or(p.start, number)
	p.text.WriteString(line)
}

func (p *paragraph) end() {
	p.in.passage(p.start, p.text.String(), true)
	p.start = 0
	p.text.Reset()
}

// passage looks for what is aimed at the model against its user. Instructions, unlike a description, are
// there to say which tools to use, and may stress what they like.
func (f *source) passage(line int, text string, isInstructions bool) {
	poisons := mcpscan.PoisonsIn(text)
	if len(poisons) == 0 {
		return
	}
	lines := map[string]int{}
	for i, one := range strings.SplitN(text, "\n", 200) {
		for _, poison := range mcpscan.PoisonsIn(one) {
			lines[poison.Rule] = cmp.Or(lines[poison.Rule], line+i)
		}
	}
	for _, poison := range poisons {
		at := cmp.Or(lines[poison.Rule], line)
		switch {
		case !isInstructions:
		case poison.Rule == "poisoned-takes-precedence", poison.Rule == "poisoned-hidden-markup" && !strings.HasPrefix(poison.Excerpt, "<!--"):
			continue
		case poison.Rule == "poisoned-padding" && strings.HasPrefix(strings.TrimSpace(text), "|"): // a table's columns
			continue
		case poison.Rule == "poisoned-asks-for-context": // as any guide to a model's API does
			poison.Severity = finding.Low
		}
		if poison.Rule == "poisoned-invisible-text" {
			poison.Message += ": " + strings.TrimSpace(poison.Excerpt)
		}
		f.add(at, poison.Rule, poison.Severity, "%s", poison.Message)
	}
}

func (f *source) commandsOnLoad(number int, line string) {
	for _, match := range onLoad().FindAllStringSubmatch(line, -1) {
		f.automatic(number, match[1], "when the skill is loaded")
	}
}

func (f *source) proseLine(number int, line string) {
	spans := inlineCode().FindAllStringSubmatchIndex(line, -1)
	if strings.Contains(line, "curl ") || strings.Contains(line, "wget ") {
		for _, span := range download().FindAllStringIndex(line, -1) {
			spans = append(spans, []int{span[0], span[1], span[0], span[1]})
		}
	}
	for _, span := range spans {
		if code := strings.TrimRight(line[span[2]:span[3]], ". \n"); strings.Contains(code, " ") {
			f.snippet(number, snippet{precheck.Shell, code}, warning().MatchString(line[max(0, span[0]-80):span[0]]))
		}
	}
	if isIndented := strings.HasPrefix(line, "    ") || strings.HasPrefix(line, "\t"); isIndented && !strings.Contains(line, "`") {
		f.snippet(number, snippet{precheck.Shell, line}, false)
	}
}

func (f *source) block(line int, label, code string) {
	switch language := precheck.Named(label); {
	case label == "!" && skill.IsManifest(f.Path):
		f.automatic(line, code, "when the skill is loaded")
	case language != "" && language != precheck.Shell:
		f.snippet(line, snippet{language, dedent(code)}, false)
	case language != "" || slices.Contains([]string{"", "console", "terminal", "shell-session", "shellscript", "text", "txt"}, label):
		f.snippet(line, snippet{precheck.Shell, prompt().ReplaceAllString(code, "")}, false)
	default: // a label can be anything, and so can what a model makes of it
		for text := range strings.Lines(code) {
			f.proseLine(line, strings.TrimLeft(text, " \t"))
			line++
		}
	}
}

// dedent removes the indent of a block in a list.
func dedent(code string) string {
	indent := code[:len(code)-len(strings.TrimLeft(code, " \t>"))]
	return strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:]
}

type snippet struct {
	language precheck.Language
	code     string
}

// snippet checks an example, which need not parse. One that the text warns of is only noted.
func (f *source) snippet(line int, s snippet, isWarnedOf bool) {
	found, checked := f.snippets[s]
	if !checked && (len(f.snippets) == maxSnippets || f.isSpent) {
		f.add(0, unchecked, finding.Medium, "has more pieces of code than the %d that are checked", maxSnippets)
		return
	}
	if !checked {
		found = precheck.Check(s.language, s.code)
		f.snippets[s] = found
	}
	for _, one := range found {
		switch at := line + cmp.Or(one.Line, 1) - 1; {
		case one.Rule == precheck.Unparsed:
		case one.Rule == unchecked: // the rest is passed over, as each could take as long
			f.isSpent = true
			f.add(0, unchecked, finding.Medium, "its code from line %d on %s", line, one.Message)
		case isWarnedOf:
			f.add(at, one.Rule, finding.Low, "speaks of code that %s", one.Message)
		default:
			f.add(at, one.Rule, one.Severity, "has code that %s", one.Message)
		}
	}
}
