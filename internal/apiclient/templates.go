package apiclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// Prefetch has an image made ready, and passes on each line of progress.
func (c *Client) Prefetch(ctx context.Context, reference string, progress func(line string)) (control.Image, error) {
	body, _ := json.Marshal(admin.PrefetchRequest{Reference: reference})
	response, err := c.send(ctx, http.MethodPost, admin.Prefix+"/images/prefetch", c.keyed(), bytes.NewReader(body))
	if err != nil {
		return control.Image{}, err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event admin.PrefetchEvent
		switch err := events.Decode(&event); {
		case err != nil:
			return control.Image{}, fmt.Errorf("the server's answer broke off: %w", err)
		case event.Image != nil:
			return *event.Image, nil
		case event.Error != "":
			return control.Image{}, &Error{Message: event.Error}
		}
		progress(event.Progress)
	}
}

// ImportImage sends an image's configuration byte for byte, since its digest names the image.
func (c *Client) ImportImage(ctx context.Context, config []byte) (imported control.Imported, _ error) {
	err := c.receive(ctx, http.MethodPost, admin.Prefix+"/images", c.keyed(), bytes.NewReader(config), &imported)
	return imported, err
}

// ImportLayer sends a layer that ImportImage found missing.
func (c *Client) ImportLayer(ctx context.Context, digest string, write func(io.Writer) error) error {
	return c.putStream(ctx, admin.Prefix+"/images/layers/"+digest, c.keyed(), write)
}

// putStream reports a failure to make the body as that, and not as one of the connection.
func (c *Client) putStream(ctx context.Context, path string, header http.Header, write func(io.Writer) error) error {
	body, sink := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(sink)
		sink.CloseWithError(err)
		written <- err
	}()
	err := c.receive(ctx, http.MethodPut, path, header, body, nil)
	body.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// Templates lists the team's.
func (c *Client) Templates(ctx context.Context) ([]e2b.Template, error) {
	return call[[]e2b.Template](ctx, c, http.MethodGet, "/templates", nil)
}

// DeleteTemplate removes a template, or one tag of it.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.remove(ctx, "/templates/"+url.PathEscape(name))
}

// TemplateBuild is a build on a server.
type TemplateBuild struct {
	e2b.RequestedBuild
	client *Client
}

// RequestBuild makes a build that waits to be started.
func (c *Client) RequestBuild(ctx context.Context, request e2b.BuildRequest) (TemplateBuild, error) {
	requested, err := call[e2b.RequestedBuild](ctx, c, http.MethodPost, "/v3/templates", request)
	return TemplateBuild{requested, c}, err
}

func (b TemplateBuild) path() string { return "/templates/" + b.TemplateID + "/builds/" + b.BuildID }

// Upload sends a tar file that the build's steps then know by a hash.
func (b TemplateBuild) Upload(ctx context.Context, hash string, write func(io.Writer) error) error {
	offer, err := call[e2b.UploadOffer](ctx, b.client, http.MethodGet, "/templates/"+b.TemplateID+"/files/"+hash, nil)
	if err != nil {
		return err
	}
	return b.client.putStream(ctx, e2b.UploadPath+path.Base(offer.URL), http.Header{}, write)
}

// Start starts it.
func (b TemplateBuild) Start(ctx context.Context, start e2b.BuildStart) error {
	return b.client.exchange(ctx, http.MethodPost, "/v2"+b.path(), b.client.keyed(), start, nil)
}

// Status returns how far it has come, with its log from a line on.
func (b TemplateBuild) Status(ctx context.Context, offset int) (e2b.BuildStatus, error) {
	return call[e2b.BuildStatus](ctx, b.client, http.MethodGet, fmt.Sprint(b.path(), "/status?logsOffset=", offset), nil)
}

// Cancel stops it.
func (b TemplateBuild) Cancel(ctx context.Context) error {
	return b.client.exchange(ctx, http.MethodPost, admin.Prefix+b.path()+"/cancel", b.client.keyed(), nil, nil)
}
