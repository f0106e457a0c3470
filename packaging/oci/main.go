// Command oci writes Caisson's image, made of the layers that it is given, as an
// OCI layout that also has the manifest which "docker load" reads.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"path"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	log.SetFlags(0)
	version := flag.String("version", "", "Caisson's version, and the image's tag")
	arch := flag.String("arch", "", "the layers' processor, as Go names it")
	created := flag.Int64("created", 0, "the image's time, in `seconds` since 1970")
	out := flag.String("out", "", "the `folder` to write")
	flag.Parse()

	image, err := assemble(configuration(*version, *arch, time.Unix(*created, 0).UTC()), flag.Args())
	if err == nil {
		err = write(*out, image, strings.ReplaceAll(*version, "+", "_"))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func configuration(version, arch string, created time.Time) *v1.ConfigFile {
	return &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"caisson"},
			// On loopback, since to listen beyond it the operator must choose TLS or waive it.
			Cmd: []string{"serve", "--policy=/etc/caisson/policy.yaml"},
			Env: []string{
				"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
				"CAISSON_DATA=/var/lib/caisson", "CAISSON_CACHE=/var/cache/caisson", "PIP_NO_CACHE_DIR=1",
			},
			ExposedPorts: map[string]struct{}{"7766/tcp": {}},
			Volumes:      map[string]struct{}{"/var/lib/caisson": {}, "/var/cache/caisson": {}, "/var/log/caisson": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title":   "Caisson",
				"org.opencontainers.image.version": version,
			},
		},
	}
}

func assemble(config *v1.ConfigFile, layerFiles []string) (v1.Image, error) {
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	if err != nil {
		return nil, err
	}
	for _, file := range layerFiles {
		layer, err := tarball.LayerFromFile(file, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: config.Created}}); err != nil {
			return nil, err
		}
	}
	return image, nil
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func write(folder string, image v1.Image, tag string) error {
	written, err := layout.Write(folder, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": "localhost/caisson:" + tag}
	if err := written.AppendImage(image, layout.WithAnnotations(names)); err != nil {
		return err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	forDocker := tarball.Descriptor{Config: blobPath(manifest.Config.Digest), RepoTags: []string{"localhost/caisson:" + tag}}
	for _, layer := range manifest.Layers {
		forDocker.Layers = append(forDocker.Layers, blobPath(layer.Digest))
	}
	encoded, err := json.Marshal(tarball.Manifest{forDocker})
	if err != nil {
		return err
	}
	return written.WriteFile("manifest.json", encoded, 0o644)
}
