package apiclient

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// CreateVolume makes a volume.
func (c *Client) CreateVolume(ctx context.Context, request admin.VolumeRequest) (control.Volume, error) {
	return call[control.Volume](ctx, c, http.MethodPost, admin.Prefix+"/volumes", request)
}

// Volumes lists the volumes, with how full each is.
func (c *Client) Volumes(ctx context.Context) ([]control.Volume, error) {
	return call[[]control.Volume](ctx, c, http.MethodGet, admin.Prefix+"/volumes", nil)
}

// Volume describes one, by its name or its ID.
func (c *Client) Volume(ctx context.Context, name string) (control.Volume, error) {
	return call[control.Volume](ctx, c, http.MethodGet, admin.Prefix+"/volumes/"+url.PathEscape(name), nil)
}

// SetVolume changes a volume's quota, or whether it is read-only.
func (c *Client) SetVolume(ctx context.Context, name string, settings control.VolumeSettings) (control.Volume, error) {
	return call[control.Volume](ctx, c, http.MethodPatch, admin.Prefix+"/volumes/"+url.PathEscape(name), settings)
}

// DeleteVolume removes a volume and its files.
func (c *Client) DeleteVolume(ctx context.Context, name string) error {
	return c.remove(ctx, "/volumes/"+url.PathEscape(name))
}

// VolumeFiles is the content of a volume.
type VolumeFiles struct {
	client *Client
	volume e2b.Volume
}

// VolumeFiles fetches a volume's token.
func (c *Client) VolumeFiles(ctx context.Context, name string) (VolumeFiles, error) {
	volume, err := call[e2b.Volume](ctx, c, http.MethodGet, "/volumes/"+url.PathEscape(name), nil)
	return VolumeFiles{c, volume}, err
}

func (v VolumeFiles) route(kind, path string) string {
	return "/volumecontent/" + url.PathEscape(v.volume.ID) + "/" + kind + "?path=" + url.QueryEscape(path)
}

func (v VolumeFiles) header() http.Header {
	return http.Header{"Authorization": {"Bearer " + v.volume.Token}}
}

// Stat describes a path.
func (v VolumeFiles) Stat(ctx context.Context, path string) (entry control.VolumeEntry, err error) {
	err = v.client.exchange(ctx, http.MethodGet, v.route("path", path), v.header(), nil, &entry)
	return entry, err
}

// List returns the entries of a folder.
func (v VolumeFiles) List(ctx context.Context, path string) (entries []control.VolumeEntry, err error) {
	err = v.client.exchange(ctx, http.MethodGet, v.route("dir", path), v.header(), nil, &entries)
	return entries, err
}

// MakeDir makes a folder and its parents, unless they exist.
func (v VolumeFiles) MakeDir(ctx context.Context, path string) error {
	return v.client.exchange(ctx, http.MethodPost, v.route("dir", path)+"&force=true", v.header(), nil, nil)
}

// Remove removes a file, or a folder with all that is in it.
func (v VolumeFiles) Remove(ctx context.Context, path string) error {
	return v.client.exchange(ctx, http.MethodDelete, v.route("path", path), v.header(), nil, nil)
}

// Open returns a file's content, for the caller to close.
func (v VolumeFiles) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	return v.client.download(ctx, v.route("file", path), v.header())
}

// Write creates or replaces a file, and makes its parents.
func (v VolumeFiles) Write(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	route := fmt.Sprintf("%s&force=true&mode=%d", v.route("file", path), mode.Perm())
	return v.client.receive(ctx, http.MethodPut, route, v.header(), io.NopCloser(content), nil)
}
