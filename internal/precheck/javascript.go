package precheck

import (
	"strings"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"
)

// javaScriptLexer adapts a library's lexer, which serves for TypeScript too. That
// library's parser takes no types, and keeps no lines.
type javaScriptLexer struct {
	code  string
	input *parse.Input
	lexer *js.Lexer
	line  int
	last  token
	// conditions says of each open parenthesis whether it follows if, while or for.
	conditions     []bool
	afterCondition bool
}

func newJavaScriptLexer(code string) *javaScriptLexer {
	if strings.HasPrefix(code, "#!") {
		code = "//" + code[2:]
	}
	input := parse.NewInputString(code)
	return &javaScriptLexer{code: code, input: input, lexer: js.NewLexer(input), line: 1, last: token{kind: symbol}}
}

func (l *javaScriptLexer) next() token {
	for {
		start := l.input.Offset()
		if start >= len(l.code) {
			return token{kind: endOfCode, line: l.line}
		}
		kind, read := l.scan(start)
		text := l.code[start:min(l.input.Offset(), len(l.code))]
		t := token{kind: kind, text: text, line: l.line}
		if l.line += strings.Count(text, "\n"); !read {
			continue
		}
		switch {
		case kind == templateStart || kind == templateMiddle:
			t.text = unescape(strings.TrimSuffix(text[1:], "${"))
		case kind == literal || kind == templateEnd:
			t.text = unescape(text[1:max(1, len(text)-1)])
		case t.is("("):
			l.conditions = append(l.conditions, l.last.is("if") || l.last.is("while") || l.last.is("for"))
		case t.is(")") && len(l.conditions) > 0:
			l.afterCondition, l.conditions = l.conditions[len(l.conditions)-1], l.conditions[:len(l.conditions)-1]
		}
		l.last = t
		return t
	}
}

// scan moves past one token, and reports whether it means anything.
func (l *javaScriptLexer) scan(start int) (tokenKind, bool) {
	// The library spends time on the whole input for each error, so it is shown none that can be foreseen.
	if kind, length := l.foresee(l.code[start:]); length > 0 {
		l.input.Move(length)
		l.input.Skip()
		return kind, true
	}
	switch kind, _ := l.lexer.Next(); {
	case kind == js.ErrorToken:
		l.input.Move(max(0, start+1-l.input.Offset()))
		l.input.Skip()
		return malformed, true
	case kind == js.WhitespaceToken, kind == js.LineTerminatorToken, kind == js.CommentToken, kind == js.CommentLineTerminatorToken:
		return symbol, false
	case kind == js.StringToken || kind == js.TemplateToken:
		return literal, true
	case kind == js.TemplateStartToken:
		return templateStart, true
	case kind == js.TemplateMiddleToken:
		return templateMiddle, true
	case kind == js.TemplateEndToken:
		return templateEnd, true
	case js.IsNumeric(kind):
		return number, true
	case kind == js.ThisToken, kind == js.SuperToken, kind == js.TrueToken, kind == js.FalseToken, kind == js.NullToken, kind == js.PrivateIdentifierToken:
		return identifier, true
	case (js.IsReservedWord(kind) || kind == js.LetToken || kind == js.AsyncToken) && !l.last.is(".") && !l.last.is("?."):
		return keyword, true
	case js.IsIdentifierName(kind):
		return identifier, true
	}
	return symbol, true
}

// foresee returns the length of a token that the library cannot be left to read: a
// placeholder, a decorator's @, a regular expression, or a quote in the text of JSX.
func (l *javaScriptLexer) foresee(rest string) (tokenKind, int) {
	switch c := rest[0]; {
	case c == unknown[0] && len(rest) >= 3 && !isKnown(rest[:3]):
		return identifier, 3
	case c >= 0xF3 && len(rest) >= 4 && !isKnown(rest[:4]):
		return identifier, 4
	case c == '@':
		return symbol, 1
	case c == '"' || c == '\'':
		if delimited(rest) == 0 {
			return symbol, 1
		}
	case c == '/' && !hasAnyPrefix(rest, "//", "/*") && l.expectsOperand():
		if length := delimited(rest); length > 0 {
			return number, length
		}
		return malformed, 1
	}
	return symbol, 0
}

func (l *javaScriptLexer) expectsOperand() bool {
	switch l.last.kind {
	case symbol:
		if l.last.text == ")" {
			return l.afterCondition
		}
		return !among(l.last.text, "] ++ -- <")
	case keyword, templateStart, templateMiddle:
		return true
	}
	return false
}

// delimited returns the length of the string or regular expression that text starts with, or 0 if its line ends first.
func delimited(text string) int {
	inClass := false
	for i := 1; i < len(text) && text[i] != '\n'; i++ {
		switch c := text[i]; {
		case c == '\\':
			if i++; strings.HasPrefix(text[i:], "\r\n") {
				i++
			}
		case c == text[0] && !inClass:
			return i + 1
		case text[0] == '/' && (c == '[' || c == ']'):
			inClass = c == '['
		}
	}
	return 0
}
