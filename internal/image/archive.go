package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// maxArchiveEntries is far more than the blobs and links of any saved image.
const maxArchiveEntries = 100_000

// transports are the prefixes by which other tools name a file.
var transports = []string{"oci:", "oci-archive:", "docker-archive:"}

// Archive is one image of an OCI layout or of a file from docker save. Only the command line opens
// one: a server is sent its parts, and never a path.
type Archive struct {
	// Config is the image's OCI configuration.
	Config []byte

	open   func(name string) (io.ReadCloser, error)
	closer io.Closer
	// layers has the file of each.
	layers map[Layer]string
}

// SplitPath reports whether a reference is PATH or PATH:NAME, and not in a registry.
func SplitPath(reference string) (file, name string, ok bool) {
	for _, prefix := range transports {
		if rest, found := strings.CutPrefix(reference, prefix); found {
			reference, ok = rest, true
		}
	}
	file = reference
	if _, err := os.Stat(file); err != nil {
		file, name, _ = strings.Cut(reference, ":")
	}
	// A program or a folder that happens to have an image's name is not meant.
	_, notLayout := os.Stat(path.Join(file, "oci-layout"))
	isArchive := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz", ".tar.zst"}, func(end string) bool { return strings.HasSuffix(file, end) })
	return file, name, ok || notLayout == nil || isArchive || strings.IndexAny(file, "./") == 0
}

// OpenArchive opens a folder or a tar file. The name chooses among several images.
func OpenArchive(ctx context.Context, file, name string) (*Archive, error) {
	a := &Archive{layers: map[Layer]string{}}
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		err = a.openFolder(file)
	} else {
		err = a.openTar(ctx, file)
	}
	if err == nil {
		err = a.choose(name)
	}
	if err != nil {
		a.Close()
		return nil, About(file, err)
	}
	return a, nil
}

// Close closes the file.
func (a *Archive) Close() {
	if a.closer != nil {
		a.closer.Close()
	}
}

func (a *Archive) openFolder(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	a.closer = root
	a.open = func(name string) (io.ReadCloser, error) {
		if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
			return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file", name))
		}
		return root.Open(name)
	}
	return nil
}

func (a *Archive) openTar(ctx context.Context, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	a.closer = file
	var magic [5]byte
	if _, _ = file.ReadAt(magic[:], 257); string(magic[:]) != "ustar" { // it is compressed, or a pipe
		defer file.Close()
		if file, err = spool(file); err != nil {
			return err
		}
		a.closer = file
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	tree := rootfs.New(maxArchiveEntries)
	a.open = func(name string) (io.ReadCloser, error) {
		if node := tree.Stat(name); node.IsFile() {
			return io.NopCloser(node.Open()), nil
		}
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return tree.Extract(ctx, io.NewSectionReader(file, 0, size))
}

// spool returns a stream's plain bytes as a file with no name.
func spool(stream io.Reader) (*os.File, error) {
	plain, err := Decompress(stream)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	// Not /tmp, which is often in memory.
	file, err := os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "caisson-image-")
	if err != nil {
		return nil, err
	}
	os.Remove(file.Name())
	if _, err := io.Copy(file, plain); err != nil {
		file.Close()
		return nil, unreadable(err)
	}
	return file, nil
}

// savedImage is an entry of the manifest.json that docker save writes.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

func (a *Archive) choose(name string) error {
	chosen, err := a.chooseFromLayout(name)
	if err != nil {
		// Docker's own list also serves where its index names versions that it did not save.
		if saved, savedErr := a.chooseFromSaved(name); !errors.Is(savedErr, fs.ErrNotExist) {
			chosen, err = saved, savedErr
		} else if _, noIndex := a.read("index.json"); errors.Is(noIndex, fs.ErrNotExist) {
			err = errors.New("it is neither an OCI layout nor a file from docker save; one from docker export has no settings, and needs docker import first")
		}
	}
	if err != nil {
		return err
	}
	if a.Config, err = a.read(chosen.Config); err != nil {
		return err
	}
	manifest, err := ParseConfig(a.Config)
	if err != nil {
		return err
	}
	if len(manifest.Layers) != len(chosen.Layers) {
		return errLayerCount
	}
	for i, layer := range manifest.Layers {
		a.layers[layer] = chosen.Layers[i]
	}
	return nil
}

func (a *Archive) chooseFromSaved(name string) (savedImage, error) {
	var all []savedImage
	encoded, err := a.read("manifest.json")
	if err != nil {
		return savedImage{}, err
	}
	if err := json.Unmarshal(encoded, &all); err != nil {
		return savedImage{}, fmt.Errorf("manifest.json: %w", err)
	}
	all, err = named(all, name, func(image savedImage) []string { return image.RepoTags })
	if err != nil {
		return savedImage{}, err
	}
	return all[0], nil
}

func blobPath(blob v1.Descriptor) string {
	return path.Join("blobs", blob.Digest.Algorithm, blob.Digest.Hex)
}

func (a *Archive) chooseFromLayout(name string) (chosen savedImage, _ error) {
	var index document
	encoded, err := a.read("index.json")
	if err != nil {
		return chosen, err
	}
	if err := json.Unmarshal(encoded, &index); err != nil {
		return chosen, fmt.Errorf("index.json: %w", err)
	}
	versions, err := named(index.Manifests, name, func(d v1.Descriptor) []string {
		return []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
	})
	if err != nil {
		return chosen, err
	}
	if encoded, err = json.Marshal(map[string]any{"manifests": versions}); err != nil {
		return chosen, err
	}
	manifest, err := descend(encoded, func(child v1.Descriptor) ([]byte, error) { return a.read(blobPath(child)) })
	chosen.Config = blobPath(manifest.Config)
	for _, layer := range manifest.Layers {
		chosen.Layers = append(chosen.Layers, blobPath(layer))
	}
	return chosen, err
}

// named returns the entries that have a name. Without one, all must be versions of one image.
func named[T any](entries []T, name string, namesOf func(T) []string) (matches []T, _ error) {
	wanted, invalid := ParseReference(name)
	var offered []string
	for _, entry := range entries {
		names := namesOf(entry)
		if first := cmp.Or(names...); first != "" && !slices.Contains(offered, first) {
			offered = append(offered, first)
		}
		if name == "" || slices.ContainsFunc(names, func(other string) bool {
			ref, err := ParseReference(other)
			return other == name || err == nil && invalid == nil && ref == wanted
		}) {
			matches = append(matches, entry)
		}
	}
	if len(entries) == 0 {
		return nil, errors.New("it holds no image")
	}
	if len(matches) == 0 || name == "" && len(offered) > 1 {
		return nil, fmt.Errorf("choose one of its images as FILE:NAME; it has %.500s", cmp.Or(strings.Join(offered, ", "), "one with no name"))
	}
	return matches, nil
}

func (a *Archive) read(name string) ([]byte, error) { return readDocument(a.openChecked(name)) }

// OpenLayer returns a layer as the archive has it, which may be compressed.
func (a *Archive) OpenLayer(layer Layer) (io.ReadCloser, error) {
	return a.openChecked(a.layers[layer])
}

// openChecked holds a file that is named by a digest to it.
func (a *Archive) openChecked(name string) (io.ReadCloser, error) {
	content, err := a.open(name)
	digest := digestPrefix + strings.TrimSuffix(path.Base(name), ".json")
	if err != nil || !digestForm.MatchString(digest) {
		return content, err
	}
	return &checked{content, sha256.New(), digest}, nil
}

type checked struct {
	io.ReadCloser
	hash   hash.Hash
	digest string
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if c.hash.Write(p[:n]); errors.Is(err, io.EOF) && fmt.Sprintf("%s%x", digestPrefix, c.hash.Sum(nil)) != c.digest {
		return n, fault.New(fault.Invalid, "the blob %.19s does not match its digest", c.digest)
	}
	return n, err
}

// Import takes the configuration of an image whose layers come by [Session.PutLayer]. It returns
// the image's reference, which works once no layer is missing.
func (s *Session) Import(config []byte) (reference string, missing []Layer, _ error) {
	manifest, err := ParseConfig(config)
	if err != nil {
		return "", nil, err
	}
	for _, layer := range manifest.Layers {
		if !s.Has(layer) && !slices.Contains(missing, layer) {
			missing = append(missing, layer)
		}
	}
	reference = DigestOf(config)
	return reference, missing, Remember(s, Key("import", reference), Pulled{reference, manifest})
}

// ImportFile imports an image from a file of this host, and returns its reference.
func (s *Session) ImportFile(ctx context.Context, file, name string) (string, error) {
	archive, err := OpenArchive(ctx, file, name)
	if err != nil {
		return "", err
	}
	defer archive.Close()
	reference, missing, err := s.Import(archive.Config)
	for i := 0; i < len(missing) && err == nil; i++ {
		var content io.ReadCloser
		if content, err = archive.OpenLayer(missing[i]); err == nil {
			_, err = s.PutLayer(missing[i].Digest, content)
			content.Close()
		}
	}
	return reference, err
}
