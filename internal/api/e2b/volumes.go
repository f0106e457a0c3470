package e2b

import (
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

// uploadStall is how long an upload to a volume may send nothing, while it holds part of the quota.
const uploadStall = 5 * time.Minute

// Volume is one in E2B's form. A list has no tokens.
type Volume struct {
	ID    string `json:"volumeID"`
	Name  string `json:"name"`
	Token string `json:"token,omitempty"`
}

func (d door) registerVolumes(mux *http.ServeMux) {
	mux.Handle("POST /volumes", d.Keyed(http.StatusCreated, d.createVolume))
	mux.Handle("GET /volumes", d.Keyed(http.StatusOK, d.listVolumes))
	mux.Handle("GET /volumes/{id}", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		v, err := d.Control.Volume(r.Context(), by, r.PathValue("id"), false)
		return d.withVolumeToken(by, v, err)
	}))
	mux.Handle("DELETE /volumes/{id}", d.Keyed(http.StatusNoContent, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		return nil, d.Control.DeleteVolume(r.Context(), by, r.PathValue("id"))
	}))

	const content = " /volumecontent/{id}/"
	mux.Handle("GET"+content+"file", d.inVolume(readVolumeFile))
	mux.Handle("PUT"+content+"file", d.inVolume(writeVolumeFile))
	mux.Handle("GET"+content+"dir", d.inVolume(listVolumeDir))
	mux.Handle("POST"+content+"dir", d.inVolume(makeVolumeDir))
	mux.Handle("GET"+content+"path", d.inVolume(statVolumePath))
	mux.Handle("PATCH"+content+"path", d.inVolume(changeVolumePath))
	mux.Handle("DELETE"+content+"path", d.inVolume(removeVolumePath))
}

func (d door) withVolumeToken(by control.Principal, v control.Volume, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return Volume{v.ID, v.Name, d.Control.VolumeToken(by, v)}, nil
}

func (d door) createVolume(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body Volume
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	v, err := d.Control.CreateVolume(r.Context(), by, body.Name, control.VolumeSettings{})
	return d.withVolumeToken(by, v, err)
}

func (d door) listVolumes(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	all, err := d.Control.Volumes(r.Context(), by, false)
	listed := make([]Volume, len(all))
	for i, v := range all {
		listed[i] = Volume{ID: v.ID, Name: v.Name}
	}
	return listed, err
}

// volumeCall is a request for a volume's content.
type volumeCall struct {
	w       http.ResponseWriter
	r       *http.Request
	content *control.VolumeContent

	path   string
	depth  int
	change volume.AttrChange
	force  bool
}

func (c *volumeCall) parse(rawQuery string) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "the query is not properly encoded")
	}
	var depth *uint32
	for name, into := range map[string]**uint32{"mode": &c.change.Mode, "uid": &c.change.UID, "gid": &c.change.GID, "depth": &depth} {
		if query.Has(name) {
			number, err := strconv.ParseUint(query.Get(name), 10, 32)
			if err != nil {
				return fault.New(fault.Invalid, "%s must be a decimal number that is not negative, not %.32q", name, query.Get(name))
			}
			*into = new(uint32(number))
		}
	}
	if c.path, c.depth = query.Get("path"), 1; depth != nil {
		c.depth = int(*depth)
	}
	if query.Has("force") {
		if c.force, err = strconv.ParseBool(query.Get("force")); err != nil {
			return fault.New(fault.Invalid, "force must be true or false")
		}
	}
	return nil
}

func (c *volumeCall) answer(status int, value any, err error) error {
	if err == nil {
		httpio.WriteJSON(c.w, status, value)
	}
	return err
}

// inVolume wraps a route that takes a volume's token. The route returns an error only if it has written nothing.
func (d door) inVolume(route func(*volumeCall) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		content, err := d.Control.EnterVolume(r.Context(), r.PathValue("id"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if err == nil {
			defer content.Close()
			var done func()
			r, done = httpio.While(w, r, content.Until())
			defer done()
			call := &volumeCall{w: w, r: r, content: content}
			if err = call.parse(r.URL.RawQuery); err == nil {
				err = route(call)
			}
		}
		if err != nil {
			// Here E2B's code is a string.
			f := d.Public(r, err)
			status := httpio.Status(w, f)
			httpio.WriteJSON(w, status, map[string]string{"code": strconv.Itoa(status), "message": f.Message})
		}
	}
}

func readVolumeFile(c *volumeCall) error {
	begun := false
	err := c.content.Read(c.r.Context(), c.path, func(size int64) io.Writer {
		begun = true
		httpio.MarkAsDownload(c.w)
		c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		return c.w
	})
	if begun {
		return nil // if it failed or the file has shrunk, the client sees that the length is not met
	}
	return err
}

func writeVolumeFile(c *volumeCall) error {
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return fault.New(fault.Unsupported, "an upload to a volume cannot have a Content-Encoding")
	}
	entry, err := c.content.Write(c.path, httpio.SteadyBodyWithin(c.w, c.r, uploadStall), c.r.ContentLength, c.change, c.force)
	if err != nil && c.r.Header.Get("Expect") == "" {
		// Node's fetch reports a connection that closes under its upload, and not the answer.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(2 * time.Second))
		_, _ = io.Copy(io.Discard, c.r.Body)
	}
	return c.answer(http.StatusCreated, entry, err)
}

func listVolumeDir(c *volumeCall) error {
	entries, err := c.content.List(c.path, c.depth)
	return c.answer(http.StatusOK, entries, err)
}

func makeVolumeDir(c *volumeCall) error {
	entry, err := c.content.MakeDir(c.path, c.change, c.force)
	return c.answer(http.StatusCreated, entry, err)
}

func statVolumePath(c *volumeCall) error {
	entry, err := c.content.Stat(c.path)
	return c.answer(http.StatusOK, entry, err)
}

func changeVolumePath(c *volumeCall) error {
	if err := httpio.ReadJSON(c.w, c.r, maxControlBody, &c.change); err != nil {
		return err
	}
	entry, err := c.content.SetAttrs(c.path, c.change)
	return c.answer(http.StatusOK, entry, err)
}

func removeVolumePath(c *volumeCall) error {
	err := c.content.Remove(c.path)
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
