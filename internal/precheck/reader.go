package precheck

import (
	"cmp"
	"path"
	"strings"
)

const (
	maxParts = 4096
	maxName  = 100
)

// value is what is known of an expression.
type value struct {
	text string
	// name is what it is in a library, after aliases: "os.system", or "Path.write_text" for a kind of object.
	name string
	// target is how the code spells it, if it can be assigned to. key is its name among arguments or properties.
	target, key string
	// subject is the text of the object whose attribute this is, and file the file that it stands for.
	subject, file string
	// parts are a list's elements, an object's properties or a process's arguments.
	parts  []value
	isList bool
	// isEach marks a loop's variable, which is each of the parts in turn.
	isEach   bool
	function *function
}

// reader follows values through the expressions of Python or JavaScript. It builds
// no tree and passes over what it does not know, so types and syntax errors do not stop it.
type reader struct {
	*check
	python bool
	lexer  interface{ next() token }
	token  token
	size   int
	stdin  string

	vars map[string]value
	// hidden holds the bindings that those of the open functions hide.
	hidden    []binding
	functions []*function
	// parameters finds a function by the value of its first parameter.
	parameters map[string]*function
	// starred are the modules that everything was imported from.
	starred []string
	// delivered is what a callback would get from the call whose arguments are being read.
	delivered string
}

func newReader(c *check, language Language, lexer interface{ next() token }, stdin string) *reader {
	r := &reader{check: c, python: language == Python, lexer: lexer, stdin: stdin, vars: map[string]value{}, delivered: unknown}
	if lexer, ok := lexer.(*javaScriptLexer); ok {
		r.size = len(lexer.code)
	}
	r.advance()
	return r
}

func (r *reader) advance() token {
	t := r.token
	if r.token = r.lexer.next(); r.token.kind == malformed {
		r.spend(r.size / 4)
	}
	if r.stopped {
		r.token = token{kind: endOfCode}
	}
	return t
}

func (r *reader) accept(text string) bool {
	if !r.token.is(text) {
		return false
	}
	r.advance()
	return true
}

func (r *reader) atCloser() bool {
	t := r.token
	return t.kind == endOfCode || t.kind == templateMiddle || t.kind == templateEnd || t.kind == symbol && (t.text == ")" || t.text == "]" || t.text == "}")
}

// sequence reads up to a closing bracket, which it leaves.
func (r *reader) sequence() (parts []value) {
	for first := true; !r.atCloser(); {
		if r.token.is(",") {
			first = true
		}
		v, found := r.item(true)
		if found && first && len(parts) < maxParts {
			parts, first = append(parts, v), false
		}
	}
	return parts
}

// bracketed reads from after an opening bracket to after its closing one.
func (r *reader) bracketed() []value {
	parts := r.sequence()
	if r.token.kind == symbol {
		r.advance()
	}
	return parts
}

// item reads a statement, an argument or a property, or else passes over one token.
func (r *reader) item(enclosed bool) (value, bool) {
	if r.token.kind == keyword && r.statement() {
		return value{}, false
	}
	if !r.atOperand() {
		r.advance()
		return value{}, false
	}
	v := r.choice()
	if enclosed && (r.token.is(":") || r.python && r.token.is("=")) {
		r.advance()
		key := cmp.Or(v.target, v.text)
		v = r.expression()
		v.key = key
		return v, true
	}
	return r.assignment(v), true
}

func (r *reader) atOperand() bool {
	switch t := r.token; t.kind {
	case symbol:
		return t.text == "(" || t.text == "[" || t.text == "{" || t.text == "..." || t.text == "*"
	case keyword:
		return among(t.text, "await new async function import lambda not typeof void")
	case endOfCode, endOfLine, templateMiddle, templateEnd, malformed:
		return false
	}
	return true
}

func (r *reader) expression() value { return r.assignment(r.choice()) }

func (r *reader) assignment(left value) value {
	if !r.token.is("=") && !r.token.is(":=") && !r.token.is("+=") {
		if r.python && r.accept("as") && r.token.kind == identifier {
			r.bind(r.advance().text, left, true)
		}
		return left
	}
	defer r.leave()
	if !r.enter() {
		return left
	}
	adds := r.advance().text == "+="
	right := r.expression()
	if adds {
		right = r.add(left, right)
	}
	r.assign(left, right, r.python)
	right.target = left.target // it may be a parameter with a default
	return right
}

// choice reads operators that give one of their operands.
func (r *reader) choice() value {
	v := r.term()
	for open := 0; ; {
		switch t := r.token; {
		case t.kind != symbol && t.kind != keyword:
			return v
		case t.text == "?" && !r.python, t.text == "&&", t.text == "and":
			if r.advance(); t.text == "?" {
				open++
			}
			v = r.term()
		case t.text == ":" && open > 0, t.text == "||", t.text == "??", t.text == "or":
			if r.advance(); t.text == ":" {
				open--
			}
			if other := r.term(); originOf(other.text) != unknown || v.text == unknown && v.name == v.target {
				v = other
			}
		default:
			return v
		}
		v.target = ""
	}
}

func (r *reader) term() value {
	v := r.operand()
	for r.token.kind == symbol && isOperator(r.token.text) {
		operator := r.advance().text
		switch right := r.operand(); {
		case operator == "+":
			v = r.add(v, right)
		case operator == "/" && (v.name == "Path" || right.name == "Path"):
			v = value{text: r.joinPaths([]value{v, right}, true), name: "Path"}
		case operator == "%" && r.python && v.text != unknown:
			v = value{text: r.format(v.text, textsOf(elementsOf(right)))}
		default:
			v = value{text: unknown}
		}
	}
	return v
}

func isOperator(text string) bool {
	switch text {
	case "+", "-", "*", "/", "%", "<", ">", "<=", ">=", "==", "!=", "===", "!==", "&", "|", "^", "**", "<<", ">>":
		return true
	}
	return false
}

func (r *reader) add(left, right value) value {
	switch {
	case left.isList || right.isList:
		parts := append(append([]value{}, elementsOf(left)...), elementsOf(right)...)
		r.spend(len(parts))
		return r.list(parts[:min(len(parts), maxParts)])
	case left.text == unknown && right.text == unknown:
		return value{text: unknown}
	}
	return value{text: r.use(left.text + right.text)}
}

func (r *reader) list(parts []value) value {
	origin := unknown
	for _, part := range parts {
		origin = originOf(origin, r.use(part.text))
	}
	return value{text: origin, parts: parts, isList: true}
}

func elementsOf(v value) []value {
	if v.isList {
		return v.parts
	}
	return []value{v}
}

func textsOf(values []value) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.text
	}
	return texts
}

// joinPaths joins the pieces of a path. With restart, one that is absolute drops those before it.
func (r *reader) joinPaths(pieces []value, restart bool) string {
	joined := ""
	for _, piece := range pieces {
		if restart && strings.HasPrefix(piece.text, "/") {
			joined = ""
		}
		joined = path.Join(r.use(joined), piece.text)
	}
	return cmp.Or(joined, ".")
}

// operand reads a primary with its attributes, calls and indexes.
func (r *reader) operand() value {
	defer r.leave()
	if !r.enter() {
		r.advance() // to the end
		return value{text: unknown}
	}
	for t := r.token; (t.kind == symbol || t.kind == keyword) && isPrefix(t.text); t = r.token {
		r.advance()
	}
	v := r.primary()
	for {
		switch t := r.token; {
		case t.is(".") || t.is("?."):
			if r.advance(); r.token.kind == identifier {
				v = r.attribute(v, r.advance().text)
			}
		case t.is("!") && !r.python: // TypeScript's promise that it is not null
			r.advance()
		case t.is("("):
			v = r.call(v)
		case t.is("["):
			r.advance()
			v = r.index(v, r.bracketed())
		case !r.python && v.target != "" && (t.kind == templateStart || t.kind == literal) && t.line == r.line && strings.HasSuffix(v.name, "$"):
			v = r.spawn(r.primary(), nil)
		case t.is("=>"):
			r.advance()
			return r.javaScriptFunction(elementsOf(v))
		default:
			return v
		}
	}
}

func isPrefix(text string) bool {
	switch text {
	case "await", "new", "async", "not", "typeof", "void", "!", "-", "~", "...", "*":
		return true
	}
	return false
}

func (r *reader) primary() value {
	t := r.token
	r.at(t.line)
	switch {
	case t.kind == identifier:
		r.advance()
		return r.lookUp(t.text)
	case t.kind == number:
		if r.advance(); len(t.text) == 1 { // a descriptor, perhaps
			return value{text: t.text}
		}
	case t.kind == literal || t.kind == templateStart:
		return r.text()
	case t.kind == escapedLine:
		r.advance()
		return value{text: r.escapedLine(t.text)}
	case t.is("("):
		r.advance()
		parts := r.bracketed()
		if len(parts) == 1 || len(parts) > 1 && !r.python && !r.token.is("=>") {
			return parts[len(parts)-1]
		}
		return r.list(parts)
	case t.is("["), t.is("{"):
		r.advance()
		return r.list(r.bracketed())
	case t.is("function"):
		return r.functionKeyword()
	case t.is("import") && !r.python:
		r.advance()
		return value{text: unknown, name: "require"}
	case t.is("lambda"):
		r.advance()
	}
	return value{text: unknown}
}

// text reads a string or a template, and in Python those that follow it.
func (r *reader) text() value {
	var out strings.Builder
	for {
		t := r.advance()
		if t.kind == literal && out.Len() == 0 && (!r.python || r.token.kind != literal && r.token.kind != templateStart) {
			return value{text: t.text}
		}
		out.WriteString(t.text)
		for open := t.kind == templateStart; open; {
			out.WriteString(argument(textsOf(r.sequence()), 0))
			if t = r.advance(); t.kind != symbol {
				out.WriteString(t.text)
			}
			open = t.kind == templateMiddle || t.kind == symbol
		}
		if !r.python || r.token.kind != literal && r.token.kind != templateStart {
			return value{text: out.String()}
		}
	}
}

func (r *reader) index(v value, keys []value) value {
	if len(keys) == 1 && keys[0].key == "" && len(keys[0].text) > 1 && len(keys[0].text) < maxName && isKnown(keys[0].text) {
		return r.attribute(v, keys[0].text)
	}
	if len(keys) == 1 && keys[0].key == "" && v.isList && len(keys[0].text) == 1 {
		if i := int(keys[0].text[0] - '0'); i < len(v.parts) {
			return value{text: r.use(v.parts[i].text)}
		}
	}
	return value{text: originOf(v.text)}
}
