package build

import (
	"archive/tar"
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// copyInstruction carries out a Dockerfile's COPY or ADD.
func (s *dockerStage) copyInstruction(ctx context.Context, i instruction) error {
	last := len(i.args) - 1
	words, err := s.expand(i.flag("from"), i.flag("chown"), i.flag("chmod"), i.args[last])
	if err != nil {
		return err
	}
	from, to := words[0], absolute(s.Config.Dir, words[3])
	changes, err := s.changes(words[1], words[2])
	if err != nil {
		return err
	}
	var files *rootfs.Tree
	var sources []copied
	s.unpackedFiles = 0
	for _, arg := range i.args[:last] {
		if err := ctx.Err(); err != nil { // each pattern may look at every file
			return err
		}
		var found []copied
		if heredoc := parser.MustParseHeredoc(arg); heredoc != nil && len(i.heredocs) > 0 {
			found, err = s.inline(i, heredoc.Name)
		} else {
			if files == nil {
				if files, err = s.filesOf(ctx, i, from); err != nil {
					return err
				}
			}
			found, err = s.match(ctx, files, arg, i.keyword == "ADD")
		}
		if err != nil {
			return err
		}
		if sources = append(sources, found...); len(sources) > s.Session.Limits.Files {
			return fault.New(fault.TooLarge, "it names more files than images.max_files in the policy")
		}
	}
	// Files of the build's folder belong to root. Those of a stage or an archive keep their owners.
	if changes.Owner == nil && from == "" && !slices.ContainsFunc(sources, func(c copied) bool { return c.name == "" }) {
		changes.Owner = new(rootfs.Owner)
	}
	return s.copy(ctx, sources, to, changes)
}

func (s *dockerStage) inline(i instruction, name string) (_ []copied, err error) {
	at := slices.IndexFunc(i.heredocs, func(h parser.Heredoc) bool { return h.Name == name })
	if at < 0 || strings.Trim(path.Base(name), "./") == "" {
		return nil, fault.New(fault.Invalid, "%.64q is not the name of a heredoc", name)
	}
	text := heredocText(i.heredocs[at])
	if i.heredocs[at].Expand {
		lexer := shell.NewLex('\\')
		lexer.SkipProcessQuotes = true
		text, err = expand(lexer, text, s.Config.Env, s.args)
	}
	return []copied{{path.Base(name), rootfs.NewFile(0o644, text)}}, err
}

// filesOf returns the build's folder, or the stage or image that --from names.
func (s *dockerStage) filesOf(ctx context.Context, i instruction, from string) (_ *rootfs.Tree, err error) {
	d := s.file
	if i.flags["from"] == nil {
		if d.context == nil {
			d.context, err = d.files(ctx, d.request.Context)
		}
		return d.context, err
	}
	index, notNumber := strconv.Atoi(from)
	if notNumber != nil {
		index = d.stageNamed(from, s.index)
	}
	// That stage may wait for another in turn, and so on. None that waits may hold a tree or an image.
	if _, built := d.built[index]; !built && index >= 0 {
		s.tree = nil
		s.close()
	}
	var source builtStage
	switch {
	case notNumber == nil && index >= 0 && index < s.index:
		source, err = d.build(ctx, index)
	case notNumber == nil || d.stageNamed(from, len(d.stages)) == s.index:
		err = fault.New(fault.Invalid, "--from=%.64s is not an earlier stage", from)
	default:
		source, err = d.source(ctx, from, s.index)
	}
	if err == nil && s.tree == nil {
		s.tree, err = s.Session.Tree(ctx, s.Layers)
	}
	if err != nil {
		return nil, err
	}
	return s.Session.Tree(ctx, source.Layers)
}

// match returns what one source names. An archive that is unpacked is a folder with no name.
func (s *dockerStage) match(ctx context.Context, files *rootfs.Tree, source string, unpack bool) (found []copied, _ error) {
	words, err := s.expand(source)
	if err != nil {
		return nil, err
	}
	names, err := files.Glob(words[0])
	if err != nil {
		return nil, err
	}
	if len(names) == 0 && !strings.ContainsAny(words[0], "*?[") {
		return nil, fault.New(fault.Invalid, "there is no %.200q to copy: it must be in the build's folder and not in .dockerignore, or in what --from names", words[0])
	}
	if len(names) == 0 {
		s.logf("%.200q matches no file", words[0])
	}
	for _, name := range names {
		one := copied{path.Base(name), cmp.Or(files.Stat(name), files.Lstat(name))}
		if unpack && one.node.IsFile() {
			if one, err = s.unpacked(ctx, one); err != nil {
				return nil, image.About(name[1:], err)
			}
		}
		found = append(found, one)
	}
	return found, nil
}

// unpacked returns the content of a tar file, and any other file as it is.
func (s *dockerStage) unpacked(ctx context.Context, file copied) (copied, error) {
	plain, err := image.Decompress(file.node.Open())
	if fault.Is(err, fault.Unsupported) {
		return file, err
	}
	if err != nil {
		return file, nil
	}
	defer plain.Close()
	if _, err := tar.NewReader(plain).Next(); err != nil {
		return file, nil
	}
	layer, err := s.Session.PutLayer("", file.node.Open())
	if err != nil {
		return file, err
	}
	tree, err := s.extract(ctx, layer)
	if err != nil {
		return file, err
	}
	// All of an instruction's archives are in memory at once.
	if s.unpackedFiles += tree.Spent(); s.unpackedFiles > s.Session.Limits.Files {
		return file, fault.New(fault.TooLarge, "the archives together hold more files than images.max_files in the policy")
	}
	return copied{node: tree.Stat("/")}, nil
}
