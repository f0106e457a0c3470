package precheck

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

// commandWork is about what it costs to look a command up.
const commandWork = 10

func argument(args []string, i int) string {
	if i < 0 || i >= len(args) {
		return unknown
	}
	return args[i]
}

// options is a command's arguments, sorted.
type options struct {
	// given holds each option under its spelling with dashes, and its value if it takes one.
	given    map[string]string
	operands []string
}

// parseOptions reads arguments as getopt does. valued lists the options that take a
// value. With inOrder, all from the first operand on are operands.
func parseOptions(args []string, valued string, inOrder bool) options {
	o := options{given: map[string]string{}}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			o.operands = append(o.operands, args[i+1:]...)
			return o
		case len(arg) < 2 || arg[0] != '-':
			if inOrder {
				o.operands = args[i:]
				return o
			}
			o.operands = append(o.operands, arg)
		case arg[1] == '-':
			name, value, joined := strings.Cut(arg, "=")
			if !joined && among(name, valued) {
				i++
				value = argument(args, i)
			}
			o.given[name] = value
		default:
			for j := 1; j < min(len(arg), 16); j++ {
				name := "-" + arg[j:j+1]
				if o.given[name] = ""; among(name, valued) {
					if o.given[name] = arg[j+1:]; j+1 == len(arg) {
						i++
						o.given[name] = argument(args, i)
					}
					break
				}
			}
		}
	}
	return o
}

func (o options) value(names ...string) (string, bool) {
	for _, name := range names {
		if value, given := o.given[name]; given {
			return value, true
		}
	}
	return "", false
}

func (o options) has(names ...string) bool {
	_, given := o.value(names...)
	return given
}

// command checks one command, and returns what is known of its output.
func (c *check) command(argv []string, stdin string) string {
	defer c.leave()
	if !c.enter() || len(argv) == 0 || !c.spend(commandWork+len(argv)) || c.runs(argv[0]) {
		return unknown
	}
	for _, arg := range argv {
		c.use(arg)
	}
	stdin = c.use(stdin)
	name, args := path.Base(argv[0]), argv[1:]
	if inner, wraps := unwrap(name, args); wraps {
		return c.command(inner, stdin)
	}
	if out, prints := c.print(name, args, stdin); prints {
		return out
	}
	c.mine(name, args)
	if language := interpreterOf(name); language != "" || among(name, "perl ruby php lua pwsh") {
		return c.interpreter(language, args, stdin)
	}
	if out, connects := c.connect(name, args, stdin); connects {
		return out
	}
	switch name {
	case "source", ".":
		if file := argument(args, 0); !isStdin(file) {
			return c.runFile(Shell, file, stdin, nil)
		}
		return c.follow(Shell, stdin, unknown)
	case "su", "runuser", "script":
		if code, given := parseOptions(args, "-c --command -s -u", false).value("-c", "--command"); given {
			return c.follow(Shell, code, stdin)
		}
		return c.interpreter(Shell, nil, stdin)
	case "cd", "pushd":
		c.dir = c.resolve(c.distinct(argument(append(parseOptions(args, "", true).operands, "~"), 0)))
		return ""
	case "popd":
		c.dir = c.another()
		return ""
	case "xargs":
		return c.xargs(args, stdin)
	case "sha256sum", "sha512sum", "shasum", "gpg", "gpgv", "cosign", "minisign":
		c.verified = c.verified || name == "gpgv" || slices.ContainsFunc(args, func(arg string) bool { return among(arg, "-c --check --verify verify-blob -V -Vm") })
		return unknown
	}
	c.changeFiles(name, args, stdin)
	c.destroy(name, args)
	if strings.Contains(argv[0], "/") || !isKnown(argv[0]) {
		c.runFile("", argv[0], stdin, args)
	} else if installed := "/usr/local/bin/" + name; c.files[installed] != "" {
		c.runFile("", installed, stdin, args)
	}
	return originOf(stdin)
}

// unwrap returns the command that a command such as sudo starts.
func unwrap(name string, args []string) ([]string, bool) {
	valued, skipped := "", 0
	switch name {
	case "sudo", "doas":
		valued = "-u -g -C -D -h -p -U --user --group"
	case "env":
		valued = "-u -C --unset --chdir"
	case "nice", "ionice", "exec", "stdbuf", "watch":
		valued = "-n -c -a -i -o -e"
	case "timeout", "flock", "taskset", "chroot":
		valued, skipped = "-s -k -w --signal --kill-after", 1
	case "npx", "bunx":
		valued = "-p --package"
	case "uv", "poetry", "pipenv":
		if argument(args, 0) != "run" {
			return nil, false
		}
		args, valued = args[1:], "--with --python -p --project --directory"
	case "nohup", "setsid", "time", "command", "builtin", "busybox":
	default:
		return nil, false
	}
	o := parseOptions(args, valued, true)
	inner := o.operands[min(skipped, len(o.operands)):]
	for len(inner) > 0 && (strings.Contains(inner[0], "=") || inner[0] == "-") {
		inner = inner[1:]
	}
	switch {
	case name == "command" && o.has("-v", "-V"):
		return nil, true
	case name == "sudo" && len(inner) == 0 && o.has("-s", "-i"):
		return []string{"sh"}, true
	case name == "uv" && strings.HasSuffix(argument(inner, 0), ".py"):
		return append([]string{"python"}, inner...), true
	}
	return inner, true
}

// print returns the output of a command that only prints what it is given.
func (c *check) print(name string, args []string, stdin string) (string, bool) {
	switch name {
	case "echo":
		escapes := false
		for len(args) > 0 && among(args[0], "-n -e -ne -en -E") {
			escapes, args = escapes || strings.Contains(args[0], "e"), args[1:]
		}
		if escapes {
			return unescape(strings.Join(args, " ")) + "\n", true
		}
		return strings.Join(args, " ") + "\n", true
	case "printf":
		return c.format(unescape(argument(args, 0)), args[min(1, len(args)):]), true
	case "cat":
		return c.inputOf(parseOptions(args, "", false).operands, stdin), true
	case "base64", "xxd", "gunzip", "zcat", "gzip", "xz", "bzip2", "zstd", "rev":
		o := parseOptions(args, "-w -c", false)
		switch input := c.inputOf(o.operands, stdin); {
		case name == "base64" && o.has("-d", "-D", "--decode"):
			return decodeBase64(input), true
		case name == "xxd" && o.has("-r"):
			return decodeHex(input), true
		case among(name, "gunzip zcat rev") || slices.ContainsFunc(args, func(arg string) bool { return among(arg, "-d -dc -cd --decompress") }):
			return unpack(input), true
		default:
			return originOf(input), true
		}
	case "grep", "egrep", "rg", "head", "tail", "cut", "tr", "sort", "jq", "ls", "test", "[", "which", "pgrep", "pkill":
		return originOf(stdin), true
	case "true", "false", ":", "sleep", "mkdir":
		return "", true
	}
	return "", false
}

func (c *check) inputOf(files []string, stdin string) string {
	if len(files) == 0 {
		return stdin
	}
	var out strings.Builder
	for _, file := range files {
		if isStdin(file) {
			out.WriteString(c.use(stdin))
		} else {
			out.WriteString(c.content(file))
		}
	}
	return out.String()
}

// format fills in the %s and the like of printf, and of Python's % operator.
func (c *check) format(format string, args []string) string {
	var out strings.Builder
	for i := 0; ; {
		before, after, found := strings.Cut(format, "%")
		out.WriteString(before)
		end := strings.IndexAny(after[:min(len(after), 8)], "%sdrbqfxi")
		switch {
		case !found || end < 0:
			return c.use(out.String() + after)
		case after[end] == '%':
			out.WriteByte('%')
		default:
			out.WriteString(c.use(argument(args, i)))
			i++
		}
		format = after[end+1:]
	}
}

func (c *check) xargs(args []string, stdin string) string {
	o := parseOptions(args, "-I -n -P -d -L -a -s", true)
	argv := slices.Clone(o.operands)
	mark, replaces := o.value("-I")
	if !replaces {
		return c.command(append(argv, strings.Fields(stdin)...), unknown)
	}
	line, _, _ := strings.Cut(stdin, "\n")
	for i, arg := range argv {
		argv[i] = c.replace(arg, mark, line)
	}
	return c.command(argv, unknown)
}

func (c *check) replace(text, old, with string) string {
	if !c.spend(strings.Count(text, old) * (1 + len(with)/bytesPerUnit)) {
		return unknown
	}
	return strings.ReplaceAll(text, old, with)
}

func isStdin(name string) bool { return name == "-" || name == "/dev/stdin" || name == "/dev/fd/0" }

func interpreterOf(program string) Language {
	switch strings.TrimRight(program, "0123456789.") {
	case "sh", "bash", "dash", "zsh", "ksh", "ash", "mksh":
		return Shell
	case "python", "ipython", "pypy":
		return Python
	case "node", "nodejs", "deno", "bun", "tsx", "ts-node":
		return JavaScript
	}
	return ""
}

// interpreter checks the code that an interpreter is given: in an argument, in a file or on its input.
func (c *check) interpreter(language Language, args []string, stdin string) string {
	inline, valued := []string{"-e", "-E", "-r", "-c"}, "-I -M"
	switch language {
	case Shell:
		inline, valued = nil, "-o -O --rcfile --init-file"
	case Python:
		inline, valued = []string{"-c"}, "-m -W -X"
	case JavaScript:
		inline, valued = []string{"-e", "-p", "--eval", "--print"}, "-r --require --import --loader"
		if first := argument(args, 0); first == "run" {
			args = args[1:]
		} else if first == "eval" || first == "-pe" {
			args = append([]string{"-e"}, args[1:]...)
		}
	}
	o := parseOptions(args, valued+" "+strings.Join(inline, " "), true)
	file := argument(o.operands, 0)
	if code, given := o.value(inline...); given {
		return c.follow(language, code, stdin)
	}
	switch {
	case language == Shell && o.has("-n"), o.has("-m", "--version", "--help", "--check"):
		return unknown
	case language == Shell && o.has("-c"):
		return c.follow(Shell, file, stdin, o.operands[min(1, len(o.operands)):]...)
	case len(o.operands) == 0 || isStdin(file) || language == Shell && o.has("-s"):
		if out := c.follow(language, stdin, unknown); language != Shell || isKnown(stdin) {
			return out
		}
		return shellOutput
	case hasAnyPrefix(file, "http://", "https://"):
		c.runs(downloaded)
		return unknown
	}
	return c.runFile(cmp.Or(language, "other"), file, stdin, o.operands[1:])
}

func (c *check) mine(name string, args []string) {
	if isMiner(name) {
		c.report(Miner, finding.High, "starts the cryptocurrency miner %s", shown(name))
		return
	}
	fetches := among(name, "curl wget git docker podman apt apt-get apk dnf yum brew pip pip3 npm") &&
		!slices.ContainsFunc(args, func(arg string) bool { return among(arg, "remove purge uninstall rm kill stop grep commit") })
	for _, arg := range args {
		if fetches && isMiner(path.Base(arg)) {
			c.report(Miner, finding.Medium, "fetches the cryptocurrency miner %s", shown(path.Base(arg)))
		}
		if _, value, _ := strings.Cut(arg, "="); isPool(arg) || isPool(value) || strings.HasPrefix(arg, "--donate-level") {
			c.report(Miner, finding.High, "starts %s with the options of a cryptocurrency miner", shown(name))
		}
	}
}

func isPool(address string) bool {
	return hasAnyPrefix(address, "stratum+tcp://", "stratum+ssl://", "stratum+tls://", "stratum2+tcp://", "stratum://")
}

func isMiner(name string) bool {
	name = strings.ToLower(name[:min(len(name), 32)])
	if end := strings.IndexAny(name, "-_.:@"); end > 0 && !hasAnyPrefix(name, "xmr-stak", "t-rex", "coin-hive") {
		name = name[:end]
	}
	return strings.HasPrefix(name, "xmr-stak") || among(name, "xmrig minerd cpuminer cgminer bfgminer ethminer ccminer nbminer lolminer phoenixminer "+
		"t-rex gminer nanominer srbminer teamredminer bzminer nheqminer coinhive coin-hive")
}
