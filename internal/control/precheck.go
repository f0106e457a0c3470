package control

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/precheck"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// codeApproval is the kind of an approval that holds code.
	codeApproval = "code"
	// codeChannel is what the classifier is told of code.
	codeChannel channel = "code"
	// toldFindings is how many of a call's findings are recorded and shown, gravest first.
	toldFindings   = 10
	scriptReadTime = 10 * time.Second
)

// submission is a cell or a command that is about to run.
type submission struct {
	// what names it in a sentence, and event is its audit action without ".start".
	what, event, call string
	code, dir, user   string
	language          precheck.Language
	env               map[string]string
	// scripts are the files that it runs, by path.
	scripts map[string]string
}

// checkCell returns an error if a cell may not run.
func (g *Guest) checkCell(ctx context.Context, call string, cell wire.Cell) error {
	if g.record.Profile.Precheck == policy.PrecheckOff {
		return nil
	}
	s := &submission{event: "cell", call: call, code: cell.Code, env: cell.Env}
	name := cell.Language
	if cell.Context != "" {
		found, err := g.findContext(ctx, cell.Context)
		if err != nil {
			return g.noteEnd(ctx, "cell.end", audit.Details{"call": call}, err)
		}
		name, s.dir = found.Language, found.Dir
	}
	s.language = cmp.Or(precheck.Named(name), precheck.Python)
	s.what = fmt.Sprintf("a %s cell", s.language)
	return g.check(ctx, s, func(checker precheck.Checker) []finding.Finding { return checker.Check(s.language, cell.Code) })
}

// findContext asks the guest only about a context that it has not told of before.
func (g *Guest) findContext(ctx context.Context, id string) (wire.Context, error) {
	matches := func(c wire.Context) bool { return c.ID == id }
	known := g.entry.contexts.Load()
	if known == nil || !slices.ContainsFunc(*known, matches) {
		known = new([]wire.Context)
		if err := g.control.node.Do(ctx, g.record.ID, wire.Call{Request: wire.Request{Contexts: &struct{}{}}, Reply: known}); err != nil {
			return wire.Context{}, err
		}
		g.entry.contexts.Store(known)
	}
	if i := slices.IndexFunc(*known, matches); i >= 0 {
		return (*known)[i], nil
	}
	return wire.Context{}, nil // the guest refuses the cell in its own words
}

// checkCommand returns an error if a command may not run.
func (g *Guest) checkCommand(ctx context.Context, call string, command wire.Command) error {
	if g.record.Profile.Precheck == policy.PrecheckOff {
		return nil
	}
	argv := withoutRunner(command.Argv)
	s := &submission{
		what: "a command", event: "command", call: call, code: commandText(argv), language: precheck.Shell, dir: command.Dir, user: command.User, env: command.Env,
	}
	return g.check(ctx, s, func(checker precheck.Checker) []finding.Finding {
		checker.Dir = command.Dir
		return checker.CheckCommand(argv)
	})
}

// withoutRunner leaves out Caisson's own scripts, which take what their interpreters do.
func withoutRunner(argv []string) []string {
	switch {
	case len(argv) > 2 && argv[1] == wire.PythonRunner && argv[2] == "--script":
		return slices.Concat(argv[:1], argv[3:])
	case len(argv) > 1 && argv[1] == wire.AgentDir+"/kernels/node/typescript.js":
		return slices.Concat(argv[:1], argv[2:])
	}
	return argv
}

// commandText is a command for a person to read. Of the SDKs' wrapper it leaves the shell code.
func commandText(argv []string) string {
	if len(argv) == 4 && slices.Equal(argv[:3], []string{"/bin/bash", "-l", "-c"}) {
		return argv[3]
	}
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`|&;<>()*?#") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func (g *Guest) check(ctx context.Context, s *submission, run func(precheck.Checker) []finding.Finding) error {
	action := g.record.Profile.Precheck
	var checker precheck.Checker
	var unread []finding.Finding
	// A read is a trip to the guest, which mere recording spends only on the file of a caisson run.
	if action != policy.PrecheckRecord || isOneShot(g.record) {
		reading, stop := context.WithTimeout(ctx, scriptReadTime)
		defer stop()
		s.scripts = map[string]string{}
		checker.Read = func(name string) string {
			content, err := g.readScript(reading, s, name)
			if err != nil {
				unread = append(unread, finding.Finding{Rule: precheck.Unchecked, Severity: finding.Medium, File: name, Message: "runs a file that could not be read"})
			}
			return content
		}
	}
	findings := run(checker)
	if findings = slices.Concat(findings, unread, g.classify(ctx, s)); len(findings) == 0 {
		return nil
	}
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
	err := g.actOn(ctx, s, findings[:min(len(findings), toldFindings)], len(findings))
	if err != nil {
		// Not noteEnd, since this is not the guest's word.
		g.control.note(eventOf(g.record, s.event+".end", audit.Details{"call": s.call, "error": outcomeOf(err), "refused": true}))
	}
	return g.control.unlessUnconfirmed(ctx, g.record.ID, err)
}

// classify puts the code, and the files that it runs, to the operator's classifier.
func (g *Guest) classify(ctx context.Context, s *submission) (findings []finding.Finding) {
	classifier := g.control.classifierOf(g.record.Profile)
	if classifier == nil {
		return nil
	}
	about := screen.About{Channel: string(codeChannel), Sandbox: g.record.ID, Scrubber: g.control.scrubber(g.record.Team)}
	judge := func(file, code string, language precheck.Language) {
		about.Language = strings.ToLower(string(cmp.Or(language, precheck.Shell)))
		label, flagged := classifier.Judge(ctx, about, []byte(code))
		found := finding.Finding{Rule: precheck.Classified, Severity: finding.Low, File: file, Message: "was flagged by the operator's classifier (" + label + ")"}
		if label == screen.Unanswered {
			found.Message = "got no answer from the operator's classifier"
		}
		if flagged {
			found.Severity = finding.Medium
		}
		if label != "" {
			findings = append(findings, found)
		}
	}
	judge("", s.code, s.language)
	for _, name := range slices.Sorted(maps.Keys(s.scripts)) {
		judge(name, s.scripts[name], precheck.LanguageOf(name, s.scripts[name]))
	}
	return findings
}

var errReadEnough = errors.New("enough was read")

// readScript returns nothing for a binary, and for a file that the command could not open either.
func (g *Guest) readScript(ctx context.Context, s *submission, name string) (string, error) {
	file := wire.Path{Path: name, User: s.user}
	if !path.IsAbs(name) && name[0] != '~' {
		file.Path = path.Join(s.dir, name)
	}
	var content []byte
	err := g.control.node.Do(ctx, g.record.ID, wire.Call{Request: wire.Request{ReadFile: &file}, OnMessage: func(message wire.Message) error {
		if message.Kind == wire.KindData {
			content = append(content, message.Payload...)
		}
		if len(content) > precheck.MaxSize || isBinary(content) {
			return errReadEnough
		}
		return nil
	}})
	if refusal, ok := fault.As(err); isBinary(content) || ok && refusal.FromGuest && len(content) == 0 {
		return "", nil
	}
	if err != nil && len(content) <= precheck.MaxSize {
		return "", err
	}
	s.scripts[name] = string(content)
	return s.scripts[name], nil
}

func isBinary(content []byte) bool {
	return bytes.HasPrefix(content, []byte("\x7fELF")) || bytes.HasPrefix(content, []byte("\x00asm"))
}

// actOn records findings, which come gravest first, and does what the profile says.
func (g *Guest) actOn(ctx context.Context, s *submission, findings []finding.Finding, total int) error {
	var reasons []string
	for _, f := range findings {
		action := policy.PrecheckRecord
		if f.Severity >= finding.Medium {
			action = g.record.Profile.Precheck
			reasons = append(reasons, fmt.Sprintf("%s %s [%s]", cmp.Or(f.Place(), "it"), f.Message, f.Rule))
		}
		details := audit.Details{
			"call": s.call, "rule": f.Rule, "severity": f.Severity.String(), "message": f.Message, "line": f.Line, "action": action.String(), "of": total,
		}
		if f.File != "" {
			details["file"] = audit.Text(f.File)
		}
		if err := g.audit("precheck.finding", details); err != nil {
			return err
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	if g.record.Profile.Precheck != policy.PrecheckBlock {
		// The findings have raised an alert, and the code must not race its pause or kill.
		if err := g.control.checkNotStopped(ctx, g.entry); err != nil || g.record.Profile.Precheck == policy.PrecheckRecord {
			return err
		}
	}
	rule := fmt.Sprintf("profiles.%s.precheck", g.record.Profile.Name)
	ground := "is block"
	if g.record.Profile.Precheck == policy.PrecheckAsk {
		err := (&supervisor{g.control, g.entry, g.record}).Ask(ctx, s.approval(rule, findings))
		if err == nil {
			return nil
		}
		ground = "asks for a person's approval, and " + err.Error()
	}
	return fault.New(fault.Forbidden, "Caisson ran none of this %s: %s. The policy's %s %s. %s",
		s.event, strings.Join(reasons, "; "), rule, ground, precheck.Advice(findings[0].Rule))
}

// approval shows the findings with their lines, and then all the code.
func (s *submission) approval(rule string, findings []finding.Finding) egress.Action {
	var head, body strings.Builder
	for _, f := range findings {
		quoted := []finding.Finding{f}
		finding.Quote(quoted, cmp.Or(s.scripts[f.File], s.code))
		fmt.Fprintf(&head, "%s: %s: %s [%s]\n", cmp.Or(f.Place(), "all"), f.Severity, f.Message, f.Rule)
		if quoted[0].Excerpt != "" {
			fmt.Fprintf(&head, "    %s\n", quoted[0].Excerpt)
		}
	}
	for _, setting := range [][2]string{{"folder", s.dir}, {"user", s.user}, {"variables", strings.Join(envNames(s.env), " ")}} {
		if setting[1] != "" {
			fmt.Fprintf(&head, "%s: %.500q\n", setting[0], setting[1])
		}
	}
	body.WriteString(s.code)
	for _, name := range slices.Sorted(maps.Keys(s.scripts)) {
		fmt.Fprintf(&body, "\n\n==> %s <==\n%s", name, s.scripts[name])
	}
	return egress.Action{
		Kind: codeApproval, Rule: rule, Summary: s.what + " that " + findings[0].Message,
		Scope: fmt.Sprintf("%q %q %q %q %x", s.what, s.dir, s.user, s.env, sha256.Sum256([]byte(body.String()))),
		Head:  head.String(), Body: io.NewSectionReader(strings.NewReader(body.String()), 0, int64(body.Len())),
	}
}
