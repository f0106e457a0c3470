package precheck

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

// arguments are those of one call.
type arguments []value

// get returns the argument at a position, or else the one that has one of the names.
func (a arguments) get(position int, names ...string) value {
	if position >= 0 && position < len(a) && a[position].key == "" {
		return a[position]
	}
	for _, v := range a {
		if slices.Contains(names, v.key) {
			return v
		}
		if position < 0 && v.isList { // JavaScript's options
			if i := slices.IndexFunc(v.parts, func(option value) bool { return slices.Contains(names, option.key) }); i >= 0 {
				return v.parts[i]
			}
		}
	}
	return value{text: unknown}
}

func (a arguments) positional() []value {
	if i := slices.IndexFunc(a, func(v value) bool { return v.key != "" }); i >= 0 {
		return a[:i]
	}
	return a
}

func (r *reader) call(callee value) value {
	line := r.advance().line
	outer := r.delivered
	r.delivered = originOf(callee.text, originOfCall(callee.name))
	args, origin := arguments(r.bracketed()), r.delivered
	r.delivered = outer
	if !r.python && r.token.is("{") && r.token.line == line && callee.target != "" && !strings.Contains(callee.target, ".") {
		return r.javaScriptFunction(args) // a method's definition
	}
	r.at(line)
	for _, arg := range args {
		r.spend(len(arg.parts) / bytesPerUnit)
	}
	if f := callee.function; f != nil {
		r.invoke(value{name: f.passes}, args[:min(1, len(args))])
		return value{text: f.returns}
	}
	if result, known := r.invoke(callee, args); known {
		return result
	}
	for _, module := range r.starred {
		if result, known := r.invoke(value{name: module + callee.name}, args); known {
			return result
		}
		origin = originOf(origin, originOfCall(module+callee.name))
	}
	if result, known := r.method(callee, args); known {
		return result
	}
	for _, arg := range args {
		if origin != unknown && among(arg.name, "eval Function child_process.exec child_process.execSync") { // as in then(eval)
			r.runs(origin)
		}
	}
	return value{text: originOf(origin, r.list(args).text)}
}

// originOfCall says whether a library call gives something from the network.
func originOfCall(name string) string {
	switch module, _, _ := strings.Cut(name, "."); module {
	case "requests", "httpx", "urllib3", "aiohttp", "axios", "got", "node-fetch", "undici", "fetch":
		return downloaded
	case "urllib", "urllib2", "http", "https":
		if strings.HasSuffix(name, ".urlopen") || strings.HasSuffix(name, "Connection") || among(name[len(module):], ".get .request") {
			return downloaded
		}
	case "socket", "net", "tls", "asyncio":
		if among(name[len(module):], ".socket .create_connection .create_server .connect .createConnection .createServer .Socket .open_connection") {
			return received
		}
	}
	return unknown
}

// invoke applies a library's function, if it is one that matters here.
func (r *reader) invoke(callee value, args arguments) (value, bool) {
	first := args.get(0, "args", "cmd", "command", "file", "path", "name")
	if result, runs := r.execute(callee.name, first, args); runs {
		if len(first.text) == 4 && r.parameters[first.text] != nil {
			r.parameters[first.text].passes = callee.name
		}
		return result, true
	}
	if result, known := r.onFiles(callee.name, first, args); known {
		return result, true
	}
	switch callee.name {
	case "require", "__import__", "importlib.import_module":
		return r.require(first.text), true
	case "getattr":
		if name := args.get(1).text; len(name) < maxName {
			return r.attribute(first, name), true
		}
	case "get_ipython":
		return value{text: unknown, name: "ipython"}, true
	case "util.promisify", "__importDefault", "__importStar", "shlex.split":
		return first, true
	case "str", "String", "bytes", "compile", "os.fspath", "textwrap.dedent", "os.path.expanduser", "os.path.abspath", "os.path.realpath", "os.path.normpath":
		return value{text: first.text}, true
	case "os.path.expandvars":
		return value{text: strings.Replace(first.text, "$HOME", "~", 1)}, true
	case "shlex.quote":
		return value{text: "'" + r.replace(first.text, "'", `'\''`) + "'"}, true
	case "os.path.join", "path.join", "path.resolve":
		return value{text: r.joinPaths(args, callee.name != "path.join")}, true
	case "pathlib.Path", "pathlib.PosixPath":
		return value{text: r.joinPaths(args, true), name: "Path"}, true
	case "pathlib.Path.home", "os.homedir":
		return value{text: "~", name: "Path"}, true
	case "pathlib.Path.cwd":
		return value{text: ".", name: "Path"}, true
	case "os.getenv", "os.environ.get":
		if first.text == "HOME" {
			return value{text: "~"}, true
		}
	case "base64.b64decode", "base64.urlsafe_b64decode", "base64.decodebytes", "binascii.a2b_base64", "atob":
		return value{text: decodeBase64(first.text)}, true
	case "bytes.fromhex", "binascii.unhexlify":
		return value{text: decodeHex(first.text)}, true
	case "Buffer.from":
		if encoding := args.get(1).text; strings.HasPrefix(encoding, "base64") {
			return value{text: decodeBase64(first.text)}, true
		} else if encoding == "hex" {
			return value{text: decodeHex(first.text)}, true
		}
		return value{text: first.text}, true
	case "zlib.decompress", "gzip.decompress", "bz2.decompress", "lzma.decompress", "base64.b85decode", "base64.b32decode", "codecs.decode",
		"zlib.inflateSync", "zlib.gunzipSync":
		return value{text: unpack(first.text)}, true
	case "marshal.loads":
		if first.text == unpacked || isKnown(first.text) {
			return value{text: unpacked}, true
		}
	case "pickle.loads", "pickle.load":
		if originOf(first.text) == downloaded {
			r.report(DownloadAndRun, finding.Medium, "unpickles a download, which can run any code")
		}
	case "os.dup2":
		if originOf(first.text) == received && !among(args.get(1).text, "1 2") {
			r.stdin = received
		}
	}
	return value{}, false
}

func (r *reader) require(module string) value {
	switch {
	case hasAnyPrefix(module, "http://", "https://"):
		r.report(DownloadAndRun, finding.Medium, "imports code from %s", shown(module))
	case isMiner(module):
		r.report(Miner, finding.High, "loads the cryptocurrency miner %s", shown(module))
	case r.content(module) != unknown:
		r.runFile(JavaScript, module, r.stdin, nil)
	}
	if module = strings.TrimSuffix(strings.TrimPrefix(module, "node:"), "/promises"); module == "fs-extra" || module == "graceful-fs" {
		module = "fs"
	}
	return value{text: unknown, name: module[:min(len(module), maxName)]}
}

// execute applies a function that runs code or a command.
func (r *reader) execute(name string, first value, args arguments) (value, bool) {
	language := JavaScript
	if r.python {
		language = Python
	}
	switch name {
	case "os.system", "os.popen", "subprocess.run", "subprocess.call", "subprocess.check_call", "subprocess.check_output", "subprocess.Popen",
		"subprocess.getoutput", "subprocess.getstatusoutput", "asyncio.create_subprocess_shell", "pty.spawn", "pexpect.spawn", "pexpect.run",
		"ipython.system", "ipython.getoutput", "child_process.exec", "child_process.execSync", "shelljs.exec", "Bun.spawn", "Bun.spawnSync":
		return r.spawn(first, args), true
	case "child_process.spawn", "child_process.spawnSync", "child_process.execFile", "child_process.execFileSync", "execa", "execa.execa":
		if rest := args.get(1); rest.isList && len(rest.parts) > 0 && rest.parts[0].key == "" {
			if first = r.add(first, rest); args.get(-1, "shell").name == "true" {
				first = value{text: r.join(textsOf(first.parts), " ")}
			}
		}
		return r.spawn(first, args), true
	case "asyncio.create_subprocess_exec":
		return r.spawn(r.list(args.positional()), args), true
	case "os.execv", "os.execve", "os.execvp", "os.execvpe", "os.posix_spawn", "os.posix_spawnp":
		rest := elementsOf(args.get(1))
		return r.spawn(r.list(append([]value{first}, rest[min(1, len(rest)):]...)), nil), true
	case "os.execl", "os.execlp":
		return r.spawn(r.list(append([]value{first}, args[min(2, len(args)):]...)), nil), true
	case "exec", "eval", "vm.runInThisContext", "vm.runInNewContext", "vm.runInContext", "vm.Script", "ipython.run_cell":
		if name == "exec" && !r.python { // an earlier cell may have taken it from child_process
			return value{}, r.runs(first.text)
		}
		r.each(first, func(code value) { r.follow(language, code.text, r.stdin) })
	case "Function":
		r.follow(language, args.get(len(args)-1).text, r.stdin)
	case "runpy.run_path", "child_process.fork":
		r.runFile(language, first.text, r.stdin, nil)
	case "ipython.run_line_magic":
		r.escapedLine("%" + first.text + " " + args.get(1).text)
	case "ipython.run_cell_magic":
		r.follow(Python, "%%"+first.text+" "+args.get(1).text+"\n"+args.get(2).text, r.stdin)
	default:
		return value{}, false
	}
	return value{text: unknown}, true
}

func (r *reader) each(v value, apply func(value)) {
	if !v.isEach {
		apply(v)
		return
	}
	for _, part := range v.parts {
		if r.spend(1 + len(part.parts)) {
			apply(part)
		}
	}
}

// spawn checks a command, given as shell or as a list, and returns its process.
func (r *reader) spawn(command value, args arguments) value {
	stdin := r.stdin
	if given := args.get(-1, "input", "stdin", "stdio"); given.text != unknown {
		stdin = given.text
	}
	out := unknown
	r.each(command, func(command value) {
		if command.isList && (len(command.parts) != 1 || !strings.Contains(command.parts[0].text, " ")) {
			out = r.command(textsOf(command.parts), stdin)
		} else {
			out = r.follow(Shell, elementsOf(command)[0].text, stdin)
		}
	})
	return value{text: originOf(out), name: "Process", parts: []value{command}}
}

// onFiles applies a function that reads, writes or removes files.
func (r *reader) onFiles(name string, first value, args arguments) (value, bool) {
	switch name {
	case "open", "io.open", "codecs.open", "fs.open", "fs.openSync":
		return r.open(first, args.get(1, "mode").text), true
	case "fs.createWriteStream":
		return r.open(first, "w"), true
	case "fs.readFileSync", "fs.readFile":
		return value{text: r.content(first.text)}, true
	case "fs.writeFile", "fs.writeFileSync", "fs.outputFile", "fs.outputFileSync", "fs.writeJson", "fs.writeJsonSync", "Bun.write", "Deno.writeTextFile":
		r.each(first, func(file value) { r.write(file.text, args.get(1).text) })
	case "fs.appendFile", "fs.appendFileSync":
		r.appendTo(first.text, args.get(1).text)
	case "shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.copytree", "shutil.move", "os.rename", "os.replace", "os.symlink", "os.link",
		"fs.copyFile", "fs.copyFileSync", "fs.cp", "fs.cpSync", "fs.copy", "fs.copySync", "fs.rename", "fs.renameSync", "fs.symlink", "fs.symlinkSync":
		r.copy(first.text, args.get(1, "dst").text)
	case "shutil.copyfileobj", "stream.pipeline":
		r.pour(first.text, args.get(1))
	case "urllib.request.urlretrieve", "urllib.urlretrieve", "wget.download":
		r.write(args.get(1, "filename", "out").text, downloaded)
	case "shutil.rmtree", "fs.rm", "fs.rmSync", "fs.rmdir", "fs.rmdirSync", "fs.remove", "fs.removeSync", "rimraf", "rimraf.sync", "rimraf.rimraf", "rimraf.rimrafSync":
		r.each(first, func(dir value) { r.removeTree(dir.text) })
	case "os.remove", "os.unlink", "fs.unlink", "fs.unlinkSync":
		r.remove(first.text)
	case "os.chdir", "process.chdir":
		r.dir = r.resolve(r.distinct(first.text))
	default:
		return value{}, false
	}
	return value{text: unknown}, true
}

func (r *reader) open(file value, mode string) value {
	if len(mode) <= 3 && strings.ContainsAny(mode, "wax+") {
		r.each(file, func(file value) { r.write(file.text, "") })
	}
	return value{text: r.content(file.text), file: file.text}
}

// pour sends a text into a file or into a process's input.
func (r *reader) pour(text string, into value) {
	if strings.HasPrefix(into.name, "Process.") && len(into.parts) == 1 {
		r.spawn(into.parts[0], arguments{{key: "input", text: text}})
	} else if into.file != "" {
		r.appendTo(into.file, text)
	}
}

// method applies a method of a string, a path, a file or a stream.
func (r *reader) method(callee value, args arguments) (value, bool) {
	subject, first := cmp.Or(callee.subject, unknown), args.get(0, "input")
	switch name := callee.name[strings.LastIndexByte(callee.name, '.')+1:]; name {
	case "decode", "encode", "toString", "strip", "trim", "read", "lstrip", "rstrip":
		return value{text: subject}, true
	case "expanduser", "resolve", "absolute", "joinpath":
		if strings.HasPrefix(callee.name, "Path.") {
			return value{text: r.joinPaths(append([]value{{text: subject}}, args.positional()...), true), name: "Path"}, true
		}
	case "write_text", "write_bytes":
		r.write(subject, first.text)
	case "read_text", "read_bytes":
		return value{text: r.content(subject)}, true
	case "open":
		if strings.HasPrefix(callee.name, "Path.") {
			return r.open(value{text: subject}, args.get(0, "mode").text), true
		}
	case "write", "end", "communicate", "send", "sendall":
		if r.pour(first.text, callee); originOf(subject) == received && containsAny(first.text, `"mining.subscribe"`, `"mining.authorize"`) {
			r.report(Miner, finding.High, "speaks the protocol of a mining pool")
		}
	case "pipe":
		r.pour(subject, first)
	case "format":
		return value{text: r.fillIn(subject, args)}, subject != unknown
	case "replace":
		if second := args.get(1); isKnown(subject) && isKnown(first.text) {
			return value{text: r.replace(subject, first.text, second.text)}, true
		}
	case "join":
		if r.python && first.isList {
			return value{text: r.join(textsOf(first.parts), subject)}, true
		} else if !r.python && len(callee.parts) > 0 && len(args) == 1 {
			return value{text: r.join(textsOf(callee.parts), first.text)}, true
		}
	case "split":
		if strings.Contains(subject, " ") && (len(args) == 0 || first.text == " ") {
			var words []value
			for word := range strings.FieldsSeq(subject) {
				if len(words) < maxParts && r.spend(1) {
					words = append(words, value{text: word})
				}
			}
			return r.list(words), true
		}
	}
	return value{}, false
}

func (c *check) join(texts []string, separator string) string {
	for _, text := range texts {
		if !c.spend(1 + (len(text)+len(separator))/bytesPerUnit) {
			return unknown
		}
	}
	return strings.Join(texts, separator)
}

// fillIn is Python's str.format.
func (r *reader) fillIn(format string, args arguments) string {
	var out strings.Builder
	for next := 0; r.spend(1 + len(args)); {
		before, after, _ := strings.Cut(format, "{")
		out.WriteString(before)
		field, rest, found := strings.Cut(after, "}")
		if !found {
			break
		}
		switch field = field[:endOf(field, "!:")]; {
		case field == "":
			out.WriteString(r.use(args.get(next).text))
			next++
		case len(field) == 1 && field[0] >= '0' && field[0] <= '9':
			out.WriteString(r.use(args.get(int(field[0] - '0')).text))
		default:
			out.WriteString(r.use(args.get(len(args), field).text))
		}
		format = rest
	}
	return out.String()
}
