package guest

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// bash is what the SDKs run, whatever the image has.
	bash       = "/bin/bash"
	posixShell = "/bin/sh"

	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	loginProfile = "/etc/profile"
	// pathHookFile runs before the image's other login scripts, which may add to PATH.
	pathHookFile = "/etc/profile.d/00-caisson-path.sh"
	pathHook     = `# Caisson: a login shell keeps the PATH that it was started with.
case :${PATH-}: in *:"${CAISSON_PATH-}":*) ;; *) PATH=${CAISSON_PATH:-$PATH} ;; esac
unset CAISSON_PATH
`
)

// adaptShell makes a launch of a shell work with what the image has.
func (a *agent) adaptShell(l *launch) error {
	asked, args := l.argv[0], l.argv[1:]
	if asked != bash && asked != posixShell {
		return nil
	}
	for _, name := range []string{asked, "bash", posixShell, "sh"} {
		if shell, err := findProgram(name, l.env["PATH"], l.dir); err == nil {
			l.argv = append([]string{shell}, args...)
			if slices.Contains(args, "-l") && l.env["PATH"] != defaultPath && a.hookProfile() {
				l.env["CAISSON_PATH"] = l.env["PATH"]
			}
			return nil
		}
	}
	if !slices.Equal(args[:max(len(args)-1, 0)], []string{"-l", "-c"}) && (len(args) != 2 || args[0] != "-c") {
		return wire.Errorf(wire.CodeInvalid, "this sandbox's image has no shell: neither bash nor sh")
	}
	words, syntax := splitWords(args[len(args)-1])
	if syntax != "" {
		return wire.Errorf(wire.CodeInvalid,
			"this sandbox's image has no shell, so a command can hold only a program and its arguments, and this one has %s", syntax)
	}
	if len(words) == 0 {
		return errEmptyCommand
	}
	l.argv = words
	return nil
}

// hookProfile reports whether the login profile sets PATH, as Debian's and
// Alpine's do, and now restores it from CAISSON_PATH.
func (a *agent) hookProfile() bool {
	a.profile.Lock()
	defer a.profile.Unlock()
	if version := versionOf(loginProfile); version != a.profile.asOf {
		a.profile.asOf = version
		script, _ := os.ReadFile(loginProfile) // one that cannot be read sets nothing
		switch {
		case !bytes.Contains(script, []byte("PATH=")):
			a.profile.hooked = false
		case bytes.Contains(script, []byte(pathHook)):
			a.profile.hooked = true
		case bytes.Contains(script, []byte("/etc/profile.d")):
			a.profile.hooked = a.writeSetting(pathHookFile, []byte(pathHook)) == nil
		default:
			a.profile.hooked = a.writeSetting(loginProfile, append(script, "\n"+pathHook...)) == nil
		}
	}
	return a.profile.hooked
}

// splitWords splits a command line as a shell would. If a shell would do more
// than remove its quotes, it names that syntax instead.
func splitWords(line string) (words []string, syntax string) {
	var word []byte
	var quote byte
	inWord := false
	line = strings.TrimLeft(line, " \t\n")
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			word = append(word, c)
		case c == '\\' && i+1 < len(line) && line[i+1] == '\n':
			i++
		case c == '\\' && i+1 < len(line) && (quote == 0 || strings.IndexByte("$`\"\\", line[i+1]) >= 0):
			i++
			word, inWord = append(word, line[i]), true
		case c == '$' || c == '`':
			return nil, "a substitution (" + string(c) + ")"
		case quote != 0:
			word = append(word, c)
		case c == '\'' || c == '"':
			quote, inWord = c, true
		case c == '\n' && strings.Trim(line[i:], " \t\n") != "":
			return nil, "more than one line"
		case c == ' ' || c == '\t' || c == '\n':
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
		case c == '=' && len(words) == 0:
			return nil, "an assignment"
		case strings.IndexByte("|&;<>()*?[{", c) >= 0, !inWord && strings.IndexByte("#~!", c) >= 0:
			return nil, "an unquoted " + string(c)
		default:
			word, inWord = append(word, c), true
		}
	}
	if quote != 0 {
		return nil, "a quote that is not closed"
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, ""
}
