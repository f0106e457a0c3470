// Package build makes images: from the steps of E2B's template API, and from Dockerfiles.
//
// A command runs in a sandbox of its own, and what it wrote becomes a layer. Everything else is done
// to the tree in memory, so it needs no program in the image and touches no file of the host.
package build

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// maxSteps bounds the instructions of one build.
const maxSteps = 1000

// Builder carries out one build.
type Builder struct {
	Session *image.Session
	// Scope names those who may share cached steps.
	Scope string
	// Force runs every step, whatever is cached.
	Force bool

	// From returns an image whose layers the session has.
	From func(ctx context.Context, name string) (image.Manifest, error)
	// Upload returns the tar file that was uploaded under a hash.
	Upload func(hash string) (image.Layer, error)
	// Run starts a sandbox, and runs a job in it.
	Run func(context.Context, Job) error
	Log func(line string)
}

// StepError is the failure of one step.
type StepError struct {
	// Step is as E2B's clients know it: StepBase, a number from 1, or StepFinalize.
	Step string
	Err  error
}

// The steps that have no number.
const (
	StepBase     = "base"
	StepFinalize = "finalize"
)

func (e *StepError) Error() string { return e.Err.Error() }
func (e *StepError) Unwrap() error { return e.Err }

// A stage is an image in the making.
type stage struct {
	*Builder
	image.Manifest
	tree *rootfs.Tree
	// defaultUser is set if the tree has been given that account, which no layer holds.
	defaultUser bool

	// scratch is the image that its commands start from. It grows by each one's files.
	scratch *os.File
	packer  *rootfs.Packer
}

func (b *Builder) newStage(ctx context.Context, from image.Manifest) (*stage, error) {
	tree, err := b.Session.Tree(ctx, from.Layers)
	if err != nil {
		return nil, err
	}
	s := &stage{Builder: b, Manifest: from, tree: tree}
	s.Layers, s.Config.Env = slices.Clone(from.Layers), map[string]string{"PATH": image.DefaultPath}
	maps.Copy(s.Config.Env, from.Config.Env)
	return s, nil
}

func (s *stage) close() {
	if s.scratch != nil {
		os.Remove(s.scratch.Name())
		s.scratch.Close()
		s.scratch, s.packer = nil, nil
	}
}

// cached adds the layer that a step gave before, or else the one that produce gives now.
func (s *stage) cached(ctx context.Context, step any, produce func() (image.Layer, error)) (reused bool, err error) {
	key := image.Key("step", s.Scope, s.Layers, s.defaultUser, step)
	layer, reused := image.Recall[image.Layer](s.Session, key)
	if reused = reused && !s.Force && s.Session.Has(layer); !reused {
		if layer, err = produce(); err != nil {
			return false, err
		}
	}
	s.Layers = append(s.Layers, layer)
	if err := s.Session.CheckSize(s.Layers); err != nil {
		return false, image.About("the image", err)
	}
	if err := s.Session.Apply(ctx, s.tree, layer); err != nil || reused {
		return reused, err
	}
	return false, image.Remember(s.Session, key, layer)
}

// edit makes a layer of what change does to the tree. As in Docker, files whose times alone have
// changed do not undo the cache.
func (s *stage) edit(ctx context.Context, change func(*rootfs.Tree) error) error {
	after := s.tree.Clone()
	if err := change(after); err != nil {
		return err
	}
	digest, err := s.Session.Digest(func(w io.Writer) error { return after.WriteLayer(w, s.tree, false) })
	if err != nil {
		return err
	}
	_, err = s.cached(ctx, digest, func() (image.Layer, error) {
		return s.Session.WriteLayer(func(w io.Writer) error { return after.WriteLayer(w, s.tree, true) })
	})
	return err
}

// setDir makes a folder the working one, and makes it for the user if there is none.
func (s *stage) setDir(ctx context.Context, dir, user string) error {
	if s.Config.Dir = path.Clean(dir); s.tree.Stat(dir).IsDir() {
		return nil
	}
	account, err := s.tree.Account(user)
	if err != nil {
		return err
	}
	return s.edit(ctx, func(tree *rootfs.Tree) error {
		_, err := tree.MakeDirs(dir, account.Owner)
		return err
	})
}

// files returns what was uploaded under a hash.
func (b *Builder) files(ctx context.Context, hash string) (*rootfs.Tree, error) {
	layer, err := b.Upload(hash)
	if err != nil {
		return nil, err
	}
	return b.extract(ctx, layer)
}

func (b *Builder) extract(ctx context.Context, layer image.Layer) (*rootfs.Tree, error) {
	archive, err := b.Session.OpenLayer(layer)
	if err != nil {
		return nil, err
	}
	tree := rootfs.New(b.Session.Limits.Files)
	return tree, image.About("the archive", tree.Extract(ctx, archive))
}

func (b *Builder) logf(format string, args ...any) { b.Log(fmt.Sprintf(format, args...)) }

// interpreterLibraries are those that the Python kernel imports before its snapshot.
var interpreterLibraries = []string{"IPython", "numpy", "pandas", "matplotlib"}

// Warm returns the languages whose kernels are worth starting in an image's snapshot.
func Warm(tree *rootfs.Tree) []string {
	for _, library := range interpreterLibraries {
		local, _ := tree.Glob("/usr/local/lib/python3*/*-packages/" + library)
		if len(local) == 0 && tree.Stat("/usr/lib/python3/dist-packages/"+library) == nil {
			return nil
		}
	}
	return []string{"python"}
}
