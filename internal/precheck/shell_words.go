package precheck

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// distinct makes a wholly unknown value one that can be recognised again.
func (c *check) distinct(text string) string {
	if text == unknown {
		return c.another()
	}
	return text
}

func (s *shell) assign(assignment *syntax.Assign) {
	var text string
	switch {
	case assignment.Array != nil:
		var words []*syntax.Word
		for _, element := range assignment.Array.Elems {
			words = append(words, element.Value)
		}
		if text = strings.Join(s.fields(words), nextField); assignment.Append {
			text = nextField + text
		}
	case assignment.Value != nil:
		text = s.distinct(s.word(assignment.Value))
	}
	if assignment.Name == nil || assignment.Naked {
		return
	}
	if assignment.Append {
		text = s.use(s.vars[assignment.Name.Value]) + text
	}
	s.vars[assignment.Name.Value] = text
}

// fields expands words into arguments.
func (s *shell) fields(words []*syntax.Word) (fields []string) {
	for _, word := range words {
		if word == nil || s.stopped {
			continue
		}
		text := s.parts(word.Parts, "", true)
		if !strings.Contains(text, nextField) {
			fields = append(fields, text)
			continue
		}
		for field := range strings.SplitSeq(text, nextField) {
			if field != "" && s.spend(bytesPerUnit) {
				fields = append(fields, field)
			}
		}
	}
	return fields
}

func (s *shell) word(word *syntax.Word) string {
	if word == nil {
		return ""
	}
	return s.parts(word.Parts, "", false)
}

func (s *shell) hereDocument(redirect *syntax.Redirect) string {
	switch delimiter := redirect.Word.Lit(); {
	case redirect.Hdoc == nil:
		return ""
	case delimiter == "" || strings.Contains(delimiter, `\`): // it is quoted
		return s.use(redirect.Hdoc.Lit())
	}
	return s.parts(redirect.Hdoc.Parts, "$`\\", false)
}

// parts expands the parts of a word. A backslash escapes what is in escapable, or anything if that is empty.
func (s *shell) parts(parts []syntax.WordPart, escapable string, split bool) string {
	defer s.leave()
	if !s.enter() {
		return unknown
	}
	var out strings.Builder
	for _, part := range parts {
		text, expanded := unknown, false
		switch part := part.(type) {
		case *syntax.Lit:
			text = removeBackslashes(part.Value, escapable)
		case *syntax.SglQuoted:
			if text = part.Value; part.Dollar {
				text = unescape(text)
			}
		case *syntax.DblQuoted:
			text = s.parts(part.Parts, "$`\\\"", false)
		case *syntax.ParamExp:
			text, expanded = s.parameter(part), true
		case *syntax.CmdSubst:
			text, expanded = strings.TrimRight(s.subshell(part.Stmts, unknown), "\n"), true
			if text == "" || !isKnown(text) && strings.Contains(text, "\n") {
				text = originOf(text)
			}
		case *syntax.ProcSubst:
			text = "/dev/fd/" + s.another()
			s.write(text, s.subshell(part.Stmts, unknown))
		default:
			s.within(part, unknown)
		}
		if text = s.use(text); expanded && split && strings.ContainsAny(text, " \t\n") {
			text = strings.Join(strings.Fields(strings.ReplaceAll(text, " ", " "+nextField)), nextField)
		}
		if len(parts) == 1 {
			return text
		}
		out.WriteString(text)
	}
	return out.String()
}

func removeBackslashes(text, escapable string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (escapable == "" || strings.IndexByte(escapable, text[i+1]) >= 0) {
			i++
		}
		out.WriteByte(text[i])
	}
	return out.String()
}

func (s *shell) parameter(p *syntax.ParamExp) string {
	if p.Param == nil || p.Excl || p.Length || p.Slice != nil || p.Repl != nil {
		return s.within(p, unknown)
	}
	name := p.Param.Value
	text := s.vars[name]
	if position, err := strconv.Atoi(name); err == nil && position >= 0 && position < len(s.args) {
		text = s.args[position]
	} else if (name == "@" || name == "*") && len(s.args) > 1 {
		text = strings.Join(s.args[1:], nextField)
	} else if name == "IFS" {
		text = " "
	}
	if p.Index != nil {
		if index, ok := p.Index.(*syntax.Word); !ok || !among(index.Lit(), "@ *") {
			return originOf(s.use(text), s.within(p.Index, unknown))
		}
	}
	if p.Exp != nil {
		switch other := s.word(p.Exp.Word); p.Exp.Op {
		case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
			if text == "" && other != "" {
				return other
			}
		case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		default:
			return originOf(s.use(text))
		}
	}
	if text == "" { // scripts start a variable empty, and set it on a path that is not followed
		text = s.another()
		s.vars[name] = text
	}
	return text
}
