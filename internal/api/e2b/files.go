package e2b

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"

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

// MetadataHeaderPrefix and a key make a header of an upload that sets metadata.
const MetadataHeaderPrefix = "X-Metadata-"

// multipartBuffer spares a system call for each of the parser's small reads.
const multipartBuffer = 64 << 10

// maxParts bounds the answer to one upload.
const maxParts = 10_000

var errNoPath = fault.New(fault.Invalid, "name the file in the query parameter path")

func (d door) registerFiles(mux *http.ServeMux) {
	mux.Handle("GET /files", d.withTokenOrSignature(d.download))
	mux.Handle("POST /files", d.withTokenOrSignature(d.upload))
}

// SignedURLOf returns that of a request for a file, if that is its credential.
func SignedURLOf(r *http.Request) (_ control.SignedURL, isSigned bool) {
	query := r.URL.Query()
	if r.URL.Path != "/files" || !query.Has("signature") || r.Header.Get(AccessTokenHeader) != "" {
		return control.SignedURL{}, false
	}
	return control.SignedURL{
		Path: wire.Path{Path: query.Get("path"), User: userOf(r)}, Write: r.Method == http.MethodPost,
		Expiry: query.Get("signature_expiration"), Signature: query.Get("signature"),
	}, true
}

// withTokenOrSignature also lets in a signed URL. Its route must take the path
// from the query, if that has one, and the user from userOf.
func (d door) withTokenOrSignature(route guestFunc) http.HandlerFunc {
	byToken := d.inSandbox(d.WriteError, route)
	return func(w http.ResponseWriter, r *http.Request) {
		signed, isSigned := SignedURLOf(r)
		if !isSigned {
			byToken(w, r)
			return
		}
		// The URL is the whole credential, so a page that has it may see the answer.
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Cache-Control", "no-store")
		// The signature does not cover these.
		r.Header.Del(ReadOnlyHeader)
		r.Header.Del(ExecutableHeader)
		guest, err := d.Control.EnterSigned(r.Context(), signed)
		serveGuest(w, r, guest, err, d.WriteError, route)
	}
}

type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (d door) upload(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	metadata := map[string]string{}
	for name, values := range r.Header {
		if key, ok := strings.CutPrefix(name, MetadataHeaderPrefix); ok {
			metadata[strings.ToLower(key)] = values[0]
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
			Path: wire.Path{Path: name, User: userOf(r)}, Metadata: metadata,
			ReadOnly: r.Header.Get(ReadOnlyHeader) == "true", Executable: r.Header.Get(ExecutableHeader) == "true",
		}, callerReader{content})
		files = append(files, written{path.Base(entry.Path), entry.Path, "file", entry.Metadata})
		return err
	}

	name := r.URL.Query().Get("path")
	if kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = writeParts(multipart.NewReader(bufio.NewReaderSize(body, multipartBuffer), params["boundary"]), name, write)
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
