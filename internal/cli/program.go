package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// language says how to run a file, and code given on the command line.
type language struct {
	names      []string
	extensions []string
	template   string
	// runner takes a file, or inline and then code.
	runner []string
	inline []string
}

var languages = []language{
	{
		names: []string{"python", "python3", "py"}, extensions: []string{".py"}, template: template.CodeInterpreter,
		runner: []string{"python3", wire.PythonRunner, "--script"}, inline: []string{"-c"},
	},
	{
		names: []string{"javascript", "js", "node"}, extensions: []string{".js", ".mjs", ".cjs"}, template: template.Base,
		runner: []string{"node"}, inline: []string{"-e"},
	},
	{
		names: []string{"typescript", "ts"}, extensions: []string{".ts", ".mts", ".cts"}, template: template.Base,
		runner: []string{"node", wire.AgentDir + "/kernels/node/typescript.js"}, inline: []string{"-e"},
	},
	{
		names: []string{"bash", "sh", "shell"}, extensions: []string{".sh", ".bash"}, template: template.Base,
		runner: []string{"bash"}, inline: []string{"-c"},
	},
}

const languageNames = "python, javascript, typescript or bash"

// program is what a run starts.
type program struct {
	argv []string
	// direct is what argv has a shell run, if it does.
	direct   []string
	template string
	// tier, if set, is the one that it needs.
	tier string
	// file, if set, is a file of the host that must be copied in first.
	file       string
	executable bool
}

func languageNamed(name string) (language, error) {
	for _, l := range languages {
		if slices.Contains(l.names, strings.ToLower(name)) {
			return l, nil
		}
	}
	return language{}, fmt.Errorf("--lang %q is not supported: use %s", name, languageNames)
}

// commandProgram goes through a shell, which gives 126 and 127 their usual meanings.
func commandProgram(argv []string) program {
	return program{argv: append([]string{"/bin/sh", "-c", `exec "$@"`, "sh"}, argv...), direct: argv, template: template.Base}
}

func inlineProgram(code, lang string, args []string) (program, error) {
	l, err := languageNamed(cmp.Or(lang, "python"))
	argv := slices.Concat(l.runner, l.inline, []string{code})
	if slices.Equal(l.runner, []string{"bash"}) {
		argv = append(argv, "bash") // its $0
	} else if slices.Equal(l.runner, []string{"node"}) {
		argv = append(argv, "--")
	}
	return program{argv: append(argv, args...), template: l.template}, err
}

func fileProgram(file, lang string, args []string) (program, error) {
	start, err := readStart(file)
	if errors.Is(err, os.ErrNotExist) {
		return program{}, fmt.Errorf("there is no file %q; to run a command, put -- before it", file)
	}
	if err != nil {
		return program{}, err
	}
	name := "./" + filepath.Base(file)
	extension := strings.ToLower(filepath.Ext(file))
	byExtension := slices.IndexFunc(languages, func(l language) bool { return slices.Contains(l.extensions, extension) })
	var l language
	switch {
	case lang != "":
		l, err = languageNamed(lang)
	case extension == ".wasm" || bytes.HasPrefix(start, []byte("\x00asm")):
		return program{argv: append([]string{name}, args...), template: template.Base, tier: policy.Wasm, file: file, executable: true}, nil
	case byExtension >= 0:
		l = languages[byExtension]
	case bytes.HasPrefix(start, []byte("#!")) || bytes.HasPrefix(start, []byte("\x7fELF")):
		p := commandProgram(append([]string{name}, args...))
		if firstLine, _, _ := bytes.Cut(start, []byte("\n")); bytes.Contains(firstLine, []byte("python")) {
			p.template = template.CodeInterpreter
		}
		p.file, p.executable = file, true
		return p, nil
	default:
		err = fmt.Errorf("the name of %q does not tell its language: pass --lang %s", file, languageNames)
	}
	if !strings.HasPrefix(name, "./-") {
		name = filepath.Base(file)
	}
	return program{argv: slices.Concat(l.runner, []string{name}, args), template: l.template, file: file}, err
}

// readStart reads nothing of a pipe, which could not be read again.
func readStart(file string) ([]byte, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%q is a folder: name the file to run, and pass the folder with --in", file)
	}
	if !info.Mode().IsRegular() {
		return nil, nil
	}
	opened, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return io.ReadAll(io.LimitReader(opened, 128))
}
