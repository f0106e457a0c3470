package template

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

func TestBaseStartsFromAnImageOnlyOfItsOwnRelease(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for _, suite := range []string{"bookworm", DebianSuite} {
		release, tree := "ID=debian\nVERSION_CODENAME="+suite+"\n", rootfs.New(10)
		var layer bytes.Buffer
		must(t, tree.Put("/etc/os-release", rootfs.NewFile(0o644, release)))
		must(t, tree.WriteLayer(&layer, nil, true))
		made, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
		must(t, err)
		tag, err := name.NewTag(server.Listener.Addr().String() + "/debian:" + suite)
		must(t, err)
		must(t, remote.Write(tag, made, remote.WithTransport(server.Client().Transport)))
		t.Setenv(baseImageVariable, tag.String())

		j := job{recipe: baseRecipe, work: t.TempDir(), step: func(string) {}}
		root, err := j.fetchBase(t.Context())
		if suite != DebianSuite {
			if !j.lacksDebianTools() || !strings.Contains(fmt.Sprint(err), "it is not Debian "+DebianSuite) {
				t.Errorf("%s gave %v", suite, err)
			}
			continue
		}
		must(t, err)
		must(t, os.Rename(root, filepath.Join(j.work, "image.tar")))
		must(t, j.pack(t.Context()))
		file, err := os.Open(j.image())
		must(t, err)
		defer file.Close()
		must(t, tree.Load(file))
		if got, _ := tree.ReadFile("/etc/os-release"); got != release {
			t.Errorf("the image has %q", got)
		}
	}
}
