package guest

import (
	"bytes"
	"os"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/wire"
	"github.com/caisson-sandbox/caisson/internal/words"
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
	argv, syntax := words.Split(args[len(args)-1])
	if syntax != "" {
		return wire.Errorf(wire.CodeInvalid,
			"this sandbox's image has no shell, so a command can hold only a program and its arguments, and this one has %s", syntax)
	}
	if len(argv) == 0 {
		return errEmptyCommand
	}
	l.argv = argv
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
