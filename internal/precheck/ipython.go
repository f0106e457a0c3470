package precheck

import (
	"strings"
)

// shellAliases are the commands that IPython takes without a !.
const shellAliases = "cat cp ls mkdir mv rm rmdir pip"

// cell checks Python, which may be a cell that IPython hands to something else.
func (c *check) cell(code, stdin string) {
	start := strings.TrimLeft(code, " \t\r\n")
	first, body, _ := strings.Cut(start, "\n")
	words := strings.Fields(first[:min(len(first), maxPath)])
	if len(words) > 1 && strings.TrimSpace(body) == "" && among(words[0], shellAliases) && !strings.ContainsAny(words[1][:1], "=(,:+[") {
		code = "!" + start
	}
	if !strings.HasPrefix(first, "%%") {
		newReader(c, Python, newPythonLexer(code), stdin).program()
		return
	}
	line := strings.Count(code[:len(code)-len(start)], "\n") + 1
	c.at(line)
	magic := words[0][2:]
	if magic == "script" {
		magic = argument(words, 1)
	}
	language := interpreterOf(magic[strings.LastIndexByte(magic, '/')+1:])
	switch {
	case magic == "writefile" || magic == "file":
		c.write(words[len(words)-1], body)
		return
	case among(magic, "html markdown latex svg javascript js"): // these are shown, not run
		return
	case among(magic, "sx system !"):
		language = Shell
	case language == "":
		language, body = Python, strings.Join(words[1:], " ")+"\n"+body
		line--
	}
	if c.layer == c.lineLayer {
		c.lineLayer++
		defer func() { c.lineLayer-- }()
	}
	c.follow(language, strings.Repeat("\n", line)+body, stdin)
}

// escapedLine checks a line that starts with ! or %, and returns its output.
func (r *reader) escapedLine(line string) string {
	if command, ok := strings.CutPrefix(line, "!"); ok {
		return r.follow(Shell, r.interpolate(strings.TrimPrefix(command, "!")), r.stdin)
	}
	switch magic, rest, _ := strings.Cut(line[1:], " "); {
	case magic == "sx" || magic == "system":
		return r.escapedLine("!" + rest)
	case magic == "run":
		return r.escapedLine("!python " + rest)
	case magic == "cd":
		r.dir = r.resolve(r.interpolate(strings.TrimSpace(rest)))
	case among(magic, shellAliases):
		return r.escapedLine("!" + line[1:])
	}
	return unknown
}

// interpolate puts in the variables that a line names as {name} or $name.
func (r *reader) interpolate(line string) string {
	var out strings.Builder
	for {
		start := strings.IndexAny(line, "{$")
		if start < 0 {
			return out.String() + line
		}
		end := start + 1
		for end < len(line) && isNameByte(line[end]) {
			end++
		}
		v, bound := r.vars[line[start+1:end]]
		braced := line[start] == '{'
		if !bound || braced && !strings.HasPrefix(line[end:], "}") {
			out.WriteString(line[:end])
		} else if out.WriteString(line[:start] + r.use(v.text)); braced {
			end++
		}
		line = line[end:]
	}
}
