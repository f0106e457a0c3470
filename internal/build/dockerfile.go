package build

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

const platform = "linux/" + runtime.GOARCH

// DockerfileRequest is a Dockerfile, and what docker build would be given with it.
type DockerfileRequest struct {
	Text string `json:"text"`
	// Context is the hash under which the build's folder was uploaded.
	Context string            `json:"context,omitempty"`
	Args    map[string]string `json:"args,omitempty"`
	Target  string            `json:"target,omitempty"`
}

// A dockerBuild builds each stage when it is first needed.
type dockerBuild struct {
	*Builder
	*Dockerfile
	request DockerfileRequest
	lexer   *shell.Lex

	globalArgs map[string]string
	declared   map[string]bool
	built      map[int]builtStage
	context    *rootfs.Tree
}

type builtStage struct {
	image.Manifest
	args map[string]string
}

// newDockerBuild carries out the ARGs before the first FROM.
func newDockerBuild(b *Builder, file *Dockerfile, request DockerfileRequest) (*dockerBuild, error) {
	d := &dockerBuild{
		Builder: b, Dockerfile: file, request: request, lexer: shell.NewLex(file.escape),
		globalArgs: map[string]string{}, declared: map[string]bool{}, built: map[int]builtStage{},
	}
	for _, side := range []string{"BUILD", "TARGET"} {
		maps.Copy(d.globalArgs, map[string]string{side + "PLATFORM": platform, side + "OS": "linux", side + "ARCH": runtime.GOARCH, side + "VARIANT": ""})
	}
	for _, i := range file.globals {
		if err := d.declare(i, d.globalArgs, nil); err != nil {
			return nil, i.fail(err)
		}
	}
	return d, nil
}

// Dockerfile builds an image as Docker would.
func (b *Builder) Dockerfile(ctx context.Context, request DockerfileRequest) (image.Manifest, error) {
	file, err := ParseDockerfile(request.Text)
	if err != nil {
		return image.Manifest{}, err
	}
	d, err := newDockerBuild(b, file, request)
	if err != nil {
		return image.Manifest{}, err
	}
	target := len(file.stages) - 1
	if request.Target != "" {
		if target = file.stageNamed(request.Target, len(file.stages)); target < 0 {
			return image.Manifest{}, fault.New(fault.Invalid, "the Dockerfile has no stage %.64q", request.Target)
		}
	}
	built, err := d.build(ctx, target)
	for _, name := range slices.Sorted(maps.Keys(request.Args)) {
		if !d.declared[name] && err == nil {
			b.logf("no ARG uses the build argument %.64q", name)
		}
	}
	return built.Manifest, err
}

// declare carries out an ARG. In a default value, env hides args.
func (d *dockerBuild) declare(i instruction, args, env map[string]string) error {
	setArg := setterOf(args)
	for _, arg := range i.args {
		name, fallback, hasFallback := strings.Cut(arg, "=")
		value, set := d.request.Args[name]
		var err error
		if d.declared[name] = true; !set && hasFallback {
			value, err = expand(d.lexer, fallback, env, args)
		} else if !set {
			if value, set = d.globalArgs[name]; !set {
				continue
			}
		}
		if err := cmp.Or(err, setArg(name, value)); err != nil {
			return err
		}
	}
	return nil
}

// source returns an earlier stage or an image, for FROM and COPY --from.
func (d *dockerBuild) source(ctx context.Context, name string, before int) (from builtStage, err error) {
	switch index := d.stageNamed(name, len(d.stages)); {
	case index >= 0 && index < before:
		return d.build(ctx, index)
	case name == "":
		err = fault.New(fault.Invalid, "the image's name is empty")
	case index > before:
		err = fault.New(fault.Invalid, "the stage %.64q comes later in the file", name)
	case name != "scratch":
		from.Manifest, err = d.From(ctx, name)
	}
	return from, err
}

// A dockerStage is a stage with its ARGs.
type dockerStage struct {
	*stage
	file  *dockerBuild
	index int
	args  map[string]string
	// hasCmd is set once the stage itself has given one.
	hasCmd bool
	// unpackedFiles counts the entries of the archives of the current ADD.
	unpackedFiles int
}

func (d *dockerBuild) build(ctx context.Context, index int) (builtStage, error) {
	if built, ok := d.built[index]; ok {
		return built, nil
	}
	s := &dockerStage{file: d, index: index, args: map[string]string{}}
	text := d.stages[index]
	for n, i := range text.instructions {
		label := strconv.Itoa(n+1) + "/" + strconv.Itoa(len(text.instructions))
		if len(d.stages) > 1 {
			label = cmp.Or(text.name, "stage "+strconv.Itoa(index)) + " " + label
		}
		d.logf("[%s] %.500s", label, i.text)
		err := cmp.Or(ctx.Err(), s.do(ctx, i))
		if n == 0 && s.stage != nil {
			defer s.close()
		}
		if _, located := errors.AsType[*StepError](err); located {
			return builtStage{}, err
		}
		if err != nil {
			return builtStage{}, &StepError{strconv.Itoa(i.line), i.fail(err)}
		}
	}
	d.built[index] = builtStage{s.Manifest, s.args}
	return d.built[index], nil
}

// visible returns the variables, among which an ENV hides an ARG.
func (s *dockerStage) visible() map[string]string {
	all := maps.Clone(s.args)
	maps.Copy(all, s.Config.Env)
	return all
}

func (s *dockerStage) expand(words ...string) (expanded []string, err error) {
	expanded = make([]string, len(words))
	for i, size := 0, 0; i < len(words) && err == nil; i++ {
		expanded[i], err = expand(s.file.lexer, words[i], s.Config.Env, s.args)
		if size += len(expanded[i]); size > maxExpansion {
			err = errExpansion
		}
	}
	return expanded, err
}

func (s *dockerStage) user() string { return cmp.Or(s.Config.User, "root") }

func (s *dockerStage) do(ctx context.Context, i instruction) error {
	switch i.keyword {
	case "FROM":
		return s.from(ctx, i)
	case "ARG":
		return s.file.declare(i, s.args, s.Config.Env)
	case "ENV":
		words, err := s.expand(i.args...)
		set := setterOf(s.Config.Env)
		for triple := range slices.Chunk(words, 3) { // a name, a value and what parted them
			err = cmp.Or(err, set(triple[0], triple[1]))
		}
		return err
	case "WORKDIR":
		words, err := s.expand(i.args...)
		if err != nil {
			return err
		}
		return s.setDir(ctx, absolute(s.Config.Dir, words[0]), s.user())
	case "USER":
		words, err := s.expand(i.args...)
		s.Config.User = words[0]
		return err
	case "RUN":
		return s.runInstruction(ctx, i)
	case "COPY", "ADD":
		return s.copyInstruction(ctx, i)
	case "SHELL":
		s.Config.Shell = i.args
	case "ENTRYPOINT":
		if s.Config.Entrypoint = s.argv(i); !s.hasCmd {
			s.Config.Cmd = nil
		}
		s.Log("a sandbox does not run it; a start command is what runs in every one")
	case "CMD":
		s.Config.Cmd, s.hasCmd = s.argv(i), true
		s.Log("a sandbox does not run it; a start command is what runs in every one")
	default:
		s.Log("it has no effect on a sandbox")
	}
	return nil
}

func (s *dockerStage) from(ctx context.Context, i instruction) error {
	name, err := expand(s.file.lexer, i.args[0], s.file.globalArgs)
	wanted, platformErr := expand(s.file.lexer, i.flag("platform"), s.file.globalArgs)
	if err := cmp.Or(err, platformErr); err != nil {
		return err
	}
	if wanted != "" && wanted != runtime.GOARCH && !strings.HasPrefix(wanted+"/", platform+"/") {
		return fault.New(fault.Unsupported, "this host builds only for %s", platform)
	}
	from, err := s.file.source(ctx, name, s.index)
	if err != nil {
		return err
	}
	if from.Config.OnBuild {
		return fault.New(fault.Unsupported, "the image has ONBUILD instructions, which are not supported: start from one without, and put them in this Dockerfile")
	}
	maps.Copy(s.args, from.args)
	s.stage, err = s.file.newStage(ctx, from.Manifest)
	return err
}

func (s *dockerStage) inShell(script string) []string {
	if len(s.Config.Shell) == 0 {
		return []string{"/bin/sh", "-c", script}
	}
	return append(slices.Clone(s.Config.Shell), script)
}

func (s *dockerStage) argv(i instruction) []string {
	if i.isJSON || len(i.args) == 0 {
		return i.args
	}
	return s.inShell(i.args[0])
}

func heredocText(heredoc parser.Heredoc) string {
	if heredoc.Chomp {
		return parser.ChompHeredocContent(heredoc.Content)
	}
	return heredoc.Content
}

func (s *dockerStage) runInstruction(ctx context.Context, i instruction) error {
	c := command{Argv: s.argv(i), Env: s.visible(), User: s.user(), Dir: s.Config.Dir}
	switch {
	case len(i.heredocs) == 0:
	case len(i.heredocs) > 1 || parser.MustParseHeredoc(i.args[0]) == nil: // the shell reads them
		script := i.args[0]
		for _, heredoc := range i.heredocs {
			script += "\n" + heredoc.Content + heredoc.Name
		}
		c.Argv = s.inShell(script)
	case strings.HasPrefix(heredocText(i.heredocs[0]), "#!"):
		c.Argv, c.Script = []string{scriptPath}, heredocText(i.heredocs[0])
	default:
		c.Argv = s.inShell(heredocText(i.heredocs[0]))
	}
	mounts, err := s.expand(i.flags["mount"]...)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		target, err := mountTarget(mount)
		if err != nil {
			return err
		}
		c.Scratch = append(c.Scratch, absolute(s.Config.Dir, target))
	}
	return s.run(ctx, c)
}
