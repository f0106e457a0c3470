// Package template builds the root images that sandboxes start from, and keeps them in a cache that
// several processes may share.
//
// A template's recipe is a set of embedded files: shell scripts, configuration and lock files. The
// result is an uncompressed EROFS image at a path made from its digest, which never changes, so that a
// snapshot can rely on it.
package template

import (
	"errors"
	"fmt"
	"strings"
)

// The names of the built-in templates.
const (
	Base            = "base"
	CodeInterpreter = "code-interpreter-v1"
)

// DebianSuite is the release that the built-in templates are made of.
const DebianSuite = "trixie"

// ErrUnknown reports a name that no template has.
var ErrUnknown = errors.New("unknown template")

// Image is an EROFS file in the cache. It is world-readable and is never changed.
type Image struct {
	Path   string // <cache>/images/<digest>.erofs
	Digest string // SHA-256 of the file, in hex
	Size   int64
}

// Template is a built image and what a sandbox needs in order to start from it.
type Template struct {
	Name  string
	Image Image
	Env   map[string]string // variables that every guest process gets
	Warm  []string          // languages whose kernels are started before the snapshot

	// User and Dir are those of commands that name none. Empty is the user "user", and the home.
	User, Dir string
	// Start is a shell command that runs on in the snapshot, which is taken once Ready succeeds.
	Start, Ready string
	// CPUs and Memory, in bytes, are what a sandbox gets unless its creator asks otherwise.
	CPUs   float64
	Memory int64
	// OneOff is an image that may never be asked for again. It gets no pool and no snapshot.
	OneOff bool
	// Version tells apart named templates of one name, for a front that looks for a pool. It is no part of a pool's key.
	Version string `json:"-"`
	// Suite is the release of Debian that it is made of, if any, which decides what apt's mirror can offer it.
	Suite string
}

// Names lists the built-in templates, each after the one that it builds on.
func Names() []string {
	names := make([]string, len(recipes))
	for i, r := range recipes {
		names[i] = r.name
	}
	return names
}

// Check returns an error that wraps [ErrUnknown] unless a template has this name.
func Check(name string) error {
	_, err := findRecipe(name)
	return err
}

func findRecipe(name string) (*recipe, error) {
	for _, r := range recipes {
		if r.name == name {
			return r, nil
		}
	}
	return nil, fmt.Errorf("%w %q: the templates are %s", ErrUnknown, name, strings.Join(Names(), ", "))
}
