package template

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

const (
	// baseImageVariable names the image that base starts from, in place of mmdebstrap's root.
	baseImageVariable = "CAISSON_BASE_IMAGE"
	defaultBaseImage  = "debian:" + DebianSuite + "-slim"
)

var defaultLimits = new(policy.Images).Limits()

// lacksDebianTools reports whether a job must be run by recipes/from-image.sh.
func (j job) lacksDebianTools() bool {
	lacks := func(program string) bool {
		_, err := exec.LookPath(program)
		return err != nil
	}
	return lacks("mkfs.erofs") || j.recipe.parent == nil && (lacks("mmdebstrap") || os.Getenv(baseImageVariable) != "")
}

// fetchBase returns a tar file of the Debian image's root. Only the operator names it, so it is
// fetched as the recipes fetch packages: by the host's own settings.
func (j job) fetchBase(ctx context.Context) (string, error) {
	name := cmp.Or(os.Getenv(baseImageVariable), defaultBaseImage)
	j.step("fetching " + name)
	// In the work directory, since the template's own layer takes its place.
	session, err := (&image.Store{Cache: filepath.Join(j.work, "base"), Limits: defaultLimits}).Begin(j.step)
	if err != nil {
		return "", err
	}
	defer session.Close()
	pulled, err := pullBase(ctx, session, name)
	var tree *rootfs.Tree
	if err == nil {
		tree, err = session.Tree(ctx, pulled.Manifest.Layers)
	}
	if err == nil && image.DebianSuite(tree) != DebianSuite {
		err = errors.New("it is not Debian " + DebianSuite)
	}
	if err != nil {
		return "", fmt.Errorf("the image %s: %w; %s can name another, or install mmdebstrap and erofs-utils", name, err, baseImageVariable)
	}
	j.step("starting from " + pulled.Digest)
	file, err := os.Create(filepath.Join(j.work, "base.tar"))
	if err != nil {
		return "", err
	}
	buffered := bufio.NewWriter(file)
	return file.Name(), errors.Join(tree.WriteLayer(buffered, nil, true), buffered.Flush(), file.Close())
}

func pullBase(ctx context.Context, session *image.Session, name string) (_ image.Pulled, err error) {
	if file, chosen, isFile := image.SplitPath(name); isFile {
		if name, err = session.ImportFile(ctx, file, chosen); err != nil {
			return image.Pulled{}, err
		}
	}
	ref, err := image.ParseReference(name)
	if err != nil {
		return image.Pulled{}, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	defer transport.CloseIdleConnections()
	return session.Pull(ctx, ref, image.Access{Transport: encryptedOnly{transport}, Docker: true}, true)
}

// encryptedOnly stops the library from falling back to cleartext on a private network.
type encryptedOnly struct{ inner http.RoundTripper }

func (t encryptedOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" && !netaddr.IsLoopback(r.URL.Hostname()) {
		return nil, fmt.Errorf("%s would be reached without TLS, which only a registry on loopback may be", r.URL.Host)
	}
	return t.inner.RoundTrip(r)
}

// pack makes the job's image of the tar file that recipes/from-image.sh leaves.
func (j job) pack(ctx context.Context) error {
	archive, err := os.Open(filepath.Join(j.work, "image.tar"))
	if err != nil {
		return err
	}
	defer archive.Close()
	size, err := archive.Seek(0, io.SeekEnd)
	tree := rootfs.New(defaultLimits.Files)
	if err == nil {
		err = tree.Extract(ctx, io.NewSectionReader(archive, 0, size))
	}
	if err != nil {
		return err
	}
	file, err := os.Create(j.image())
	if err != nil {
		return err
	}
	return errors.Join(rootfs.NewPacker(file).Pack(ctx, tree), file.Close())
}
