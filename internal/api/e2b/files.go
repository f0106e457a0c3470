package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Headers of an upload that are Caisson's own. Each takes the value "true".
const (
	ReadOnlyHeader   = "Caisson-Read-Only"
	ExecutableHeader = "Caisson-Executable"
)

// maxParts bounds the answer to one upload.
const maxParts = 10_000

var errNoPath = fault.New(fault.Invalid, "name the file in the query parameter path")

func (d door) registerFiles(mux *http.ServeMux) {
	mux.Handle("GET /files", d.inSandbox(d.WriteError, d.download))
	mux.Handle("POST /files", d.inSandbox(d.WriteError, d.upload))
}

func (d door) download(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	name := r.URL.Query().Get("path")
	if name == "" {
		return errNoPath
	}
	begun := false
	err := guest.ReadFile(r.Context(), wire.Path{Path: name, User: userOf(r)}, func(wire.Entry) io.Writer {
		httpio.MarkAsDownload(w)
		begun = true
		return w
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // a part must not pass for the whole
	}
	return err
}

type written struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

func (d door) upload(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return fault.New(fault.Unsupported, "Caisson does not support metadata on files")
		}
	}
	body, err := decompress(r)
	if err != nil {
		return err
	}
	files := []written{}
	write := func(name string, content io.Reader) error {
		if name == "" {
			return errNoPath
		}
		entry, err := guest.WriteFile(r.Context(), wire.WriteFile{
			Path:     wire.Path{Path: name, User: userOf(r)},
			ReadOnly: r.Header.Get(ReadOnlyHeader) == "true", Executable: r.Header.Get(ExecutableHeader) == "true",
		}, callerReader{content})
		files = append(files, written{path.Base(entry.Path), entry.Path, "file"})
		return err
	}

	name := r.URL.Query().Get("path")
	if kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = writeParts(multipart.NewReader(body, params["boundary"]), name, write)
	} else {
		err = write(name, body)
	}
	if err == nil {
		httpio.WriteJSON(w, http.StatusOK, files)
	}
	return err
}

// decompress needs no limit of its own: the guest's disk limit ends the upload.
func decompress(r *http.Request) (io.Reader, error) {
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, fault.New(fault.Invalid, "the body is not gzip, as its Content-Encoding says")
		}
		return body, nil
	default:
		return nil, fault.New(fault.Invalid, "the Content-Encoding %.64q is not supported: use gzip", encoding)
	}
}

func writeParts(parts *multipart.Reader, onlyName string, write func(name string, content io.Reader) error) error {
	for range maxParts + 1 {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short wraps io.EOF
			return nil
		}
		if err != nil {
			return fault.New(fault.Invalid, "the multipart body is broken")
		}
		if part.FormName() != "file" {
			continue
		}
		// Part.FileName would strip the folders.
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := write(cmp.Or(onlyName, params["filename"]), part); err != nil {
			return err
		}
	}
	return fault.New(fault.TooLarge, "an upload has at most %d parts", maxParts)
}

// callerReader lays a failed read to the caller, not to Caisson.
type callerReader struct{ io.Reader }

func (r callerReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.New(fault.Invalid, "the upload is broken, or did not arrive whole")
	}
	return n, err
}
