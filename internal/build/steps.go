package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Step is one of E2B's template API.
type Step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
	// Force skips the cache from this step on.
	Force bool `json:"force,omitempty"`
}

// stepArgs is how many arguments each type needs at least.
var stepArgs = map[string]int{"RUN": 1, "COPY": 2, "ENV": 2, "WORKDIR": 1, "USER": 1}

// CheckSteps refuses steps that no image could make right.
func CheckSteps(steps []Step) error {
	if len(steps) > maxSteps {
		return fault.New(fault.TooLarge, "a build has at most %d steps", maxSteps)
	}
	for i, step := range steps {
		switch least, known := stepArgs[step.Type]; {
		case !known:
			return fault.New(fault.Invalid, "step %d: the type %.32q is none of COPY, ENV, RUN, USER and WORKDIR", i+1, step.Type)
		case len(step.Args) < least || step.Args[0] == "" || step.Type == "ENV" && len(step.Args)%2 != 0:
			return fault.New(fault.Invalid, "step %d: %s lacks an argument", i+1, step.Type)
		case step.Type == "COPY" && step.FilesHash == "":
			return fault.New(fault.Invalid, "step %d: COPY needs the filesHash of an upload", i+1)
		}
	}
	return nil
}

// Steps builds an image from steps that have passed [CheckSteps]. As on E2B, they run as the
// default user and in its home, unless the image or a step says otherwise.
func (b *Builder) Steps(ctx context.Context, from image.Manifest, steps []Step) (image.Manifest, error) {
	s, err := b.newStage(ctx, from)
	if err == nil {
		defer s.close()
		s.defaultUser, err = true, s.tree.MakeBootable()
	}
	if err == nil {
		err = s.tree.AddDefaultUser()
	}
	if err != nil {
		return image.Manifest{}, &StepError{StepBase, err}
	}
	for i, step := range steps {
		b.logf("[%d/%d] %s %.500s", i+1, len(steps), step.Type, describe(step))
		b.Force = b.Force || step.Force
		if err := cmp.Or(ctx.Err(), s.step(ctx, step)); err != nil {
			return image.Manifest{}, &StepError{strconv.Itoa(i + 1), err}
		}
	}
	return s.Manifest, nil
}

// describe leaves out the values of variables, which are often secret.
func describe(step Step) string {
	if step.Type != "ENV" {
		return strings.TrimSpace(strings.Join(step.Args, " "))
	}
	var names []string
	for pair := range slices.Chunk(step.Args, 2) {
		names = append(names, pair[0])
	}
	return strings.Join(names, " ")
}

func (s *stage) step(ctx context.Context, step Step) error {
	args, user := append(slices.Clone(step.Args), "", ""), cmp.Or(s.Config.User, wire.DefaultUser)
	switch step.Type {
	case "ENV":
		before, set := maps.Clone(s.Config.Env), setterOf(s.Config.Env)
		for pair := range slices.Chunk(step.Args, 2) {
			if err := set(pair[0], expandKnown(pair[1], before)); err != nil {
				return err
			}
		}
		return nil
	case "USER":
		s.Config.User = args[0]
		_, err := s.tree.Account(args[0])
		return err
	case "WORKDIR":
		return s.setDir(ctx, s.within(args[0], user), user)
	case "COPY":
		return s.copyUpload(ctx, step.FilesHash, args[0], s.within(args[1], user), cmp.Or(args[2], user), args[3])
	}
	user = cmp.Or(args[1], user)
	subject := fmt.Sprintf("failed to run command '%.200s'", args[0])
	if _, err := s.tree.Account(user); err != nil {
		return image.About(subject+": command failed: unauthenticated", err) // in E2B's words
	}
	return image.About(subject, s.run(ctx, command{
		Argv: []string{"/bin/bash", "-l", "-c", args[0]}, Env: s.Config.Env, User: user, Dir: s.within(".", user),
	}))
}

// within makes a path absolute, as the sandbox's own file operations would.
func (s *stage) within(name, user string) string {
	account, _ := s.tree.Account(user) // its first use says what is wrong
	if name == "~" || strings.HasPrefix(name, "~/") {
		return absolute(account.Home, "."+name[1:])
	}
	return absolute(cmp.Or(s.Config.Dir, account.Home), name)
}

// expandKnown replaces the variables that are set, and leaves all other text as it is.
func expandKnown(value string, env map[string]string) string {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes, lexer.RawEscapes, lexer.SkipUnsetEnv = true, true, true
	if expanded, err := expand(lexer, value, env); err == nil {
		return expanded
	}
	return value
}

// copyUpload copies from an archive that holds just what a pattern matched, under its names in the
// caller's folder.
func (s *stage) copyUpload(ctx context.Context, hash, pattern, to, owner, mode string) error {
	files, err := s.files(ctx, hash)
	if err != nil {
		return err
	}
	// The client's patterns can say more than ours, so take all below the part that is a plain path.
	source := path.Clean("/" + pattern)
	for files.Lstat(source) == nil && strings.ContainsAny(source, "*?[{(") {
		source = path.Dir(source)
	}
	if files.Lstat(source) == nil {
		return fault.New(fault.Invalid, "the upload has no %.200q", pattern)
	}
	changes, err := s.changes(owner, mode)
	if err != nil {
		return err
	}
	return s.copy(ctx, []copied{{path.Base(source), files.Lstat(source)}}, to, changes)
}

// absolute keeps a final slash, which says that a folder is meant.
func absolute(dir, name string) string {
	joined := path.Join("/", name)
	if !path.IsAbs(name) {
		joined = path.Join("/", dir, name)
	}
	if base := path.Base(name); joined != "/" && (strings.HasSuffix(name, "/") || base == "." || base == "..") {
		return joined + "/"
	}
	return joined
}

// copied is a file or a folder to copy.
type copied struct {
	name string
	node *rootfs.Node
}

func (s *stage) changes(owner, mode string) (changes rootfs.Changes, _ error) {
	if mode != "" {
		permissions, err := strconv.ParseUint(mode, 8, 12)
		if err != nil {
			return changes, fault.New(fault.Invalid, "the mode %.32q is not an octal number such as 0755", mode)
		}
		changes.Permissions = new(uint32(permissions))
	}
	if owner == "" {
		return changes, nil
	}
	account, err := s.tree.Account(owner)
	changes.Owner = &account.Owner
	return changes, err
}

// copy puts files into a folder or at a name, and the content of folders into a folder.
func (s *stage) copy(ctx context.Context, sources []copied, to string, changes rootfs.Changes) error {
	intoDir := strings.HasSuffix(to, "/") || s.tree.Stat(to).IsDir()
	if !intoDir && len(sources) > 1 && slices.ContainsFunc(sources, func(c copied) bool { return !c.node.IsDir() }) {
		return fault.New(fault.Invalid, "several files are copied, so the destination %.200q must be a folder and end with /", to)
	}
	return s.edit(ctx, func(tree *rootfs.Tree) error {
		for _, source := range sources {
			target, made := to, changes
			if intoDir && !source.node.IsDir() {
				target = path.Join(to, source.name)
			}
			if source.name == "" { // an archive that ADD unpacks keeps its modes
				made.Permissions = nil
			}
			if err := cmp.Or(ctx.Err(), tree.Copy(source.node, target, made)); err != nil {
				return err
			}
		}
		return nil
	})
}
