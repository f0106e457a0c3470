package image

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// flattening changes whenever the same layers would give other files.
const flattening = 1

// slots bound what one process does at once: a tree can take a gigabyte of memory.
var (
	flattenSlots  = make(chan struct{}, 2)
	downloadSlots = make(chan struct{}, 8)
)

func take(ctx context.Context, slots chan struct{}) (release func(), _ error) {
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Flat is an image as one EROFS file in the cache. It stays there for a minute, and then for as
// long as it has a shared lock on it.
type Flat struct {
	Path   string `json:"-"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	// Suite is the release of Debian that it is made of, if any.
	Suite string `json:"suite,omitempty"`
}

func flatKey(m Manifest) string {
	return Key("flat", flattening, m.Layers, m.Config.User)
}

// Flattened returns an image if the cache has it. It needs none of the layers.
func (s *Session) Flattened(m Manifest) (Flat, bool) {
	flat, ok := Recall[Flat](s, flatKey(m))
	if !ok {
		return Flat{}, false
	}
	flat.Path = s.cachedPath(Layer{flat.Digest, true})
	file, err := openShared(flat.Path)
	if err != nil {
		return Flat{}, false
	}
	defer file.Close()
	touch(s.path(usedDir, flat.Digest))
	info, err := file.Stat()
	if err == nil && info.Size() != flat.Size {
		os.Remove(flat.Path) // so that a whole one can take its name
		return Flat{}, false
	}
	return flat, err == nil
}

// Flatten returns an image as a sandbox needs it, and makes it first if the cache lacks it.
func (s *Session) Flatten(ctx context.Context, m Manifest) (Flat, error) {
	if flat, ok := s.Flattened(m); ok {
		return flat, nil
	}
	unlock, err := s.lock(ctx, "flat", flatKey(m))
	if err != nil {
		return Flat{}, err
	}
	defer unlock()
	if flat, ok := s.Flattened(m); ok {
		return flat, nil
	}
	release, err := take(ctx, flattenSlots)
	if err != nil {
		return Flat{}, err
	}
	defer release()

	began := time.Now()
	tree, err := s.Tree(ctx, m.Layers)
	if err == nil {
		err = furnish(tree, m.Config)
	}
	if err != nil {
		return Flat{}, err
	}
	if len(m.Layers) == 1 && m.Layers[0].EROFS { // a built-in template has all that furnish adds
		if info, err := os.Stat(s.cachedPath(m.Layers[0])); err == nil {
			flat := Flat{s.cachedPath(m.Layers[0]), m.Layers[0].Digest, info.Size(), DebianSuite(tree)}
			return flat, Remember(s, flatKey(m), flat)
		}
	}
	s.report("flattening the image")
	flat, err := s.pack(ctx, tree)
	if err != nil {
		return Flat{}, err
	}
	s.report("flattened to %s in %s", humanize.Bytes(uint64(flat.Size)), time.Since(began).Round(10*time.Millisecond))
	return flat, Remember(s, flatKey(m), flat)
}

func furnish(tree *rootfs.Tree, config Config) error {
	if err := tree.MakeBootable(); err != nil {
		return err
	}
	if err := tree.AddDefaultUser(); err != nil {
		return err
	}
	if config.User == "" {
		return nil
	}
	_, err := tree.Account(config.User)
	return About("USER", err)
}

func (s *Session) pack(ctx context.Context, tree *rootfs.Tree) (Flat, error) {
	temp, err := s.TempFile()
	if err != nil {
		return Flat{}, err
	}
	defer temp.Close()
	defer os.Remove(temp.Name())
	if err := rootfs.NewPacker(temp).Pack(ctx, tree); err != nil {
		return Flat{}, err
	}
	hash := sha256.New()
	flat := Flat{Suite: DebianSuite(tree)}
	if flat.Size, err = io.Copy(hash, temp); err != nil {
		return Flat{}, err
	}
	flat.Digest = fmt.Sprintf("%x", hash.Sum(nil))
	flat.Path = s.cachedPath(Layer{flat.Digest, true})
	// After the long wait for the disk, so that the mark is fresh, and before the name, so that a
	// crash leaves no image that is never evicted.
	if err := temp.Sync(); err != nil {
		return Flat{}, err
	}
	if err := os.WriteFile(s.path(usedDir, flat.Digest), nil, 0o600); err != nil {
		return Flat{}, err
	}
	touch(s.path(usedDir, flat.Digest))
	return flat, s.commit(temp, flat.Path)
}

var (
	isDebian = regexp.MustCompile(`(?m)^ID="?debian"?$`)
	codename = regexp.MustCompile(`(?m)^VERSION_CODENAME="?([a-z]{1,32})"?$`)
)

// DebianSuite returns the release of Debian that a tree is made of, or nothing.
func DebianSuite(tree *rootfs.Tree) string {
	release, _ := tree.ReadFile("/etc/os-release")
	if match := codename.FindStringSubmatch(release); match != nil && isDebian.MatchString(release) {
		return match[1]
	}
	return ""
}
