package wasmguest

import (
	"slices"
	"strings"
)

// operandWords are followed by an operand, so a slash after one starts a regular expression.
var operandWords = []string{"return", "typeof", "case", "in", "of", "instanceof", "new", "delete", "void", "throw", "await", "yield", "else", "do"}

// redeclarable turns a cell's top-level let, const and class into var, so that the cell can
// run again. Lines keep their numbers. What it cannot follow is left for QuickJS to judge.
func redeclarable(code string) string {
	var out strings.Builder
	s := scanner{code: code}
	copied, inClass := 0, false
	replace := func(from, to int, with string) {
		out.WriteString(code[copied:from] + with)
		copied = to
	}
	for {
		afterOperand, last := s.afterOperand, s.token
		if !s.next() {
			break
		}
		starts := last == "" || last == ";" || last == "}" || s.onNewLine && (afterOperand || last == "+" || last == "-")
		switch {
		case len(s.open) > 0:
		case inClass:
			if inClass = s.token != "}"; !inClass {
				replace(s.end, s.end, ";")
			}
		case !starts:
		case s.token == "const", s.token == "let" && s.peek() != "" && (isWordByte(s.peek()[0]) || s.peek() == "[" || s.peek() == "{"):
			replace(s.end-len(s.token), s.end, "var  "[:len(s.token)])
		case s.token == "class" && s.peek() != "" && isWordByte(s.peek()[0]):
			inClass = true
			replace(s.end-len(s.token), s.end, "var "+s.peek()+" = class")
		}
	}
	if s.lost || len(s.open) > 0 {
		return code
	}
	return out.String() + code[copied:]
}

// scanner splits JavaScript well enough to tell how deep each word is.
type scanner struct {
	code string
	// token is the last, which stops at end.
	token                   string
	end                     int
	onNewLine, afterOperand bool
	// open holds the brackets that are, with ` for a template's ${.
	open []byte
	lost bool
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c >= 0x80 || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}

func (s scanner) peek() string {
	if s.open = nil; !s.next() {
		return ""
	}
	return s.token
}

func (s *scanner) skipSpace() {
	for s.onNewLine = false; s.end < len(s.code); {
		rest, length := s.code[s.end:], 1
		switch {
		case strings.HasPrefix(rest, "//"):
			length = strings.IndexByte(rest, '\n')
		case strings.HasPrefix(rest, "/*"):
			if length = strings.Index(rest[2:], "*/"); length >= 0 {
				length += 4
			}
		case rest[0] > ' ':
			return
		}
		if length < 0 {
			length = len(rest)
		}
		s.onNewLine, s.end = s.onNewLine || strings.Contains(rest[:length], "\n"), s.end+length
	}
}

func (s *scanner) next() bool {
	if s.skipSpace(); s.lost || s.end >= len(s.code) {
		return false
	}
	start, c, operand := s.end, s.code[s.end], true
	s.end++
	switch {
	case isWordByte(c):
		for s.end < len(s.code) && isWordByte(s.code[s.end]) {
			s.end++
		}
		operand = s.token == "." || !slices.Contains(operandWords, s.code[start:s.end])
	case c == '"', c == '\'', c == '/' && !s.afterOperand:
		s.skipLiteral(c)
	case c == '`':
		operand = s.skipTemplate()
	case c == '(', c == '[', c == '{':
		s.open, operand = append(s.open, c), false
	case c == ')', c == ']', c == '}':
		if s.lost = len(s.open) == 0; s.lost {
			return false
		}
		opener := s.open[len(s.open)-1]
		if s.open = s.open[:len(s.open)-1]; opener == '`' {
			operand = s.skipTemplate()
		}
	default:
		operand = false
	}
	s.token, s.afterOperand = s.code[start:s.end], operand
	return !s.lost
}

// skipLiteral passes over a string or a regular expression.
func (s *scanner) skipLiteral(quote byte) {
	for inSet := false; s.end < len(s.code) && s.code[s.end] != '\n'; {
		c := s.code[s.end]
		switch s.end++; {
		case c == '\\':
			s.end++
		case c == quote && !inSet:
			return
		case quote == '/' && (c == '[' || c == ']'):
			inSet = c == '['
		}
	}
	s.end, s.lost = len(s.code), true
}

// skipTemplate reports whether it reached the template's end, and not a substitution.
func (s *scanner) skipTemplate() bool {
	for s.end < len(s.code) {
		c := s.code[s.end]
		switch s.end++; {
		case c == '\\':
			s.end++
		case c == '`':
			return true
		case c == '$' && strings.HasPrefix(s.code[s.end:], "{"):
			s.open, s.end = append(s.open, '`'), s.end+1
			return false
		}
	}
	s.end, s.lost = len(s.code), true
	return false
}
