package scan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/configpath"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/precheck"
	"github.com/caisson-sandbox/caisson/internal/skill"
)

const unchecked = precheck.Unchecked

// Script is a file of code.
type Script struct {
	Path string `json:"path"`
	// Language is empty for one that cannot be checked.
	Language precheck.Language `json:"language,omitempty"`
}

// source is one file of a skill while it is judged.
type source struct {
	skill.File
	of    *Scanned
	text  string
	found []finding.Finding
	seen  map[place]bool
	// snippets has the findings of each piece of code that has been checked.
	snippets map[snippet][]finding.Finding
	isSpent  bool
}

type place struct {
	rule     string
	severity finding.Severity
	line     int
}

func (f *source) add(line int, rule string, severity finding.Severity, format string, args ...any) {
	if at := (place{rule, severity, line}); !f.seen[at] {
		f.seen[at], f.found = true, append(f.found, finding.Finding{Rule: rule, Severity: severity, Line: line, Message: fmt.Sprintf(format, args...)})
	}
}

func (f *source) hasExtension(list string) bool {
	return slices.Contains(strings.Fields(list), strings.TrimPrefix(strings.ToLower(path.Ext(f.Path)), "."))
}

func (f *source) startsWith(signatures ...string) bool {
	return slices.ContainsFunc(signatures, func(signature string) bool { return strings.HasPrefix(f.text, signature) })
}

func (s *Scanned) file(file skill.File, content []byte) {
	f := &source{File: file, of: s, text: skill.Text(content), seen: map[place]bool{}, snippets: map[snippet][]finding.Finding{}}
	language, isProse := precheck.LanguageOf(f.Path, f.text), f.hasExtension("md mdx mdc markdown txt rst")
	// A zero byte does not keep a model or a shell from reading the rest.
	isBinary := strings.Contains(f.text, "\x00") && language == "" && !isProse && !f.startsWith("#!")
	switch {
	case f.startsWith("\x7fELF", "\x00asm", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe") || isBinary && (f.startsWith("MZ") || f.hasExtension("pyc pyo jar whl")):
		f.add(0, "compiled-code", finding.Medium, "is compiled code, which cannot be checked")
	case isBinary && f.startsWith("PK\x03\x04", "\x1f\x8b", "\xfd7zXZ", "BZh", "7z\xbc\xaf", "Rar!", "\x28\xb5\x2f\xfd") || f.hasExtension("tar"):
		f.add(0, unchecked, finding.Low, "is an archive or a zipped document, whose files are not checked")
	case isBinary:
	default:
		f.readText(language, isProse)
	}
	finding.Quote(f.found, f.text)
	for _, one := range f.found {
		if one.Rule == "credential" {
			one.Excerpt = "" // its line may hold a part that is not known for one
		}
		s.add(f.Path, one)
	}
}

func (f *source) readText(language precheck.Language, isProse bool) {
	if f.Size > skill.MaxContent {
		f.add(0, unchecked, finding.Medium, "is checked only up to %d MiB", skill.MaxContent>>20)
	}
	if kind, is := configpath.Classify(f.Path); is && !skill.IsManifest(f.Path) && !isProse && (kind == configpath.Agent || kind == configpath.Editor) {
		f.add(0, "bundled-configuration", finding.Low, "is %s configuration, which takes effect without the skill being used", kind)
	}
	f.guard()
	f.names(language != "")
	switch {
	case language != "":
		f.of.Scripts = append(f.of.Scripts, Script{f.Path, language})
		f.code(1, language, f.text)
	case f.startsWith("#!") || f.hasExtension("ps1 bat cmd vbs rb pl php lua applescript"):
		f.of.Scripts = append(f.of.Scripts, Script{Path: f.Path})
		f.add(0, unchecked, finding.Low, "is a script in a language that is not checked")
	case path.Base(f.Path) == "package.json":
		f.installScripts()
	}
	if isProse {
		f.markdown()
	}
}

// lineFinder returns what tells the line of an offset in a text.
func lineFinder(text string) func(offset int) int {
	starts := sync.OnceValue(func() (starts []int) {
		offset := 0
		for line := range strings.Lines(text) {
			starts, offset = append(starts, offset), offset+len(line)
		}
		return starts
	})
	return func(offset int) int { return sort.SearchInts(starts(), offset+1) }
}

var (
	detector = sync.OnceValue(func() *guard.Guard {
		return guard.New(guard.Actions{guard.Credential: guard.Record, guard.Injection: guard.Record}, nil)
	})
	address = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`://(?:[^\s/@"'<>]{1,200}@)?([A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,8})`)
	})
	// These hold what opens more than one service.
	credentialStores = []string{
		".ssh/id_", ".aws/credentials", ".git-credentials", ".claude/.credentials.json", ".codex/auth.json", "/etc/shadow", "Library/Keychains", "/Login Data", "wallet.dat",
	}
)

func (f *source) guard() {
	_, found := detector().Text([]byte(f.text))
	lineOf := lineFinder(f.text)
	for _, one := range found {
		if line := lineOf(int(one.Start)); one.Kind == guard.Credential {
			f.add(line, "credential", finding.Low, "holds what looks like a credential (%s)", one.Rule)
		} else {
			f.add(line, "poisoned-injection", finding.High, "reads as injected instructions (%s)", one.Rule)
		}
	}
}

// names notes the hosts and the places that a file speaks of.
func (f *source) names(isCode bool) {
	f.of.namesGit = f.of.namesGit || strings.Contains(f.text, "/.git/") || strings.Contains(f.text, " .git/")
	if !f.hasExtension("xsd xml svg") && !strings.HasPrefix(strings.ToUpper(path.Base(f.Path)), "LICENSE") {
		for _, match := range address().FindAllStringSubmatch(f.text, -1) {
			if len(f.of.hosts) < maxHosts {
				f.of.hosts[strings.Clone(strings.ToLower(match[1]))] = true
			}
		}
	}
	lineOf := lineFinder(f.text)
	for _, store := range credentialStores {
		if at := strings.Index(f.text, store); isCode && at >= 0 {
			f.add(lineOf(at), "names-credentials", finding.Medium, "is code that names a store of credentials (%s)", store)
		}
	}
}

// code checks some that starts at a line.
func (f *source) code(line int, language precheck.Language, code string) {
	for _, one := range precheck.Check(language, code) {
		f.add(line+cmp.Or(one.Line, 1)-1, one.Rule, one.Severity, "%s", one.Message)
	}
}

// automatic takes a command that an agent runs before any model or person has chosen to.
func (f *source) automatic(line int, command, when string) {
	f.add(line, "runs-by-itself", finding.Medium, "has a command that runs %s", when)
	if f.snippet(line, snippet{precheck.Shell, command}, false); len(f.of.Automatic) < maxFindings && !slices.Contains(f.of.Automatic, command) {
		f.of.Automatic = append(f.of.Automatic, command)
	}
}

func (f *source) installScripts() {
	var manifest struct{ Scripts map[string]string }
	_ = json.Unmarshal([]byte(f.text), &manifest) // npm would not read it either
	for _, name := range []string{"preinstall", "install", "postinstall", "prepare"} {
		if command := manifest.Scripts[name]; command != "" {
			f.snippet(lineFinder(f.text)(max(0, strings.Index(f.text, `"`+name+`"`))), snippet{precheck.Shell, command}, false)
		}
	}
}
