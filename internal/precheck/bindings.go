package precheck

import (
	"cmp"
	"slices"
	"strings"
)

// function is what the code's own function is known to do.
type function struct {
	// passes is the library call that its first parameter is handed to, if that runs it.
	passes string
	// returns is the origin of its result.
	returns string
	// hidden is how many bindings were hidden before it, and indent is that of its def.
	hidden, indent int
}

type binding struct {
	name  string
	value value
	bound bool
}

func (r *reader) program() {
	for r.token.kind != endOfCode {
		if t := r.token; t.kind == identifier && r.runsAt(t) {
			r.advance()
		} else if r.python {
			r.pythonLine()
		} else {
			r.item(false)
		}
	}
}

// runsAt reports on a statement that is text from outside.
func (r *reader) runsAt(t token) bool {
	r.at(t.line)
	return r.runs(t.text)
}

func (r *reader) pythonLine() {
	for len(r.functions) > 0 && r.token.indent <= r.functions[len(r.functions)-1].indent {
		r.closeFunction()
	}
	if r.token.kind == identifier {
		left := r.choice()
		if left.target != "" && r.accept(":") { // an annotation
			r.choice()
		}
		for r.accept(",") {
			r.assign(left, value{text: unknown}, true)
			left = r.choice()
		}
		r.assignment(left)
	}
	for r.token.kind != endOfCode && r.token.kind != endOfLine {
		r.item(false)
	}
	r.advance()
}

// statement reads what starts with a keyword that binds names, and reports whether this one does.
func (r *reader) statement() bool {
	switch r.token.text {
	case "const", "let", "var":
		r.advance()
		r.declaration()
	case "def":
		r.definition()
	case "for":
		if r.advance(); r.python {
			r.pythonLoop()
		}
	case "from":
		r.advance()
		r.pythonImports(r.dottedName() + ".")
	case "import":
		if r.python {
			r.pythonImports("")
		} else {
			r.javaScriptImport()
		}
	case "return":
		r.advance()
		r.returns(r.expression())
	default:
		return false
	}
	return true
}

func (r *reader) returns(v value) {
	if len(r.functions) > 0 {
		f := r.functions[len(r.functions)-1]
		f.returns = originOf(f.returns, v.text)
	}
}

func (r *reader) lookUp(name string) value {
	v, bound := r.vars[name]
	switch {
	case bound:
		r.spend(len(v.parts) / bytesPerUnit)
		v.text, v.target, v.key = r.use(v.text), name, ""
		return v
	case name[0] >= 0x80 && !isKnown(name):
		return value{text: name}
	case name == "Path":
		return value{text: unknown, name: "pathlib.Path", target: name} // an earlier cell may have imported it
	}
	return value{text: unknown, name: name, target: name}
}

func (r *reader) attribute(of value, name string) value {
	v := value{text: originOf(of.text), subject: of.text, file: of.file}
	if of.target != "" && len(of.target) < maxName {
		v.target = of.target + "." + name
		if _, bound := r.vars[v.target]; bound {
			return r.lookUp(v.target)
		}
	}
	if r.spend(len(of.parts) / bytesPerUnit); of.isList {
		if i := slices.IndexFunc(of.parts, func(part value) bool { return part.key == name }); i >= 0 {
			found := of.parts[i]
			found.text, found.target, found.key = r.use(found.text), v.target, ""
			return found
		}
	}
	v.parts = of.parts
	switch of.name {
	case "builtins", "__builtins__", "globalThis", "global", "window":
		v.name = name
	case "os.environ", "process.env":
		if v.name = of.name + "." + name; name == "HOME" {
			v.text = "~"
		}
	default:
		if v.name = of.name; len(of.name) > maxName {
			v.name = ""
		}
		if name != "promises" && name != "default" {
			v.name += "." + name
		}
		if v.name == "sys.executable" {
			v.text = "python"
		} else if v.name == "process.execPath" {
			v.text = "node"
		} else if v.name == "process.stdout" || v.name == "process.stdin" || name == "stdout" {
			v.text = of.text
		}
	}
	return v
}

// bind sets a name. A local one lasts until its function ends.
func (r *reader) bind(name string, v value, local bool) {
	if name == "" {
		return
	}
	if local && len(r.functions) > 0 && !strings.Contains(name, ".") {
		old, bound := r.vars[name]
		r.hidden = append(r.hidden, binding{name, old, bound})
	}
	v.text = r.distinct(v.text)
	r.vars[name] = v
}

func (r *reader) assign(left, right value, local bool) {
	if left.target != "" || !left.isList {
		r.bind(left.target, right, local)
		return
	}
	for _, part := range left.parts {
		if r.python {
			r.bind(part.target, value{text: originOf(r.use(right.text))}, local)
		} else {
			r.bind(part.target, r.attribute(right, cmp.Or(part.key, part.target)), local)
		}
	}
}

func (r *reader) declaration() {
	for more := true; more && (r.token.kind == identifier || r.token.is("{") || r.token.is("[")); more = r.accept(",") {
		left, right := r.primary(), value{text: unknown}
		if r.accept(":") {
			r.choice()
		}
		if r.accept("=") {
			right = r.expression()
		} else if r.token.kind == identifier && r.token.text == "of" {
			r.advance()
			right = eachOf(r.expression())
		}
		r.assign(left, right, true)
	}
}

func eachOf(list value) value {
	return value{text: originOf(list.text), parts: list.parts, isEach: list.isList}
}

func (r *reader) pythonLoop() {
	var names []string
	for r.token.kind == identifier || r.token.is(",") {
		if t := r.advance(); t.kind == identifier {
			names = append(names, t.text)
		}
	}
	if !r.accept("in") {
		return
	}
	each := eachOf(r.choice())
	each.isEach = each.isEach && len(names) == 1
	for _, name := range names {
		r.bind(name, each, true)
	}
}

func (r *reader) openFunction(f *function, parameters []value) {
	f.hidden, f.returns = len(r.hidden), unknown
	r.functions = append(r.functions, f)
	for i, parameter := range parameters {
		v := value{text: r.distinct(r.delivered)}
		if i == 0 && r.delivered == unknown && v.text != unknown {
			if r.parameters == nil {
				r.parameters = map[string]*function{}
			}
			r.parameters[v.text] = f
		}
		if parameter.key != "" {
			parameter = value{target: parameter.key}
		}
		r.assign(parameter, v, true)
	}
}

func (r *reader) closeFunction() {
	f := r.functions[len(r.functions)-1]
	for _, b := range slices.Backward(r.hidden[f.hidden:]) {
		if r.vars[b.name] = b.value; !b.bound {
			delete(r.vars, b.name)
		}
	}
	r.hidden, r.functions = r.hidden[:f.hidden], r.functions[:len(r.functions)-1]
}

func (r *reader) definition() {
	defer r.leave()
	f := &function{indent: r.advance().indent}
	if !r.enter() || r.token.kind != identifier {
		return
	}
	name := r.advance().text
	if !r.accept("(") {
		return
	}
	parameters := r.bracketed()
	if len(parameters) > 0 && parameters[0].target == "self" {
		name, parameters = "self."+name, parameters[1:]
	}
	r.bind(name, value{text: unknown, function: f}, true)
	r.openFunction(f, parameters)
}

func (r *reader) functionKeyword() value {
	r.advance()
	r.accept("*")
	name := ""
	if r.token.kind == identifier {
		name = r.advance().text
	}
	if !r.accept("(") {
		return value{text: unknown}
	}
	parameters := r.bracketed()
	if r.accept(":") {
		for r.token.kind == identifier || r.token.is("void") || r.token.is("<") || r.token.is(">") {
			r.advance()
		}
	}
	f := r.javaScriptFunction(parameters)
	r.bind(name, f, true)
	return f
}

// javaScriptFunction reads the body of a function.
func (r *reader) javaScriptFunction(parameters []value) value {
	f := new(function)
	r.openFunction(f, parameters)
	outer := r.delivered
	if r.delivered = unknown; r.accept("{") {
		for !r.atCloser() {
			r.item(false)
		}
		r.accept("}")
	} else {
		r.returns(r.expression())
	}
	r.delivered = outer
	r.closeFunction()
	return value{text: unknown, function: f}
}

func (r *reader) dottedName() (name string) {
	for r.token.is(".") || r.token.kind == identifier && (name == "" || strings.HasSuffix(name, ".")) {
		if piece := r.advance().text; len(name) < maxName {
			name += piece
		}
	}
	return name
}

func (r *reader) pythonImports(module string) {
	if !r.accept("import") {
		return
	}
	enclosed := r.accept("(")
	if r.accept("*") && among(module, "os. subprocess. shutil. socket. pty. base64. urllib.request. requests.") && !slices.Contains(r.starred, module) {
		r.starred = append(r.starred, module)
	}
	for more := true; more && r.token.kind == identifier; more = r.accept(",") {
		name := r.dottedName()
		alias := name
		if r.accept("as") && r.token.kind == identifier {
			alias = r.advance().text
		} else if module == "" {
			name, _, _ = strings.Cut(name, ".")
			alias = name
		}
		r.bind(alias, value{text: unknown, name: module + name}, true)
	}
	if enclosed {
		r.accept(")")
	}
}

func (r *reader) javaScriptImport() {
	defer r.leave()
	if r.advance(); !r.enter() {
		return
	}
	if r.token.is("(") {
		r.call(value{text: unknown, name: "require"})
		return
	}
	// Each alias, and the export that it stands for: none for the module itself.
	var aliases [][2]string
	for named := false; r.token.kind == identifier || r.token.is("default") || r.token.kind == symbol && among(r.token.text, "{ } , *"); {
		switch t := r.advance(); {
		case t.is("{") || t.is("}"):
			named = t.is("{")
		case t.text == "as" && named && len(aliases) > 0 && r.token.kind == identifier:
			aliases[len(aliases)-1][0] = r.advance().text
		case t.kind == symbol || among(t.text, "as from type"):
		case named:
			aliases = append(aliases, [2]string{t.text, t.text})
		default:
			aliases = append(aliases, [2]string{t.text, "default"})
		}
	}
	module := value{text: unknown}
	if r.token.kind == literal {
		r.at(r.token.line)
		module = r.require(r.advance().text)
	} else if r.accept("=") {
		module = r.expression()
	}
	for _, alias := range aliases {
		r.bind(alias[0], r.attribute(module, alias[1]), true)
	}
}
