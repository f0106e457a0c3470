package precheck

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

const (
	maxStackFrames = 10 * maxNesting
	// maxShellWords bounds memory: the parser's tree takes some 400 bytes a word.
	maxShellWords = 250_000
	// parserWork is about what setting up a parser costs.
	parserWork = 50
	// maxRounds is the longest list for which a loop is read once for each item.
	maxRounds = 8
)

var errTooDeep = errors.New("too deep")

// shallowReader ends a parse whose stack has grown too deep. The parser has no
// limit of its own, and an overflow cannot be recovered from.
type shallowReader struct{ *strings.Reader }

func (r shallowReader) Read(p []byte) (int, error) {
	if r.Size() > 1024 && runtime.Callers(maxStackFrames, make([]uintptr, 1)) > 0 {
		return 0, errTooDeep
	}
	return r.Reader.Read(p)
}

// shell is the state of one shell.
type shell struct {
	*check
	args []string
	vars map[string]string
	// outputs holds what each function prints, and declaring is the one being read.
	outputs   map[string]string
	declaring string
	// sockets are the descriptors that hold a connection.
	sockets   map[string]bool
	firstLine int
	looping   bool
}

func (c *check) shell(code, stdin string, args []string) string {
	s := &shell{check: c, args: args, vars: map[string]string{"HOME": "~"}, outputs: map[string]string{}, sockets: map[string]bool{}}
	out, err := s.parse(code, stdin)
	if err == nil || c.stopped {
		return out
	}
	if _, second, _ := strings.Cut(code, "\n"); strings.HasPrefix(second, "'''exec' ") { // pip's launchers are both languages
		c.cell(code, stdin)
		return unknown
	}
	// A real shell may take what this parser does not, and runs the lines before an error anyway.
	// In code with unknown pieces, the error may be in what stands for one.
	if isKnown(code) {
		if failure, ok := errors.AsType[syntax.ParseError](err); ok {
			c.at(int(failure.Pos.Line()))
			err = errors.New(failure.Text)
		}
		c.report(Unparsed, finding.Medium, "has shell that does not parse: %s", shown(err.Error()))
	}
	for line := range strings.Lines(code) {
		if c.spend(len(line)) {
			_, _ = s.parse(line, stdin) // most are pieces of something longer
		}
		s.firstLine++
	}
	return unknown
}

func (s *shell) parse(code, stdin string) (string, error) {
	if s.words += countWords(code); s.words > maxShellWords {
		s.stop("it has too many words of shell")
	}
	if !s.spend(parserWork) {
		return unknown, nil
	}
	// Here-documents are complete only once the parser has gone past them.
	var statements []*syntax.Stmt
	var failure error
	for statement, err := range syntax.NewParser().StmtsSeq(shallowReader{strings.NewReader(code)}) {
		if failure = cmp.Or(failure, err); failure == nil { // it ends by itself, and panics at a break
			statements = append(statements, statement)
		}
	}
	out := s.statements(statements, stdin)
	if errors.Is(failure, errTooDeep) {
		s.stop("it is nested too deeply")
	}
	return out, failure
}

// countWords estimates the size of the tree that a parse would give.
func countWords(code string) (words int) {
	for i := 1; i < len(code); i++ {
		if c := code[i]; c != code[i-1] && strings.IndexByte(" \t\n;|&$`<>", c) >= 0 {
			words++
		}
	}
	return words
}

func (s *shell) statements(list []*syntax.Stmt, stdin string) string {
	if len(list) == 1 {
		return s.statement(list[0], stdin)
	}
	var out strings.Builder
	for _, statement := range list {
		out.WriteString(endLine(s.statement(statement, stdin)))
	}
	return out.String()
}

// endLine keeps one command's unknown output from swallowing the next one's.
func endLine(out string) string {
	if out == unknown {
		return unknown + "\n"
	}
	return out
}

func (s *shell) subshell(list []*syntax.Stmt, stdin string) string {
	defer func(dir string) { s.dir = dir }(s.dir)
	return s.statements(list, stdin)
}

func (s *shell) statement(statement *syntax.Stmt, stdin string) string {
	defer s.leave()
	if !s.enter() || statement == nil {
		return ""
	}
	line := s.firstLine + int(statement.Position.Line())
	s.at(line)
	if len(statement.Redirs) == 0 {
		return s.use(s.compound(statement.Cmd, stdin))
	}
	if !isCall(statement, "exec") {
		defer func(outer map[string]bool) { s.sockets = outer }(s.sockets)
		s.spend(len(s.sockets))
		s.sockets = maps.Clone(s.sockets)
	}
	for _, redirect := range statement.Redirs {
		stdin = s.input(redirect, stdin)
	}
	out := s.use(s.compound(statement.Cmd, stdin))
	s.at(line)
	for _, redirect := range statement.Redirs {
		out = s.output(redirect, out)
	}
	return out
}

func isCall(statement *syntax.Stmt, name string) bool {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	return ok && name != "" && len(call.Args) > 0 && call.Args[0].Lit() == name
}

func descriptorOf(redirect *syntax.Redirect) string {
	switch op := redirect.Op; {
	case redirect.N != nil:
		return redirect.N.Value
	case op == syntax.RdrIn || op == syntax.RdrInOut || op == syntax.DplIn:
		return "0"
	}
	return "1"
}

// input returns a command's input after one redirection.
func (s *shell) input(redirect *syntax.Redirect, stdin string) string {
	switch redirect.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		return s.hereDocument(redirect)
	case syntax.WordHdoc:
		return s.word(redirect.Word) + "\n"
	}
	if _, isPipe := redirect.Word.Parts[0].(*syntax.ProcSubst); isPipe && redirect.Op != syntax.RdrIn {
		return stdin
	}
	descriptor, target := descriptorOf(redirect), s.word(redirect.Word)
	duplicates := redirect.Op == syntax.DplIn || redirect.Op == syntax.DplOut
	switch {
	case hasAnyPrefix(target, "/dev/tcp/", "/dev/udp/") || duplicates && s.sockets[target]:
		if s.sockets[descriptor] = true; descriptor == "0" {
			return received
		}
	case descriptor == "0":
		return s.content(target)
	}
	return stdin
}

// output returns what is left of a command's output after one redirection.
func (s *shell) output(redirect *syntax.Redirect, out string) string {
	if !slices.Contains([]syntax.RedirOperator{syntax.RdrOut, syntax.AppOut, syntax.RdrClob, syntax.RdrAll, syntax.AppAll}, redirect.Op) {
		return out
	}
	written, left := out, ""
	if descriptorOf(redirect) != "1" {
		written, left = unknown, out
	}
	if pipe, ok := redirect.Word.Parts[0].(*syntax.ProcSubst); ok {
		s.subshell(pipe.Stmts, written)
	} else if redirect.Op == syntax.AppOut || redirect.Op == syntax.AppAll {
		s.appendTo(s.word(redirect.Word), written)
	} else {
		s.write(s.word(redirect.Word), written)
	}
	return left
}

func (s *shell) compound(command syntax.Command, stdin string) string {
	switch command := command.(type) {
	case nil:
		return ""
	case *syntax.CallExpr:
		return s.call(command, stdin)
	case *syntax.BinaryCmd:
		return s.chain(command, stdin)
	case *syntax.Block:
		return s.statements(command.Stmts, stdin)
	case *syntax.Subshell:
		return s.subshell(command.Stmts, stdin)
	case *syntax.IfClause:
		var out strings.Builder
		for branch := command; branch != nil; branch = branch.Else {
			s.statements(branch.Cond, stdin)
			out.WriteString(endLine(s.statements(branch.Then, stdin)))
		}
		return out.String()
	case *syntax.WhileClause:
		s.statements(command.Cond, stdin)
		return s.statements(command.Do, stdin)
	case *syntax.ForClause:
		return s.loop(command, stdin)
	case *syntax.FuncDecl:
		s.declare(command)
	case *syntax.DeclClause:
		for _, assignment := range command.Args {
			s.assign(assignment)
		}
	case *syntax.TimeClause:
		return s.statement(command.Stmt, stdin)
	default:
		return s.within(command, stdin)
	}
	return ""
}

// within reads the statements anywhere in a construct that has no meaning of its own here.
func (s *shell) within(root syntax.Node, stdin string) string {
	origin := unknown
	syntax.Walk(root, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok {
			origin = originOf(origin, s.statement(statement, stdin))
			return false
		}
		if node != nil && s.enter() {
			return true
		}
		s.leave()
		return false
	})
	return origin
}

// chain reads pipes, && and ||. The parser nests them to the left, as deep as they are long.
func (s *shell) chain(last *syntax.BinaryCmd, stdin string) string {
	links := []*syntax.BinaryCmd{last}
	for {
		first := links[len(links)-1].X
		inner, ok := first.Cmd.(*syntax.BinaryCmd)
		if !ok || len(first.Redirs) > 0 {
			break
		}
		links = append(links, inner)
	}
	var earlier strings.Builder
	out := s.statement(links[len(links)-1].X, stdin)
	for _, link := range slices.Backward(links) {
		if link.Op != syntax.Pipe && link.Op != syntax.PipeAll {
			earlier.WriteString(endLine(out))
			out = s.statement(link.Y, stdin)
			continue
		}
		if isCall(link.X, s.declaring) && isCall(link.Y, s.declaring) && len(link.X.Cmd.(*syntax.CallExpr).Args) == 1 {
			s.report(Destructive, finding.High, "defines a function that starts copies of itself without end")
		}
		out = s.statement(link.Y, out)
	}
	return earlier.String() + out
}

func (s *shell) loop(loop *syntax.ForClause, stdin string) (out string) {
	over, ok := loop.Loop.(*syntax.WordIter)
	if !ok {
		s.within(loop.Loop, stdin)
		return s.statements(loop.Do, stdin)
	}
	items := s.fields(over.Items)
	if s.looping || len(items) == 0 || len(items) > maxRounds {
		items = []string{s.distinct(originOf(items...))}
	}
	defer func(was bool) { s.looping = was }(s.looping)
	s.looping = true
	for _, item := range items {
		s.vars[over.Name.Value] = item
		out = s.statements(loop.Do, stdin)
	}
	return out
}

func (s *shell) declare(function *syntax.FuncDecl) {
	defer func(name, dir string, args []string) { s.declaring, s.dir, s.args = name, dir, args }(s.declaring, s.dir, s.args)
	s.declaring, s.args = cmp.Or(function.Name, &syntax.Lit{}).Value, nil
	s.outputs[s.declaring] = originOf(s.statement(function.Body, unknown))
}

func (s *shell) call(call *syntax.CallExpr, stdin string) string {
	line := s.line
	for _, assignment := range call.Assigns {
		s.assign(assignment)
	}
	argv := s.fields(call.Args)
	if s.line = line; len(argv) == 0 {
		return ""
	}
	switch argv[0] {
	case "read":
		origin := originOf(s.use(stdin))
		for _, name := range argv[1:] {
			s.vars[name] = s.distinct(origin)
		}
		return ""
	case "shift", "set":
		s.args = nil
		return ""
	case "eval":
		return s.evaluate(strings.Join(argv[1:], " "), stdin)
	case "trap":
		return s.evaluate(argument(argv, 1), stdin)
	}
	if out := s.command(argv, stdin); out != unknown {
		return out
	}
	return cmp.Or(s.outputs[argv[0]], unknown)
}

// evaluate reads code that this shell runs itself, with its variables.
func (s *shell) evaluate(code, stdin string) string {
	if s.layer == maxLayers || len(code) > MaxSize || !s.spend(len(code)) {
		return s.follow(Shell, code, stdin) // which says why not
	}
	s.layer++
	out, err := s.parse(code, stdin)
	if s.layer--; err != nil {
		// Scripts build such code from values that branches set, so an error says little.
		return s.follow(Shell, code+"\n#"+unknown, stdin)
	}
	return out
}
