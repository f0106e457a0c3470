package control

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	// maxUnderway bounds the pulls, uploads and builds that run or wait.
	maxUnderway = 1024
	// maxForCreates is higher, so that a full queue of builds stops no sandbox from starting.
	maxForCreates = 2 * maxUnderway
)

// begin counts work that may outlive its caller. Call done when it ends.
func (t *templates) begin(most int) (done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closing.Err() != nil {
		return nil, fault.New(fault.Unavailable, "Caisson is shutting down")
	}
	if t.underway >= most {
		return nil, fault.New(fault.Busy, "%d pulls and builds are already under way", t.underway)
	}
	t.underway++
	t.work.Add(1)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.underway--
		t.work.Done()
	}, nil
}

// withSession does some work on the image store, until it, its caller or control ends.
func (t *templates) withSession(ctx context.Context, progress func(string), work func(context.Context, *image.Session) error) error {
	return t.withSessionAmong(ctx, maxUnderway, progress, work)
}

func (t *templates) withSessionAmong(ctx context.Context, most int, progress func(string), work func(context.Context, *image.Session) error) error {
	done, err := t.begin(most)
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.closing, cancel)()
	session, err := t.images.Begin(progress)
	if err != nil {
		return err
	}
	defer session.Close()
	return image.Explain(work(ctx, session))
}

// shared prepares a template once for all who ask at the time. It goes on if they leave, so that a
// client which timed out finds it further along.
func (c *Control) shared(ctx context.Context, key, subject string, prepare func(context.Context, *image.Session) (template.Template, error)) (template.Template, error) {
	t := &c.templates
	result := t.fetches.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), t.images.Limits.Build)
		defer cancel()
		var prepared template.Template
		err := t.withSessionAmong(ctx, maxForCreates, func(line string) { fmt.Fprintf(t.progress, "%s: %s\n", subject, line) },
			func(ctx context.Context, session *image.Session) (err error) {
				prepared, err = prepare(ctx, session)
				return err
			})
		return prepared, err
	})
	select {
	case r := <-result:
		return r.Val.(template.Template), r.Err
	case <-ctx.Done():
		return template.Template{}, ctx.Err()
	}
}

func (c *Control) imageAsTemplate(ctx context.Context, by Principal, name string, notFound error) (template.Template, error) {
	ref, err := image.ParseReference(name)
	if err != nil {
		return template.Template{}, notFound
	}
	// To a client it may as well be a snapshot or a template that has gone.
	if err := c.policy().Images.Check(ref, by.IsOperator()); err != nil {
		return template.Template{}, fault.New(fault.NotFound, "template %.200q not found, and %v", name, err)
	}
	return c.shared(ctx, image.Key(by, ref), "image "+ref.String(), func(ctx context.Context, session *image.Session) (template.Template, error) {
		pulled, flat, err := c.pullFlat(ctx, session, by, ref)
		t := templateOf(ref.Pinned(pulled.Digest).String(), flat, pulled.Manifest.Config)
		t.OneOff = true
		return t, err
	})
}

func (c *Control) pullFlat(ctx context.Context, session *image.Session, by Principal, ref policy.ImageRef) (image.Pulled, image.Flat, error) {
	pulled, err := c.pull(ctx, session, by, ref, image.Login{}, false)
	if err != nil {
		return pulled, image.Flat{}, err
	}
	flat, err := session.Flatten(ctx, pulled.Manifest)
	return pulled, flat, image.About("image "+ref.String(), err)
}

// pull takes every decision on an image.
func (c *Control) pull(ctx context.Context, session *image.Session, by Principal, ref policy.ImageRef, login image.Login, withLayers bool) (image.Pulled, error) {
	rules, operator := &c.policy().Images, by.IsOperator()
	if err := rules.Check(ref, operator); err != nil {
		c.note(by.event("image.refused", audit.Details{"image": ref.String(), "reason": outcomeOf(err)}))
		return image.Pulled{}, err
	}
	named, _ := netaddr.ParseEndpoint(ref.Registry, 0)
	transport := c.dialer.Registry(func(to netaddr.Endpoint) bool { return rules.IsPrivate(to) || operator && to.Host == named.Host })
	defer transport.CloseIdleConnections()
	access := image.Access{Transport: transport, Docker: operator || rules.LendsCredentials(ref), Login: login}
	if err := c.record(by.event("image.pull", audit.Details{"image": ref.String(), "hostCredentials": access.Docker && login == image.Login{}})); err != nil {
		return image.Pulled{}, err
	}
	pulled, err := c.pullAnywhere(ctx, session, ref, access, withLayers)
	if err == nil {
		err = checkEnv(pulled.Manifest.Config.Env)
	}
	if err != nil {
		if _, known := fault.As(err); known && strings.Contains(err.Error(), "\n") { // its cause is not for the caller
			c.log.Warn("a pull failed", "image", ref.String(), "error", err)
		}
		c.note(by.event("image.failed", audit.Details{"image": ref.String(), "reason": outcomeOf(err)}))
		return pulled, image.About("image "+ref.String(), err)
	}
	return pulled, c.record(by.event("image.pulled", audit.Details{"image": ref.String(), "digest": pulled.Digest}))
}

// Image is one that is ready in the cache.
type Image struct {
	// Template is what to create a sandbox from: the reference, pinned to Digest if the policy allows that.
	Template string `json:"template"`
	Digest   string `json:"digest"`
	Size     int64  `json:"sizeBytes"`
	// Command is its ENTRYPOINT and CMD.
	Command []string `json:"command,omitempty"`
}

// Prefetch pulls and flattens an image, so that a sandbox can start from it at once.
func (c *Control) Prefetch(ctx context.Context, by Principal, reference string, progress func(line string)) (ready Image, _ error) {
	if err := c.require(by, Agent, "fetching an image"); err != nil {
		return ready, err
	}
	ref, err := image.ParseReference(reference)
	if err != nil {
		return ready, err
	}
	err = c.templates.withSession(ctx, progress, func(ctx context.Context, session *image.Session) error {
		pulled, flat, err := c.pullFlat(ctx, session, by, ref)
		if pinned := ref.Pinned(pulled.Digest); c.policy().Images.Check(pinned, by.IsOperator()) == nil {
			ref = pinned
		}
		ready = Image{ref.String(), pulled.Digest, flat.Size, pulled.Manifest.Config.Command()}
		return err
	})
	return ready, err
}

// Imported is an image whose configuration has arrived.
type Imported struct {
	Reference string `json:"reference"`
	// Missing lists the layers that must be sent before it can be used.
	Missing []string `json:"missing"`
}

// ImportImage takes an image's OCI configuration. It is for the operator, since it can name any layer in the cache.
func (c *Control) ImportImage(ctx context.Context, by Principal, config []byte) (imported Imported, _ error) {
	if err := c.requireOperator(by, "importing an image from a file"); err != nil {
		return imported, err
	}
	if c.isFront() {
		return c.importOnFront(ctx, by, config)
	}
	err := c.templates.withSession(ctx, func(string) {}, func(_ context.Context, session *image.Session) error {
		if err := c.record(by.event("image.import", audit.Details{"image": image.DigestOf(config)})); err != nil {
			return err
		}
		reference, missing, err := session.Import(config)
		imported = Imported{reference, []string{}}
		for _, layer := range missing {
			imported.Missing = append(imported.Missing, layer.Digest)
		}
		return image.About("the image", err)
	})
	return imported, err
}

// ImportLayer takes a layer, by the SHA-256 that it has uncompressed.
func (c *Control) ImportLayer(ctx context.Context, by Principal, digest string, content io.Reader) error {
	if err := c.requireOperator(by, "importing an image from a file"); err != nil {
		return err
	}
	if err := (image.Layer{Digest: digest}).Check(); err != nil {
		return err
	}
	if err := c.record(by.event("image.layer", audit.Details{"layer": audit.Text(digest)})); err != nil {
		return err
	}
	return c.templates.withSession(ctx, func(string) {}, func(ctx context.Context, session *image.Session) error {
		layer, err := session.PutLayer(digest, content)
		if err == nil {
			err = c.sendLayers(ctx, session, LayerPrefix+digest, layer)
		}
		return image.About(fmt.Sprintf("layer %.12s", digest), err)
	})
}
