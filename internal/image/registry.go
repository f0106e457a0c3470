package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	parallelLayers = 3
	downloadTries  = 3
	reportEvery    = 2 * time.Second
)

// Access is how a registry is reached, and as whom.
type Access struct {
	Transport http.RoundTripper
	// Docker uses the credentials and helpers of this process's user, unless there is a Login.
	Docker bool
	Login  Login
}

// Login is a caller's own.
type Login struct{ Username, Password string }

// Pulled is an image, and the digest that its reference stood for.
type Pulled struct {
	Digest   string   `json:"digest"`
	Manifest Manifest `json:"manifest"`
}

// pullKey has the credentials in it, so that what one could pull is not handed to another.
func pullKey(ref policy.ImageRef, access Access) string {
	if ref.Registry == "" {
		return Key("import", ref.Digest)
	}
	return Key("pull", ref, access.Docker, access.Login)
}

// Pull fetches what the store lacks of an image. Unless withLayers is set, a flattened image will
// do. A tag is looked up each time, and if the registry is down its last answer stands.
func (s *Session) Pull(ctx context.Context, ref policy.ImageRef, access Access, withLayers bool) (Pulled, error) {
	last, usable := Recall[Pulled](s, pullKey(ref, access))
	if usable {
		_, flat := s.Flattened(last.Manifest)
		usable = flat && !withLayers || s.Has(last.Manifest.Layers...)
	}
	if usable && ref.Digest != "" {
		return last, nil
	}
	if ref.Registry == "" {
		return Pulled{}, fault.New(fault.NotFound, "it has not been imported, or has left the cache: run \"caisson template prefetch\" on its file")
	}
	r, err := newRepository(ref, access)
	if err != nil {
		return Pulled{}, err
	}
	pulled := last
	if usable {
		var head *v1.Descriptor
		if head, err = r.puller.Head(ctx, r.named); fault.Is(r.explain(err), fault.Unavailable) {
			s.report("using the copy in the cache, since %v", r.explain(err))
			return last, nil
		}
		usable = err == nil && head.Digest.String() == last.Digest
	}
	if !usable {
		if pulled, err = s.fetch(ctx, r); err != nil {
			return Pulled{}, err
		}
		err = Remember(s, pullKey(ref, access), pulled)
	}
	if _, known := Recall[Pulled](s, pullKey(ref.Pinned(pulled.Digest), access)); !known && err == nil {
		err = Remember(s, pullKey(ref.Pinned(pulled.Digest), access), pulled)
	}
	return pulled, err
}

type repository struct {
	named  name.Reference
	puller *remote.Puller
	// anonymous is set where no credentials were to be had.
	anonymous bool
}

func newRepository(ref policy.ImageRef, access Access) (*repository, error) {
	named, err := name.ParseReference(ref.String())
	if err != nil {
		return nil, err
	}
	login := authn.Anonymous
	if access.Login != (Login{}) {
		login = &authn.Basic{Username: access.Login.Username, Password: access.Login.Password}
	} else if access.Docker {
		if login, err = authn.DefaultKeychain.Resolve(named.Context()); err != nil {
			return nil, errors.Join(fault.New(fault.Unavailable, "Docker's config.json could not be read, or its credential helper failed"), err)
		}
	}
	puller, err := remote.NewPuller(remote.WithTransport(shortDocuments{access.Transport}), remote.WithAuth(login), remote.WithUserAgent("caisson"))
	return &repository{named, puller, login == authn.Anonymous}, err
}

// shortDocuments cuts every answer but a blob's. The library would hold far more in memory.
type shortDocuments struct{ inner http.RoundTripper }

func (t shortDocuments) RoundTrip(r *http.Request) (*http.Response, error) {
	first := r
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	response, err := t.inner.RoundTrip(r)
	if err == nil && (path.Base(path.Dir(first.URL.Path)) != "blobs" || response.StatusCode != http.StatusOK) {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDocument)
	}
	return response, err
}

// explain passes on a registry's status, and none of its words: they may be those of any server.
func (r *repository) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	refusal, answered := errors.AsType[*transport.Error](err)
	known, isFault := fault.As(err)
	switch {
	case isFault && !answered:
		return known
	case !answered:
		return errors.Join(fault.New(fault.Invalid, "the registry's answer is not valid, does not match its digest, or leads to a private address"), err)
	case refusal.StatusCode == http.StatusNotFound:
		return fault.New(fault.NotFound, "the registry does not have it")
	case refusal.StatusCode != http.StatusUnauthorized && refusal.StatusCode != http.StatusForbidden:
		return fault.New(fault.Unavailable, "the registry answered with status %d", refusal.StatusCode)
	case r.anonymous:
		return fault.New(fault.Forbidden, "the registry does not have it, or wants a login: that takes \"docker login\" "+
			"as the user that runs Caisson and, for callers, images.credentials in the policy")
	}
	return fault.New(fault.Forbidden, "the registry does not have it, or refused the credentials")
}

func (r *repository) openBlob(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
	// By digest alone, which ignores any URL that a manifest gives for it. Reading checks the digest.
	layer, err := r.puller.Layer(ctx, r.named.Context().Digest(blob.Digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	content, err := layer.Compressed()
	return content, r.explain(err)
}

func (r *repository) hasBlob(ctx context.Context, blob v1.Descriptor) bool {
	layer, err := r.puller.Layer(ctx, r.named.Context().Digest(blob.Digest.String()))
	if err == nil {
		_, err = layer.Size() // a HEAD request
	}
	return err == nil
}

func (s *Session) fetch(ctx context.Context, r *repository) (Pulled, error) {
	top, err := r.puller.Get(ctx, r.named)
	if err != nil {
		return Pulled{}, r.explain(err)
	}
	manifest, err := descend(top.Manifest, func(child v1.Descriptor) ([]byte, error) {
		got, err := r.puller.Get(ctx, r.named.Context().Digest(child.Digest.String()))
		if err != nil {
			return nil, r.explain(err)
		}
		return got.Manifest, nil
	})
	if err != nil {
		return Pulled{}, err
	}
	config, err := readDocument(r.openBlob(ctx, manifest.Config))
	if err != nil {
		return Pulled{}, About("its configuration", err)
	}
	pulled := Pulled{Digest: DigestOf(top.Manifest)}
	if pulled.Manifest, err = ParseConfig(config); err != nil {
		return Pulled{}, err
	}
	if len(manifest.Layers) != len(pulled.Manifest.Layers) {
		return Pulled{}, errLayerCount
	}
	return pulled, s.fetchLayers(ctx, r, manifest.Layers, pulled.Manifest.Layers)
}

var errLayerCount = fault.New(fault.Invalid, "it is not a container image: its manifest and its configuration list different layers")

func readDocument(content io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer content.Close()
	encoded, err := io.ReadAll(io.LimitReader(content, maxDocument+1))
	if len(encoded) > maxDocument {
		return nil, fault.New(fault.TooLarge, "it is larger than 4MiB")
	}
	return encoded, unreadable(err)
}

func (s *Session) fetchLayers(ctx context.Context, r *repository, blobs []v1.Descriptor, layers []Layer) error {
	b, stated := s.newBudget(), int64(s.Limits.Size)
	for _, blob := range blobs {
		if blob.Size < 0 || blob.Size > stated {
			return b.spent
		}
		stated -= blob.Size
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, layer := range layers {
		if !slices.Contains(layers[:i], layer) {
			label := fmt.Sprintf("layer %d/%d", i+1, len(layers))
			group.Go(func() error { return About(label, s.fetchLayer(ctx, r, blobs[i], layer, b, label)) })
		}
	}
	return cmp.Or(group.Wait(), s.CheckSize(layers))
}

func (s *Session) fetchLayer(ctx context.Context, r *repository, blob v1.Descriptor, layer Layer, b *budget, label string) error {
	unlock, err := s.lock(ctx, "layer", layer.Digest)
	if err != nil {
		return err
	}
	defer unlock()
	// To name a layer's digest is not to have it. A registry must have shown the bytes once, and must
	// say that this repository has them: it takes a manifest with a foreign layer unchecked.
	proof := Key("blob", r.named.Context().RegistryStr(), blob.Digest, layer)
	if _, shown := Recall[bool](s, proof); shown && s.Has(layer) && r.hasBlob(ctx, blob) {
		return nil
	}
	release, err := take(ctx, downloadSlots)
	if err != nil {
		return err
	}
	defer release()
	for try := 1; ; try++ {
		content, err := r.openBlob(ctx, blob)
		if err != nil {
			return err
		}
		meter := &meter{source: content, size: blob.Size, report: func(text string) { s.report("%s: %s", label, text) }}
		_, err = s.putLayer(layer.Digest, b, meter)
		content.Close()
		if err == nil {
			return Remember(s, proof, true)
		}
		if !meter.broken || try == downloadTries || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		s.report("%s: the download broke off; trying again", label)
	}
}

// meter reports on a download, and holds it to its stated size.
type meter struct {
	source     io.Reader
	size, read int64
	report     func(text string)
	reported   time.Time
	broken     bool
}

func (m *meter) Read(p []byte) (int, error) {
	if m.reported.IsZero() {
		m.reported = time.Now()
		m.report("downloading " + humanize.Bytes(uint64(m.size)))
	}
	n, err := m.source.Read(p)
	if m.read += int64(n); m.read > m.size {
		return 0, fault.New(fault.Invalid, "it is larger than its manifest says")
	}
	if time.Since(m.reported) > reportEvery {
		m.reported = time.Now()
		m.report(humanize.Bytes(uint64(m.read)) + " of " + humanize.Bytes(uint64(m.size)))
	}
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader requires
		if m.broken = m.read < m.size; !m.broken {
			return n, fault.New(fault.Invalid, "its content does not match its digest")
		}
	}
	return n, err
}
