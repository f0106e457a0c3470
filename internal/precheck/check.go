package precheck

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

const (
	// maxLayers is how deep code may be inside other code's strings and files.
	maxLayers  = 8
	maxNesting = 1000
	maxReads   = 32
	// maxFindings holds for each severity, so that the lesser cannot crowd out the graver.
	maxFindings = 100

	// Time is bounded by counting work, so that a busy machine gives the same verdict.
	// Parsing a byte is one unit, and so is copying or searching bytesPerUnit.
	baseWork, workPerByte = 1 << 20, 6
	bytesPerUnit          = 16
)

// largeCode needs one of the slots, which bound the memory of all checks together.
const largeCode = 64 << 10

var slots = make(chan struct{}, 2)

// check is the state of one check, shared by the languages in it.
type check struct {
	Checker
	findings []finding.Finding
	counts   [finding.Never]int

	// file and line are where findings are put. Only code in layer lineLayer moves them.
	file             string
	line             int
	layer, lineLayer int

	work, nesting, reads, words, numbered int
	stopped, hasSlot                      bool

	// startPrefix is how the paths below Dir start.
	dir, startPrefix string
	// files holds what the code has written, by path.
	files map[string]string
	// fetched holds what Read has given, and wanted what it is to be asked for before the next pass.
	fetched map[string]string
	wanted  []string
	// verified is set once a checksum or a signature has been checked.
	verified bool
}

// run starts again for the files that a check wanted while it had a slot. A guest can stall a read, and must not hold up others by that.
func (k Checker) run(size int, start func(*check)) []finding.Finding {
	fetched := map[string]string{}
	for {
		c := &check{Checker: k, fetched: fetched, lineLayer: 1, work: baseWork + workPerByte*min(size, MaxSize)}
		if c.pass(start); len(c.wanted) == 0 {
			return c.findings
		}
		for _, name := range c.wanted {
			fetched[name] = k.Read(name)
		}
	}
}

func (c *check) pass(start func(*check)) {
	if path.IsAbs(c.Dir) && len(c.Dir) < maxPath {
		c.dir = path.Clean(c.Dir)
		c.startPrefix = c.dir + "/"
	}
	defer func() {
		if recover() != nil { // a parser's bug must not take the server down
			c.stop("its parser failed")
		}
		if c.hasSlot {
			<-slots
		}
	}()
	start(c)
}

func (c *check) report(rule string, severity finding.Severity, format string, args ...any) {
	if c.counts[severity] >= maxFindings && rule != Unchecked {
		return
	}
	c.spend(len(c.findings))
	if !slices.ContainsFunc(c.findings, func(f finding.Finding) bool {
		return f.Rule == rule && f.Severity >= severity && f.File == c.file && (f.Line == c.line || rule == Unchecked)
	}) {
		c.counts[severity]++
		c.findings = append(c.findings, finding.Finding{Rule: rule, Severity: severity, Message: fmt.Sprintf(format, args...), File: c.file, Line: c.line})
	}
}

func (c *check) skip(why string) {
	c.report(Unchecked, finding.Medium, "was not checked in full: %s", why)
}

func (c *check) stop(why string) {
	if !c.stopped {
		c.stopped = true
		c.skip(why)
	}
}

// spend reports whether the check may go on.
func (c *check) spend(units int) bool {
	if c.work -= units; c.work < 0 {
		c.stop("following its values takes too long")
	}
	return !c.stopped
}

// use accounts for a text that is about to be copied or searched.
func (c *check) use(text string) string {
	if !c.spend(1 + len(text)/bytesPerUnit) {
		return unknown
	}
	return text
}

// enter reports whether a nested construct may be read. Call leave either way.
func (c *check) enter() bool {
	if c.nesting++; c.nesting > maxNesting {
		c.stop("it is nested too deeply")
	}
	return c.spend(1)
}

func (c *check) leave() { c.nesting-- }

func (c *check) at(line int) {
	if c.layer == c.lineLayer {
		c.line = line
	}
}

// another returns an unknown value that equals no other.
func (c *check) another() string {
	if c.numbered++; firstNumbered+c.numbered > lastNumbered {
		return unknown
	}
	return string(rune(firstNumbered + c.numbered))
}

// follow checks code that would run, and returns what is known of its output. args are a shell's, from $0.
func (c *check) follow(language Language, code, stdin string, args ...string) string {
	switch {
	case len(code) > MaxSize:
		c.skip(fmt.Sprintf("it is larger than %d MiB", MaxSize>>20))
		return unknown
	case code == unknown || !c.spend(len(code)):
		return unknown
	case c.layer == maxLayers:
		c.skip(fmt.Sprintf("it holds code within code more than %d times over", maxLayers))
		return unknown
	}
	if len(code) > largeCode && !c.hasSlot {
		slots <- struct{}{}
		c.hasSlot = true
	}
	c.layer++
	defer func(dir string) { c.layer, c.dir = c.layer-1, dir }(c.dir)
	code = strings.TrimPrefix(code, "\uFEFF")
	switch language {
	case Shell:
		return c.shell(code, stdin, args)
	case Python:
		c.cell(code, stdin)
	case JavaScript:
		newReader(c, JavaScript, newJavaScriptLexer(code), stdin).program()
	default:
		c.foreign(code)
	}
	return unknown
}

// runs reports on a text that stands where a command or a statement does, if it comes from outside.
func (c *check) runs(text string) bool {
	switch {
	case strings.HasPrefix(text, downloaded):
		c.report(DownloadAndRun, finding.High, "runs code straight from a download")
	case strings.HasPrefix(text, received):
		c.reverseShell()
	case strings.HasPrefix(text, unpacked):
		c.report(HiddenCode, finding.Medium, "runs code that it first decodes or unpacks")
	default:
		return false
	}
	return true
}

func (c *check) reverseShell() {
	c.report(ReverseShell, finding.High, "lets the other end of a network connection run commands")
}

// foreign looks at code in a language that has no parser here, such as Perl's.
func (c *check) foreign(code string) {
	if !c.runs(strings.TrimSpace(code)) && containsAny(code, "Socket", "fsockopen", "/inet/tcp") && containsAny(code, "/bin/sh", "/bin/bash", "sh -i") {
		c.reverseShell()
	}
}
