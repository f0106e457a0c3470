package precheck

import (
	"strings"
)

// pythonLexer makes tokens of Python 3.12 and of IPython's line escapes. It takes any text.
type pythonLexer struct {
	rest  string
	line  int
	depth int
	// last is the token before, and indent that of its logical line.
	last   token
	indent int
	// open are the f-strings whose expressions are being read.
	open []pythonString
}

type pythonString struct {
	quote          string
	raw, formatted bool
	depth          int
}

func newPythonLexer(code string) *pythonLexer {
	return &pythonLexer{rest: code, line: 1, last: token{kind: endOfLine}}
}

func (l *pythonLexer) take(n int) string {
	taken := l.rest[:n]
	l.rest, l.line = l.rest[n:], l.line+strings.Count(taken, "\n")
	return taken
}

func (l *pythonLexer) next() token {
	l.skipSpace()
	line := l.line
	l.last = l.scan()
	l.last.line, l.last.indent = line, l.indent
	return l.last
}

func (l *pythonLexer) skipSpace() {
	for start := len(l.rest); l.rest != ""; {
		switch c := l.rest[0]; {
		case c == ' ' || c == '\t' || c == '\f':
			l.rest = l.rest[1:]
		case c == '#':
			l.rest = l.rest[endOf(l.rest, "\r\n"):]
		case c == '\\' && hasAnyPrefix(l.rest[1:], "\n", "\r\n"):
			l.take(strings.IndexByte(l.rest, '\n') + 1)
		case (c == '\n' || c == '\r') && (l.depth > 0 || l.last.kind == endOfLine):
			l.take(1)
			start = len(l.rest)
		default:
			if l.last.kind == endOfLine {
				l.indent = start - len(l.rest)
			}
			return
		}
	}
}

func endOf(text, stops string) int {
	if end := strings.IndexAny(text, stops); end >= 0 {
		return end
	}
	return len(text)
}

func isNameByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c >= 0x80
}

func (l *pythonLexer) scan() token {
	if l.rest == "" {
		return token{kind: endOfCode}
	}
	c := l.rest[0]
	inField := len(l.open) > 0 && l.open[len(l.open)-1].depth == l.depth
	switch {
	case c == '\n' || c == '\r':
		l.take(1)
		return token{kind: endOfLine}
	case inField && (c == '}' || c == ':' || c == '!' && !strings.HasPrefix(l.rest, "!=")):
		s := l.open[len(l.open)-1]
		l.open, l.depth = l.open[:len(l.open)-1], l.depth-1
		return l.text(s, true)
	case (c == '!' || c == '%') && l.depth == 0 && (l.last.kind == endOfLine || l.last.is("=")):
		return l.escape()
	case c == '"' || c == '\'':
		return l.quoted("")
	case isNameByte(c):
		end := 1
		for end < len(l.rest) && isNameByte(l.rest[end]) {
			end++
		}
		word := l.take(end)
		switch {
		case c >= '0' && c <= '9':
			return token{kind: number, text: word}
		case len(word) <= 2 && hasAnyPrefix(l.rest, `"`, "'") && strings.Trim(word, "rRbBuUfFtT") == "":
			return l.quoted(word)
		case isPythonKeyword(word):
			return token{kind: keyword, text: word}
		}
		return token{kind: identifier, text: word}
	case c == '(' || c == '[' || c == '{':
		l.depth++
	case c == ')' || c == ']' || c == '}':
		if !inField {
			l.depth = max(0, l.depth-1)
		}
	case len(l.rest) > 1 && (l.rest[1] == '=' && strings.IndexByte("=!<>+-*/%&|^:@", c) >= 0 || l.rest[:2] == "->"):
		return token{kind: symbol, text: l.take(2)}
	}
	return token{kind: symbol, text: l.take(1)}
}

func isPythonKeyword(word string) bool {
	switch word {
	case "and", "as", "assert", "async", "await", "class", "def", "del", "elif", "else", "except", "finally", "for", "from", "global", "if",
		"import", "in", "is", "lambda", "not", "or", "raise", "return", "try", "while", "with", "yield":
		return true
	}
	return false
}

// escape reads a line that starts with ! or %.
func (l *pythonLexer) escape() token {
	if magic := l.rest[:endOf(l.rest, " \t\r\n")]; among(strings.TrimLeft(magic, "%"), "time timeit prun") {
		l.take(len(magic))
		return token{kind: symbol, text: ";"} // Python follows
	}
	end := 0
	for {
		if end += endOf(l.rest[end:], "\n"); end == len(l.rest) || l.rest[end-1] != '\\' {
			return token{kind: escapedLine, text: strings.TrimSuffix(l.take(end), "\r")}
		}
		end++
	}
}

func (l *pythonLexer) quoted(prefix string) token {
	s := pythonString{quote: l.rest[:1], raw: strings.ContainsAny(prefix, "rR"), formatted: strings.ContainsAny(prefix, "fFtT")}
	if hasAnyPrefix(l.rest, `"""`, "'''") {
		s.quote = l.rest[:3]
	}
	l.take(len(s.quote))
	return l.text(s, false)
}

// text reads a string up to its end or its next field. If resumed, it starts in what follows a field's expression.
func (l *pythonLexer) text(s pythonString, resumed bool) token {
	start, end, closed := 0, 0, !resumed
	for ; end < len(l.rest); end++ {
		c := l.rest[end]
		if c == s.quote[0] && strings.HasPrefix(l.rest[end:], s.quote) || c == '\n' && len(s.quote) == 1 {
			break
		}
		switch {
		case c == '\\' && end+1 < len(l.rest) && (!s.formatted || l.rest[end+1] != '{' && l.rest[end+1] != '}'):
			if end++; strings.HasPrefix(l.rest[end:], "\r\n") {
				end++
			}
		case c == '}' && !closed:
			start, closed = end+1, true
		case c == '{' && s.formatted && closed && strings.HasPrefix(l.rest[end:], "{{"):
			end++
		case c == '{' && s.formatted:
			if !closed {
				start = end
			}
			piece := s.decode(l.take(end + 1)[start:end])
			l.depth++
			s.depth = l.depth
			l.open = append(l.open, s)
			if resumed {
				return token{kind: templateMiddle, text: piece}
			}
			return token{kind: templateStart, text: piece}
		}
	}
	piece := s.decode(l.take(end)[start:])
	l.rest = strings.TrimPrefix(l.rest, s.quote)
	if resumed {
		return token{kind: templateEnd, text: piece}
	}
	return token{kind: literal, text: piece}
}

func (s pythonString) decode(text string) string {
	if s.formatted {
		text = strings.ReplaceAll(strings.ReplaceAll(text, "{{", "{"), "}}", "}")
	}
	if s.raw {
		return text
	}
	return unescape(text)
}
