package precheck

type tokenKind int

const (
	endOfCode tokenKind = iota
	endOfLine
	identifier
	keyword
	symbol
	// number is any constant that is no string.
	number
	literal
	// A template's text is cut by its expressions.
	templateStart
	templateMiddle
	templateEnd
	escapedLine
	// malformed is what a lexer may have searched all the code to give up on.
	malformed
)

type token struct {
	kind         tokenKind
	text         string
	line, indent int
}

func (t token) is(text string) bool { return t.text == text && (t.kind == symbol || t.kind == keyword) }
