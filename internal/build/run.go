package build

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"os"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// maxLine is where a line of a command's output is broken, once the character there is whole.
const maxLine = 2000

// Job is a command to run in a new sandbox.
type Job struct {
	Image   image.Flat
	Command wire.Command
	// Output takes all that it prints.
	Output io.Writer
	// Export is called once it has succeeded, with the sandbox's writable layer as a tar file in
	// overlayfs's form.
	Export func(upper io.Reader, given Settings) error
}

// A command is all that decides what a step does.
type command struct {
	Argv      []string
	Env       map[string]string
	User, Dir string
	// Scratch lists folders whose content is not kept.
	Scratch []string
	// Script, if set, is at scriptPath.
	Script string
}

const (
	scriptDir  = "/.caisson-step"
	scriptPath = scriptDir + "/script"
)

func (s *stage) run(ctx context.Context, c command) error {
	if _, err := s.tree.Account(c.User); err != nil {
		return err
	}
	reused, err := s.cached(ctx, c, func() (image.Layer, error) { return s.execute(ctx, c) })
	if reused {
		s.Log("cached")
	}
	return err
}

func (s *stage) execute(ctx context.Context, c command) (layer image.Layer, err error) {
	tree := s.tree.Clone()
	if err := tree.MakeBootable(); err != nil {
		return layer, err
	}
	if _, err := tree.MakeDirs(c.Dir, rootfs.Owner{}); err != nil {
		return layer, err
	}
	dropped := []string{scriptDir}
	for _, dir := range c.Scratch {
		dropped = append(dropped, tree.RealPath(dir))
		if err := tree.Put(tree.RealPath(dir), rootfs.NewDir(0o777, rootfs.Owner{})); err != nil {
			return layer, err
		}
	}
	if c.Script != "" {
		if err := tree.Put(scriptPath, rootfs.NewFile(0o755, c.Script)); err != nil {
			return layer, err
		}
	}
	if s.scratch == nil {
		if s.scratch, err = s.Session.TempFile(); err != nil {
			return layer, err
		}
		s.packer = rootfs.NewPacker(s.scratch)
	}
	if err := s.packer.Pack(ctx, tree); err != nil {
		return layer, err
	}
	output := &lineWriter{log: s.Log}
	defer output.flush()
	err = s.Run(ctx, Job{
		// Nothing is kept under this name, so the file is not read again for a true digest.
		Image:   image.Flat{Path: s.scratch.Name(), Digest: image.Key(rand.Text()), Size: s.packer.Size(), Suite: image.DebianSuite(tree)},
		Command: wire.Command{Argv: c.Argv, Env: c.Env, User: c.User, Dir: cmp.Or(c.Dir, "/")},
		Output:  output,
		Export: func(upper io.Reader, given Settings) (err error) {
			e := newExport(tree, given, dropped)
			if len(c.Scratch) > 0 {
				file, err := s.Session.TempFile()
				if err != nil {
					return err
				}
				defer file.Close()
				defer os.Remove(file.Name())
				e.aside = &aside{file: file, limits: s.Session.Limits, files: map[string]*asideFile{}}
			}
			layer, err = s.Session.WriteLayer(func(w io.Writer) error { return e.convert(w, upper) })
			return err
		},
	})
	return layer, err
}

// lineWriter logs output a line at a time.
type lineWriter struct {
	log     func(string)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for _, b := range p {
		full := len(w.partial) >= maxLine && utf8.RuneStart(b) || len(w.partial) == maxLine+utf8.UTFMax
		if b == '\n' || b == '\r' || full {
			w.flush()
		}
		if b != '\n' && b != '\r' {
			w.partial = append(w.partial, b)
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.partial) > 0 {
		w.log(string(bytes.ToValidUTF8(w.partial, []byte("?"))))
		w.partial = w.partial[:0]
	}
}
