// Package launch turns a server's entry, which was written to run on the
// host, into a plan for running it in a sandbox: what to install, which files
// to copy in, and the command. It reads the host's files, and runs nothing.
package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// Prefix is where a sandbox has the server's packages.
const Prefix = "/home/user/.mcp"

// Plan is how to reach one server. It has an Argv or a URL, unless it has an Error.
type Plan struct {
	Name   string          `json:"name"`
	Config lockfile.Config `json:"config"`
	Error  string          `json:"error,omitempty"`

	Argv []string          `json:"argv,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	Dir  string            `json:"dir,omitempty"`
	// Ecosystem is where Packages come from. With FromPackage, Argv[0] names a program of
	// theirs, or is empty for the first one's own.
	Ecosystem   string   `json:"ecosystem,omitempty"`
	Packages    []string `json:"packages,omitempty"`
	FromPackage bool     `json:"fromPackage,omitempty"`

	// Files is a tar archive of Size bytes, whose names are the host's paths.
	Files *os.File `json:"-"`
	Size  int64    `json:"size,omitempty"`
	// Release, if set, is called when the archive is freed.
	Release func() `json:"-"`
	// Program is the digest of the code among them, and Copies lists the files and folders that are not code.
	Program string   `json:"program,omitempty"`
	Copies  []string `json:"copies,omitempty"`
	// HostPaths are those that stand in Argv, Env and Dir.
	HostPaths []string `json:"hostPaths,omitempty"`

	URL     string            `json:"url,omitempty"`
	SSE     bool              `json:"sse,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`

	Credentials []string `json:"credentials,omitempty"`
	// Notices are for the person who wrote the entry.
	Notices []string `json:"notices,omitempty"`
}

// Options are the host's.
type Options struct {
	// Spool is a folder for the archives, which have no name there.
	Spool string
	// Withheld are files and folders that are never copied.
	Withheld []string
}

type planner struct {
	*Plan
	base  string
	files *collection
	// required has what require has put in Packages.
	required map[string]bool
}

// All plans each server. Call Close on the result.
func All(servers []config.Server, options Options) Plans {
	plans := make(Plans, len(servers))
	for i, server := range servers {
		plans[i] = Plan{Name: server.Name, Config: server.Written}
		if err := cmp.Or(server.Err, plans[i].fill(server, options)); err != nil {
			plans[i] = Plan{Name: server.Name, Config: server.Written, Error: err.Error()}
		}
	}
	return plans
}

// Plans are those of one file.
type Plans []Plan

// Close frees their archives.
func (all Plans) Close() {
	for _, plan := range all {
		if plan.Files != nil {
			plan.Files.Close()
		}
		if plan.Release != nil {
			plan.Release()
		}
	}
}

// Archive returns a reader of the plan's files.
func (p *Plan) Archive() io.Reader { return io.NewSectionReader(p.Files, 0, p.Size) }

// NewSpoolFile returns a file without a name.
func NewSpoolFile(folder string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "spool-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	return file, err
}

func (p *Plan) fill(server config.Server, options Options) error {
	p.Credentials = server.Credentials
	if p.URL, p.SSE, p.Headers = server.URL, server.SSE, server.Headers; server.URL != "" || server.Err != nil {
		return nil
	}
	if p.Env = maps.Clone(server.Env); p.Env == nil {
		p.Env = map[string]string{}
	}
	// These describe the host.
	for _, name := range []string{"PATH", "HOME", "TMPDIR", "VIRTUAL_ENV", "NVM_DIR", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"} {
		delete(p.Env, name)
	}
	pl := &planner{Plan: p, base: server.Base, files: newCollection(options.Withheld), required: map[string]bool{}}
	if server.Dir != "" {
		pl.workIn(server.Dir)
	}
	if err := pl.command(server.Command, slices.Clone(server.Args)); err != nil {
		return err
	}
	for _, spec := range p.Packages {
		if spec == "" || strings.ContainsAny(spec[:1], "-./~") || strings.HasPrefix(spec, "file:") || strings.ContainsAny(spec, "\n\x00") {
			return fmt.Errorf("%.100q is no package of a registry: run a local server with node, python or uv run", spec)
		}
	}
	p.Notices = append(p.Notices, pl.files.notices()...)
	return pl.files.pack(p, options.Spool)
}

var pythonName = regexp.MustCompile(`^(python[0-9.]*|py)$`)

func (pl *planner) command(program string, args []string) error {
	name := strings.ToLower(program[strings.LastIndexAny(program, `/\`)+1:])
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd")
	first := ""
	if len(args) > 0 {
		first = args[0]
	}
	switch both := name + " " + first; {
	case strings.EqualFold(both, "cmd /c") && len(args) > 1:
		return pl.command(args[1], args[2:])
	case name == "env" && len(args) > 1 && !strings.HasPrefix(first, "-"):
		if variable, value, sets := strings.Cut(first, "="); sets {
			pl.Env[variable] = value
			return pl.command("env", args[1:])
		}
		return pl.command(first, args[1:])
	case name == "env" && len(args) == 1:
		return pl.command(first, nil)
	case slices.Contains([]string{"docker", "podman", "nerdctl", "docker-compose"}, name):
		return fmt.Errorf(`a sandbox cannot run %s: write the command that the image runs as "command" and "args", `+
			"and name the image in mcp.servers.%s.template of the policy", name, pl.Name)
	case name == "caisson":
		return errors.New("it is Caisson itself, which does not run in a sandbox: give the gateway a file of its own")
	case name == "npx" || name == "bunx" || name == "pnpx":
		return pl.npx(args)
	case slices.Contains([]string{"npm exec", "npm x", "pnpm dlx", "yarn dlx", "bun x"}, both):
		return pl.npx(args[1:])
	case name == "uvx":
		return pl.uvx(args)
	case both == "pipx run":
		return pl.uvx(args[1:])
	case name == "uv":
		return pl.uv(args)
	case pythonName.MatchString(name):
		return pl.python(pl.venvOf(program), args)
	case name == "node" || name == "nodejs":
		return pl.run("node", args)
	case name == "bash" || name == "sh":
		return pl.run(name, args)
	}
	return pl.hostProgram(program, args)
}

// hostProgram copies one in, as its first line says that it is run.
func (pl *planner) hostProgram(program string, args []string) error {
	path := pl.absolute(program)
	if !strings.Contains(program, "/") {
		path, _ = exec.LookPath(program)
	}
	real, err := filepath.EvalSymlinks(path)
	if path == "" || err != nil {
		return pl.run(program, args) // its template may have it
	}
	line, _, _ := strings.Cut(string(readStart(real, 256)), "\n")
	words := strings.Fields(strings.TrimPrefix(line, "#!"))
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = slices.DeleteFunc(words[1:], func(word string) bool { return word == "-S" })
	}
	switch isScript := strings.HasPrefix(line, "#!") && len(words) > 0; {
	case isScript && filepath.Base(words[0]) == "node":
		pl.files.addNodeProgram(real)
		return pl.run("node", append([]string{real}, args...))
	case isScript && pythonName.MatchString(filepath.Base(words[0])):
		return pl.python(pl.venvOf(words[0]), append([]string{real}, args...))
	case isScript && filepath.Base(words[0]) == "uv":
		return pl.python("", append([]string{real}, args...))
	case strings.HasPrefix(real, "/usr/bin/"):
		return pl.run(filepath.Base(program), args) // the host's would need the host's libraries
	}
	pl.files.add(real, real, code)
	return pl.run(pl.hostPath(real), args)
}

// run sets the command, and copies in what its arguments name.
func (pl *planner) run(program string, args []string) error {
	for i, arg := range args {
		flag, value := "", arg
		if name, rest, paired := strings.Cut(arg, "="); paired && strings.HasPrefix(arg, "-") {
			flag, value = name+"=", rest
		}
		path := pl.absolute(value)
		info, err := os.Stat(path)
		looksLikePath := strings.HasPrefix(value, ".") || strings.Contains(value, "/") || codeExtensions[filepath.Ext(value)]
		switch {
		case slices.Contains(pl.HostPaths, value) || value == "" || strings.HasPrefix(path, "/dev/"):
		case err != nil && i == 0 && program == "node" && !strings.HasPrefix(arg, "-"):
			return fmt.Errorf("its script cannot be read: %w", err)
		case err != nil || !looksLikePath && (!info.Mode().IsRegular() || filepath.Ext(value) == ""):
		case nodeExtensions[filepath.Ext(path)] && !info.IsDir() || i == 0 && program == "node":
			path, _ = filepath.EvalSymlinks(path) // Node looks for packages from there
			pl.files.addNodeProgram(path)
			args[i] = flag + pl.hostPath(path)
		case codeExtensions[filepath.Ext(path)] && !info.IsDir():
			pl.files.add(path, path, code)
			args[i] = flag + pl.hostPath(path)
		default:
			pl.files.add(path, path, data)
			args[i], pl.Copies = flag+pl.hostPath(path), append(pl.Copies, path)
		}
	}
	pl.Argv = append([]string{program}, args...)
	return pl.files.err
}

func (pl *planner) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(pl.base, path)
}

func (pl *planner) hostPath(path string) string {
	pl.HostPaths = append(pl.HostPaths, path)
	return path
}

func (pl *planner) workIn(folder string) {
	pl.base, pl.Dir = folder, pl.hostPath(folder)
	pl.files.addEmptyFolder(folder)
}

// Below returns a plan's command for a sandbox that has the host's files below a folder, and not at their own paths.
func (p *Plan) Below(root string) (argv []string, env map[string]string, dir string) {
	move := func(text string) string {
		parts := strings.Split(text, ":")
		if slices.Contains(p.HostPaths, text) {
			parts = []string{text}
		}
		for i, part := range parts {
			if flag, value, _ := strings.Cut(part, "="); slices.Contains(p.HostPaths, part) {
				parts[i] = filepath.Join(root, part)
			} else if slices.Contains(p.HostPaths, value) {
				parts[i] = flag + "=" + filepath.Join(root, value)
			}
		}
		return strings.Join(parts, ":")
	}
	for _, arg := range p.Argv {
		argv = append(argv, move(arg))
	}
	env = map[string]string{}
	for name, value := range p.Env {
		env[name] = move(value)
	}
	return argv, env, move(p.Dir)
}
