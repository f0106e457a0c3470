package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

var (
	pythonImport = regexp.MustCompile(`(?m)^[ \t]*(?:from[ \t]+([A-Za-z_][\w.]*)[ \t]+import|import[ \t]+([A-Za-z_][\w., \t]*))`)
	// inlineMetadata is that of PEP 723.
	inlineMetadata = regexp.MustCompile(`(?m)^# /// script\r?\n((?:#.*\n)+?)# ///\r?$`)
	dottedName     = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
)

type project struct {
	folder       string
	Name         string
	Dependencies []string
	Scripts      map[string]string
}

// findProject returns the one that a folder belongs to, or nil.
func (c *collection) findProject(folder string) *project {
	for up := 0; up < 4 && !c.isTooWide(folder); up, folder = up+1, filepath.Dir(folder) {
		var file struct{ Project project }
		if toml.Unmarshal(readStart(filepath.Join(folder, "pyproject.toml"), maxSource), &file) == nil && file.Project.Name != "" {
			if file.Project.folder = folder; file.Project.Dependencies == nil {
				file.Project.Dependencies = readRequirements(filepath.Join(folder, "requirements.txt"))
			}
			return &file.Project
		}
		if listed := readRequirements(filepath.Join(folder, "requirements.txt")); listed != nil && up == 0 {
			return &project{folder: folder, Dependencies: listed}
		}
	}
	return nil
}

func readRequirements(path string) (specs []string) {
	for line := range strings.Lines(strings.TrimPrefix(string(readStart(path, maxSource)), "\ufeff")) {
		line, _, _ = strings.Cut(" "+line, " #")
		line, _, _ = strings.Cut(line, " --hash")
		if line = strings.Trim(line, " \t\r\n\\"); line != "" && line != "." && !strings.HasPrefix(line, "-") {
			specs = append(specs, line)
		}
	}
	return specs
}

// venvOf returns the virtual environment that an interpreter is that of, or "".
func (pl *planner) venvOf(interpreter string) string {
	venv := filepath.Dir(filepath.Dir(pl.absolute(interpreter)))
	if _, err := os.Stat(filepath.Join(venv, "pyvenv.cfg")); err != nil || !strings.Contains(interpreter, "/") {
		return ""
	}
	return venv
}

func (pl *planner) python(venv string, args []string) error {
	at := 0
	for at < len(args) && strings.HasPrefix(args[at], "-") && args[at] != "-m" && args[at] != "-c" {
		if args[at] == "-X" || args[at] == "-W" {
			at++
		}
		at++
	}
	var imported []string
	declared := len(pl.Packages) > 0
	switch {
	case at >= len(args) || at == len(args)-1 && strings.HasPrefix(args[at], "-"):
		return errors.New("python needs a script, or -m and a module")
	case args[at] == "-c":
		imported = importsOf(args[at+1])
	case args[at] == "-m":
		var err error
		if imported, err = pl.module(venv, args[at+1]); err != nil {
			return err
		}
	default:
		script := pl.absolute(args[at])
		if _, err := os.Stat(script); err != nil {
			return fmt.Errorf("its script cannot be read: %w", err)
		}
		args[at], imported = pl.hostPath(script), pl.script(script)
	}
	if declared || len(pl.Packages) == 0 {
		pl.requireImported(venv, imported)
	}
	interpreter := "python3"
	if pl.FromPackage = len(pl.Packages) > 0; pl.FromPackage {
		interpreter = "python"
	}
	return pl.run(interpreter, args)
}

// script copies one in with its project, or else with the modules beside it, and returns what else it imports.
func (pl *planner) script(path string) (imported []string) {
	if found := inlineMetadata.FindSubmatch(readStart(path, maxSource)); found != nil {
		var inline project
		_ = toml.Unmarshal([]byte(strings.ReplaceAll("\n"+string(found[1]), "\n#", "\n")), &inline) // Python then names what is missing
		pl.require(inline.Dependencies...)
	} else if found := pl.files.findProject(filepath.Dir(path)); found != nil {
		pl.useProject(found)
	}
	pl.files.add(path, path, code)
	return pl.files.addPythonImports(filepath.Dir(path), path)
}

func (pl *planner) useProject(found *project) {
	pl.files.add(found.folder, found.folder, source)
	pl.require(found.Dependencies...)
	pl.searchIn(found.folder)
	pl.searchIn(filepath.Join(found.folder, "src"))
}

func (pl *planner) searchIn(folder string) {
	if !slices.Contains(strings.Split(pl.Env["PYTHONPATH"], ":"), pl.hostPath(folder)) {
		pl.Env["PYTHONPATH"] = strings.TrimPrefix(pl.Env["PYTHONPATH"]+":"+folder, ":")
	}
}

func (pl *planner) module(venv, name string) (imported []string, _ error) {
	top, _, _ := strings.Cut(name, ".")
	if !dottedName.MatchString(name) {
		return nil, fmt.Errorf("%.100q is not a module's name", name)
	}
	for _, folder := range append(filepath.SplitList(pl.Env["PYTHONPATH"]), pl.base, filepath.Join(pl.base, "src")) {
		folder = pl.absolute(folder)
		if entry := findModule(folder, top); entry != "" {
			if found := pl.files.findProject(folder); found != nil {
				pl.useProject(found)
			}
			pl.searchIn(folder)
			pl.files.add(entry, entry, source)
			return pl.files.addPythonImports(folder, entry), nil
		}
	}
	if len(pl.Packages) == 0 && installedIn(venv)[top] == "" {
		return nil, fmt.Errorf(`a sandbox has none of the host's Python packages, and %s is not in the "cwd": `+
			"run it with uvx, or with the python of a virtual environment that has it", top)
	}
	return []string{name}, nil
}

// projectCommand is uv run with a command: a script of the project's, or of a package that it requires.
func (pl *planner) projectCommand(folder, name string, args []string) error {
	found := pl.files.findProject(folder)
	if found != nil {
		pl.useProject(found)
		if module, function, _ := strings.Cut(found.Scripts[name], ":"); dottedName.MatchString(module) && dottedName.MatchString(function) {
			return pl.python("", append([]string{"-c", fmt.Sprintf("import sys, %s as m; sys.exit(m.%s())", module, function)}, args...))
		}
	}
	if len(pl.Packages) == 0 {
		return fmt.Errorf("no pyproject.toml in %s has the script %.100q, or a dependency that could", folder, name)
	}
	for _, arg := range args {
		if path := pl.absolute(arg); strings.HasSuffix(arg, ".py") && readStart(path, 1) != nil {
			pl.script(path)
		}
	}
	pl.FromPackage = true
	return pl.run(name, args)
}

// requireImported installs what a server that declares nothing needs: the releases that its virtual environment has, or else the MCP SDK.
func (pl *planner) requireImported(venv string, imported []string) {
	installed, declared := installedIn(venv), len(pl.Packages) > 0
	slices.Sort(imported)
	usesFastMCP := slices.ContainsFunc(imported, func(module string) bool { return strings.HasPrefix(module, "mcp.server.fastmcp") })
	for _, module := range imported {
		switch top, _, _ := strings.Cut(module, "."); {
		case installed[top] != "":
			pl.require(installed[top])
		case declared:
		case top == "mcp" && usesFastMCP:
			pl.require("mcp<2") // the last to have that module
		case top == "mcp" || top == "fastmcp":
			pl.require(top)
		}
	}
}

// installedIn returns the release that gives each of a virtual environment's modules, as NAME==VERSION.
func installedIn(venv string) map[string]string {
	releases := map[string]string{}
	if venv == "" {
		return releases
	}
	records, _ := filepath.Glob(filepath.Join(venv, "lib/python*/site-packages/*.dist-info/RECORD"))
	for _, record := range records {
		folder := filepath.Dir(record)
		if readStart(filepath.Join(folder, "direct_url.json"), 1) != nil {
			continue // a release of that name in the index would be a stranger's
		}
		release := strings.Replace(strings.TrimSuffix(filepath.Base(folder), ".dist-info"), "-", "==", 1)
		for line := range strings.Lines(string(readStart(record, maxSource))) {
			path, _, _ := strings.Cut(line, ",")
			top, _, _ := strings.Cut(path, "/")
			releases[strings.TrimSuffix(top, ".py")] = release
		}
	}
	return releases
}

func importsOf(text string) (modules []string) {
	for _, match := range pythonImport.FindAllStringSubmatch(text, -1) {
		for item := range strings.SplitSeq(match[1]+match[2], ",") {
			if words := strings.Fields(item); len(words) > 0 {
				modules = append(modules, words[0])
			}
		}
	}
	return modules
}

// findModule returns the file or the folder of a top-level module, or "".
func findModule(folder, name string) string {
	path := filepath.Join(folder, name)
	if info, err := os.Lstat(path + ".py"); err == nil && info.Mode().IsRegular() {
		return path + ".py"
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() && readStart(filepath.Join(path, "__init__.py"), 1) != nil {
		return path
	}
	return ""
}

// addPythonImports adds the modules of a folder that a file or a package imports, and returns the others.
func (c *collection) addPythonImports(folder, start string) (others []string) {
	seen := map[string]bool{start: true}
	for queue := []string{start}; len(queue) > 0; queue = queue[1:] {
		_ = filepath.WalkDir(queue[0], func(path string, _ os.DirEntry, _ error) error {
			if path != start && filepath.Ext(path) != ".py" {
				return nil
			}
			for _, module := range importsOf(string(readStart(path, maxSource))) {
				top, _, _ := strings.Cut(module, ".")
				if local := findModule(folder, top); local == "" {
					others = append(others, module)
				} else if !seen[local] {
					c.add(local, local, source)
					seen[local], queue = true, append(queue, local)
				}
			}
			return nil
		})
	}
	return others
}
