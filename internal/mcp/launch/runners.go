package launch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// cutFlags reads a runner's own flags, up to its first other argument. Only those in valued take a value.
func cutFlags(args []string, valued ...string) (flags map[string][]string, rest []string) {
	flags = map[string][]string{}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		name, value, paired := strings.Cut(args[0], "=")
		if args = args[1:]; name == "--" {
			break
		}
		if !paired && slices.Contains(valued, name) && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		flags[name] = append(flags[name], value)
	}
	return flags, args
}

// refuseOtherIndex does not let a package of the same name from the mirror pass for the one that was meant.
func refuseOtherIndex(flags map[string][]string) error {
	for _, flag := range []string{"--registry", "--index", "--index-url", "-i", "--default-index", "--extra-index-url", "--find-links"} {
		if flags[flag] != nil {
			return fmt.Errorf("packages come from this host's mirrors only: remove %s, and name the index in network.mirrors of the policy", flag)
		}
	}
	return nil
}

func (pl *planner) npx(args []string) error {
	flags, rest := cutFlags(args, "-p", "--package", "-c", "--call", "--registry", "--loglevel", "--cache", "--prefix", "--node-options")
	if flags["-c"] != nil || flags["--call"] != nil || len(rest) == 0 {
		return errors.New("npx needs a package and its arguments, and no -c")
	}
	pl.Ecosystem, pl.FromPackage, pl.Packages = lockfile.Npm, true, slices.Concat(flags["-p"], flags["--package"])
	program := rest[0]
	if pl.Packages == nil {
		pl.Packages, program = []string{rest[0]}, ""
	}
	if options := flags["--node-options"]; options != nil {
		pl.Env["NODE_OPTIONS"] = strings.Join(options, " ")
	}
	if rest = rest[1:]; len(rest) > 0 && rest[0] == "--" {
		rest = rest[1:]
	}
	return cmp.Or(refuseOtherIndex(flags), pl.run(program, rest))
}

var (
	uvValued = []string{
		"--from", "--spec", "--with", "-w", "--python", "-p", "--directory", "--project", "--index", "--index-url", "-i", "--default-index",
		"--extra-index-url", "--find-links", "--with-requirements", "--with-editable", "--env-file", "--cache-dir", "--extra", "--group",
		"--refresh-package", "--prerelease", "--exclude-newer", "--link-mode", "--color", "--python-preference",
	}
	// requirementName splits a requirement into its name, its extras and the rest.
	requirementName = regexp.MustCompile(`^([A-Za-z0-9._-]*)(\[[^\]]*\])?(.*)$`)
	versionAt       = regexp.MustCompile(`^@[0-9][^:/]*$`)
)

// requirement turns uv's NAME@VERSION into what pip takes.
func requirement(spec string) (name, forPip string) {
	parts := requirementName.FindStringSubmatch(spec)
	switch {
	case parts == nil:
		return spec, spec
	case parts[3] == "@latest":
		return parts[1], parts[1] + parts[2]
	case versionAt.MatchString(parts[3]):
		return parts[1], parts[1] + parts[2] + "==" + parts[3][1:]
	}
	return parts[1], spec
}

func (pl *planner) require(specs ...string) {
	for _, spec := range specs {
		if _, forPip := requirement(strings.TrimSpace(spec)); !pl.required[forPip] {
			pl.required[forPip] = true
			pl.Ecosystem, pl.Packages = lockfile.PyPI, append(pl.Packages, forPip)
		}
	}
}

// requireExtra takes uv's flags for more packages.
func (pl *planner) requireExtra(flags map[string][]string) error {
	for _, list := range slices.Concat(flags["--with"], flags["-w"]) {
		if strings.ContainsAny(list, "[<>!") { // its commas are its own
			pl.require(list)
		} else {
			pl.require(strings.Split(list, ",")...)
		}
	}
	for _, file := range flags["--with-requirements"] {
		pl.require(readRequirements(pl.absolute(file))...)
	}
	if flags["--env-file"] != nil || flags["--with-editable"] != nil {
		return errors.New(`uv's --env-file and --with-editable are not supported: use "envFile", and --directory`)
	}
	return refuseOtherIndex(flags)
}

func (pl *planner) uvx(args []string) error {
	flags, rest := cutFlags(args, uvValued...)
	if len(rest) == 0 {
		return errors.New("uvx needs a package")
	}
	program, spec := requirement(rest[0])
	if from := slices.Concat(flags["--from"], flags["--spec"]); from != nil {
		if spec = from[0]; spec != "" && strings.ContainsAny(spec[:1], "./") {
			return pl.uv(slices.Concat([]string{"run", "--directory", spec}, rest))
		}
	}
	pl.FromPackage = true
	pl.require(spec)
	return cmp.Or(pl.requireExtra(flags), pl.run(program, rest[1:]))
}

func (pl *planner) uv(args []string) error {
	flags, rest := cutFlags(args, uvValued...)
	if len(rest) > 1 && rest[0] == "tool" && rest[1] == "run" {
		return pl.uvx(rest[2:])
	}
	if len(rest) < 2 || rest[0] != "run" {
		return errors.New(`of uv's commands only "uv run" and "uv tool run" start a server`)
	}
	more, rest := cutFlags(rest[1:], uvValued...)
	for name, values := range more {
		flags[name] = append(flags[name], values...)
	}
	if len(rest) == 0 {
		return errors.New("uv run needs a script or a command")
	}
	if folders := flags["--directory"]; folders != nil {
		pl.workIn(pl.absolute(folders[0]))
	}
	if err := pl.requireExtra(flags); err != nil {
		return err
	}
	switch {
	case flags["-m"] != nil || flags["--module"] != nil:
		return pl.python("", append([]string{"-m"}, rest...))
	case pythonName.MatchString(rest[0]):
		return pl.python("", rest[1:])
	case strings.HasSuffix(rest[0], ".py") || flags["--script"] != nil:
		return pl.python("", rest)
	}
	folder := pl.base
	if folders := flags["--project"]; folders != nil {
		folder = pl.absolute(folders[0])
	}
	return pl.projectCommand(folder, rest[0], rest[1:])
}
