package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const volumeContent = "/volumecontent/"

// VolumeInfo names a volume.
type VolumeInfo struct {
	ID   string `json:"volumeID"`
	Name string `json:"name"`
}

// Volume is a folder that outlasts sandboxes, and that several can [Mount]. Its
// files can be reached with no sandbox. Paths start at its root.
type Volume struct {
	client *Client
	info   VolumeInfo
	token  string
}

// VolumeOptions describe a new volume.
type VolumeOptions struct {
	// Name has letters, digits, - and _.
	Name string
}

// CreateVolume makes an empty volume.
func (c *Client) CreateVolume(ctx context.Context, options VolumeOptions) (*Volume, error) {
	return c.openVolume(ctx, request{method: http.MethodPost, path: "/volumes", json: object{"name": options.Name}})
}

// Volumes lists the volumes.
func (c *Client) Volumes(ctx context.Context) ([]VolumeInfo, error) {
	var all []VolumeInfo
	for info, err := range pages[VolumeInfo](ctx, c, "/volumes", nil) {
		if err != nil {
			return nil, err
		}
		all = append(all, info)
	}
	return all, nil
}

// OpenVolume returns the volume of that name.
func (c *Client) OpenVolume(ctx context.Context, name string) (*Volume, error) {
	all, err := c.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, info := range all {
		if info.Name == name {
			return c.openVolume(ctx, request{method: http.MethodGet, path: "/volumes/" + segment(info.ID)})
		}
	}
	return nil, &APIError{Status: http.StatusNotFound, Message: fmt.Sprintf("volume %q was not found", name)}
}

func (c *Client) openVolume(ctx context.Context, r request) (*Volume, error) {
	var answer struct {
		VolumeInfo
		Token string
	}
	if err := c.call(ctx, r, &answer); err != nil {
		return nil, err
	}
	return &Volume{c, answer.VolumeInfo, answer.Token}, nil
}

// Info names the volume.
func (v *Volume) Info() VolumeInfo { return v.info }

// Destroy deletes the volume, with all its files.
func (v *Volume) Destroy(ctx context.Context) error {
	return v.client.call(ctx, request{method: http.MethodDelete, path: "/volumes/" + segment(v.info.ID)}, nil)
}

func (v *Volume) request(method, kind, path string) request {
	return request{
		method: method, path: volumeContent + segment(v.info.ID) + "/" + kind,
		query: url.Values{"path": {path}}, header: http.Header{"Authorization": {"Bearer " + v.token}},
	}
}

// Open is as [Files.Open].
func (v *Volume) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := v.client.send(ctx, v.request(http.MethodGet, "file", path))
	if err != nil {
		return nil, err
	}
	return download{response.Body, func(err error) error { return v.client.broken(ctx, err) }}, nil
}

// Write is as [Files.Write].
func (v *Volume) Write(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	r := v.request(http.MethodPut, "file", path)
	r.upload = content
	r.header.Set("Content-Type", "application/octet-stream")
	r.query.Set("force", "true")
	if options.Executable {
		r.query.Set("mode", strconv.Itoa(0o755))
	}
	return v.client.call(ctx, r, nil)
}

type volumeEntry struct {
	Name, Path, Type, Target string
	Size                     int64
	Mode                     fs.FileMode
	UID, GID                 int64
	MTime                    time.Time
}

func (e volumeEntry) entry() Entry {
	kind := map[string]fs.FileMode{"directory": fs.ModeDir, "symlink": fs.ModeSymlink, "unknown": fs.ModeIrregular}[e.Type]
	return Entry{
		Name: e.Name, Path: e.Path, Size: e.Size, Mode: e.Mode.Perm() | kind, Modified: e.MTime, Target: e.Target,
		Owner: strconv.FormatInt(e.UID, 10), Group: strconv.FormatInt(e.GID, 10),
	}
}

// Stat is as [Files.Stat].
func (v *Volume) Stat(ctx context.Context, path string) (Entry, error) {
	var answer volumeEntry
	if err := v.client.call(ctx, v.request(http.MethodGet, "path", path), &answer); err != nil {
		return Entry{}, err
	}
	return answer.entry(), nil
}

// List is as [Files.List].
func (v *Volume) List(ctx context.Context, path string) ([]Entry, error) {
	var answer []volumeEntry
	err := v.client.call(ctx, v.request(http.MethodGet, "dir", path), &answer)
	var entries []Entry
	for _, e := range answer {
		entries = append(entries, e.entry())
	}
	return entries, err
}

// Mkdir is as [Files.Mkdir].
func (v *Volume) Mkdir(ctx context.Context, path string) error {
	r := v.request(http.MethodPost, "dir", path)
	r.query.Set("force", "true")
	return v.client.call(ctx, r, nil)
}

// Remove is as [Files.Remove].
func (v *Volume) Remove(ctx context.Context, path string) error {
	if err := v.client.call(ctx, v.request(http.MethodDelete, "path", path), nil); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
