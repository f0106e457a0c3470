package build

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
)

// MaxDockerfile is the size of the largest that is read.
const MaxDockerfile = 512 << 10

// Dockerfile is one whose instructions are all known and well formed.
type Dockerfile struct {
	escape rune
	// globals are the ARGs before the first FROM.
	globals []instruction
	stages  []stageText
}

type stageText struct {
	name string
	// The first is its FROM.
	instructions []instruction
}

type instruction struct {
	keyword  string
	args     []string
	flags    map[string][]string
	isJSON   bool
	heredocs []parser.Heredoc
	line     int
	text     string
}

func (i instruction) flag(name string) string { return strings.Join(i.flags[name], ",") }

func (i instruction) fail(err error) error {
	return image.About(fmt.Sprintf("Dockerfile line %d (%.80s)", i.line, i.text), err)
}

// A form is how few arguments an instruction takes, and which flags.
type form struct {
	least int
	flags []string
}

var forms = map[string]form{
	"FROM": {1, []string{"platform"}}, "RUN": {1, []string{"mount"}},
	"COPY": {2, []string{"from", "chown", "chmod", "link"}}, "ADD": {2, []string{"chown", "chmod", "link"}},
	"ARG": {least: 1}, "ENV": {least: 1}, "WORKDIR": {least: 1}, "USER": {least: 1}, "SHELL": {least: 1},
	"CMD": {}, "ENTRYPOINT": {},
	// These tell a container runtime things that mean nothing to a sandbox.
	"LABEL": {}, "MAINTAINER": {}, "EXPOSE": {}, "VOLUME": {}, "STOPSIGNAL": {},
	"HEALTHCHECK": {0, []string{"interval", "timeout", "start-period", "start-interval", "retries"}},
}

// ParseDockerfile finds all that is wrong before any step is run.
func ParseDockerfile(text string) (*Dockerfile, error) {
	if len(text) > MaxDockerfile {
		return nil, fault.New(fault.TooLarge, "the Dockerfile is larger than 512KiB")
	}
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return nil, fault.New(fault.Invalid, "the Dockerfile is not UTF-8 text: save it in that encoding")
	}
	// The parser would leave a carriage return on each line of a heredoc.
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if strings.Contains(text, "\r") && !strings.Contains(strings.TrimSpace(text), "\n") {
		return nil, fault.New(fault.Invalid, "the Dockerfile's lines end in a lone carriage return: save it with LF or CRLF")
	}
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil && strings.Contains(err.Error(), "unterminated heredoc") {
		err = fmt.Errorf("%w: a later line must have its word and nothing else, not even a space", err)
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		return nil, fault.New(fault.Invalid, "Dockerfile line %d: %.300v", max(located.Locations[0][0].Start.Line, 1), err)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "Dockerfile: %.300v", err)
	}
	if len(parsed.AST.Children) > maxSteps {
		return nil, fault.New(fault.TooLarge, "the Dockerfile has more than %d instructions", maxSteps)
	}
	d := &Dockerfile{escape: parsed.EscapeToken}
	for _, node := range parsed.AST.Children {
		i := readInstruction(node)
		if err := d.add(i); err != nil {
			return nil, i.fail(err)
		}
	}
	if d.stages == nil {
		return nil, fault.New(fault.Invalid, "the Dockerfile has no FROM")
	}
	return d, nil
}

func readInstruction(node *parser.Node) instruction {
	i := instruction{
		keyword: strings.ToUpper(node.Value), flags: map[string][]string{}, isJSON: node.Attributes["json"],
		heredocs: node.Heredocs, line: node.StartLine, text: strings.Join(strings.Fields(node.Original), " "),
	}
	for arg := node.Next; arg != nil; arg = arg.Next {
		i.args = append(i.args, arg.Value)
	}
	for _, flag := range node.Flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		i.flags[name] = append(i.flags[name], value)
	}
	return i
}

func (d *Dockerfile) add(i instruction) error {
	if err := i.check(); err != nil {
		return err
	}
	switch {
	case i.keyword == "FROM" && len(i.args) == 1:
		d.stages = append(d.stages, stageText{})
	case i.keyword == "FROM" && len(i.args) == 3 && strings.EqualFold(i.args[1], "AS"):
		if d.stageNamed(i.args[2], len(d.stages)) >= 0 {
			return fault.New(fault.Invalid, "an earlier stage has that name")
		}
		d.stages = append(d.stages, stageText{name: i.args[2]})
	case i.keyword == "FROM":
		return fault.New(fault.Invalid, "it must be FROM IMAGE, or FROM IMAGE AS NAME")
	case d.stages == nil && i.keyword == "ARG":
		d.globals = append(d.globals, i)
		return nil
	case d.stages == nil:
		return fault.New(fault.Invalid, "only ARG may come before the first FROM")
	}
	last := &d.stages[len(d.stages)-1]
	last.instructions = append(last.instructions, i)
	return nil
}

// stageNamed returns the index of one of the first few stages, or -1.
func (d *Dockerfile) stageNamed(name string, few int) int {
	return slices.IndexFunc(d.stages[:few], func(s stageText) bool { return s.name != "" && strings.EqualFold(s.name, name) })
}

func (i instruction) check() error {
	form, known := forms[i.keyword]
	switch {
	case i.keyword == "ONBUILD":
		return fault.New(fault.Unsupported, "ONBUILD is not supported: put the instruction in the Dockerfile that builds on this one")
	case !known:
		return fault.New(fault.Invalid, "there is no instruction %.32q", i.keyword)
	case len(i.args) < form.least:
		return fault.New(fault.Invalid, "%s lacks an argument", i.keyword)
	case i.keyword == "SHELL" && !i.isJSON:
		return fault.New(fault.Invalid, `SHELL takes a JSON list, such as ["/bin/bash", "-c"]`)
	case i.keyword == "USER" && len(strings.Fields(i.args[0])) != 1:
		return fault.New(fault.Invalid, "USER takes one word")
	}
	for _, name := range slices.Sorted(maps.Keys(i.flags)) {
		if !slices.Contains(form.flags, name) {
			return fault.New(fault.Unsupported, "%s --%.32s is not supported", i.keyword, name)
		}
	}
	for _, mount := range i.flags["mount"] {
		if _, err := mountTarget(mount); err != nil {
			return err
		}
	}
	if i.keyword == "ADD" && slices.ContainsFunc(i.args, func(arg string) bool { return strings.Contains(arg, "://") || strings.HasPrefix(arg, "git@") }) {
		return fault.New(fault.Unsupported, "ADD from a URL is not supported: fetch it in a RUN, which the egress policy governs")
	}
	return nil
}

// mountTarget reads a RUN --mount of one of the kinds that only keep a folder out of the image.
func mountTarget(mount string) (target string, _ error) {
	options := map[string]string{"type": "bind"}
	for option := range strings.SplitSeq(mount, ",") {
		name, value, _ := strings.Cut(option, "=")
		if options[name] = value; name == "target" || name == "dst" || name == "destination" {
			target = value
		}
	}
	if kind := options["type"]; kind != "cache" && kind != "tmpfs" || options["from"] != "" {
		return "", fault.New(fault.Unsupported, "RUN --mount takes only an empty cache or tmpfs: COPY files in, and leave secrets to the policy's rules")
	}
	if target == "" {
		return "", fault.New(fault.Invalid, "RUN --mount needs a target")
	}
	return target, nil
}

// UsesContext reports whether any instruction copies from the build's folder.
func (d *Dockerfile) UsesContext() bool {
	return slices.ContainsFunc(d.stages, func(s stageText) bool {
		return slices.ContainsFunc(s.instructions, func(i instruction) bool {
			return (i.keyword == "COPY" || i.keyword == "ADD") && i.flags["from"] == nil && len(i.args)-1 > len(i.heredocs)
		})
	})
}
