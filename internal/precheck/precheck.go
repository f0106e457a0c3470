// Package precheck reads Python, JavaScript and shell for what a person would
// want to know before it runs. It runs nothing, and is advice: code that sets
// out to mislead it can.
//
// It follows what it can know of each value through assignments, pipes and
// files, and from one language into another. So a string raises nothing until
// something would run it.
package precheck

import (
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

// Language is one that can be checked. The empty one is any other.
type Language string

// The languages. JavaScript includes TypeScript, and Python IPython's syntax.
const (
	Python     Language = "Python"
	JavaScript Language = "JavaScript"
	Shell      Language = "shell"
)

// The rules.
const (
	DownloadAndRun   = "download-and-run"
	ReverseShell     = "reverse-shell"
	Destructive      = "destructive-command"
	Miner            = "miner"
	AgentConfigWrite = "agent-config-write"
	ConfigWrite      = "config-write"
	HiddenCode       = "hidden-code"
	// Unparsed is shell with a syntax error, whose lines were then checked one by one.
	Unparsed = "unparsed"
	// Unchecked is code past a limit.
	Unchecked = "unchecked"
	// Classified is not this package's finding, but that of an operator's classifier.
	Classified = "classifier"
)

// MaxSize is the most code that is checked.
const MaxSize = 2 << 20

// Checker checks code. Its zero value looks at no file.
type Checker struct {
	// Read, if set, returns a file that the code runs, or nothing. It may stop once it has more than MaxSize.
	Read func(path string) string
	// Dir, if absolute, is the folder that the code starts in. Files below it are read and named from there.
	Dir string
}

// Check returns the findings in some code.
func Check(language Language, code string) []finding.Finding { return Checker{}.Check(language, code) }

// CheckCommand returns the findings in a command, and in the code that its arguments hold.
func CheckCommand(argv []string) []finding.Finding { return Checker{}.CheckCommand(argv) }

// Check returns the findings in some code, and in the files that it runs.
func (k Checker) Check(language Language, code string) []finding.Finding {
	return k.run(len(code), func(c *check) { c.follow(language, code, unknown) })
}

// CheckCommand returns the findings in a command, and in the code and files that it runs.
func (k Checker) CheckCommand(argv []string) []finding.Finding {
	size := 0
	for _, arg := range argv {
		size += len(arg)
	}
	return k.run(size, func(c *check) { c.command(argv, unknown) })
}

// Named returns the language that a cell, a flag or a fenced block calls by this name.
func Named(name string) Language {
	switch strings.ToLower(name) {
	case "python", "python3", "python2", "py", "ipython":
		return Python
	case "javascript", "js", "node", "mjs", "cjs", "jsx", "typescript", "ts", "mts", "cts", "tsx":
		return JavaScript
	case "shell", "sh", "bash", "zsh", "ksh", "dash":
		return Shell
	}
	return ""
}

// LanguageOf tells a file's language from its first line, or else from its name.
func LanguageOf(name, content string) Language {
	if rest, ok := strings.CutPrefix(content, "#!"); ok {
		line, _, _ := strings.Cut(rest[:min(len(rest), 256)], "\n")
		for word := range strings.FieldsSeq(line) {
			if language := interpreterOf(path.Base(word)); language != "" {
				return language
			}
		}
	}
	if extension := strings.TrimPrefix(path.Ext(name), "."); !slices.Contains([]string{"node", "python", "shell"}, extension) {
		return Named(extension)
	}
	return ""
}

// Guess returns the languages that code with no name may be in.
func Guess(code string) []Language {
	if language := LanguageOf("", code); language != "" {
		return []Language{language}
	}
	if !slices.ContainsFunc(Check(Shell, code), func(f finding.Finding) bool { return f.Rule == Unparsed }) {
		return []Language{Shell, Python}
	}
	if containsAny(code, "require(", "=>", "const ", "console.", " from '", ` from "`) {
		return []Language{JavaScript}
	}
	return []Language{Python}
}

// Advice tells the author of refused code what to do about a rule.
func Advice(rule string) string {
	switch rule {
	case DownloadAndRun:
		return "Install the software with a package manager, or ask the user how to get it."
	case Destructive:
		return "Name only the files that the task is about."
	case AgentConfigWrite, ConfigWrite:
		return "Leave that configuration as it is, and tell the user what should change in it."
	case HiddenCode:
		return "Send the code as plain text."
	case Unparsed:
		return "Correct the syntax, and send it again."
	case Unchecked:
		return "Send it in smaller, plainer pieces, with data in files of its own."
	}
	return "Do the task without that, or tell the user why it is needed."
}
