package egress

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

// mask covers the secrets that a response echoes. One that cannot be read is withheld.
func (x *exchange) mask(response *http.Response, masker secret.Masker) error {
	if masker.IsZero() {
		return nil
	}
	maskHeader(response.Header, masker)
	if socket, upgraded := response.Body.(io.ReadWriteCloser); upgraded && response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = maskSocket(socket, masker)
		return nil
	}
	var body io.Reader = response.Body
	switch encoding := strings.ToLower(strings.Join(response.Header["Content-Encoding"], ",")); {
	case encoding == "" || encoding == "identity" || response.ContentLength == 0 || response.Request.Method == http.MethodHead:
	case encoding == "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			response.Body.Close()
			return err
		}
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		response.ContentLength = -1
	default:
		response.Body.Close()
		return byCaisson(x.summary(response.Request), "its answer is compressed in a way that cannot be checked for secrets")
	}
	response.Body = &maskedBody{masker.Reader(body), response.Body, func() { maskHeader(response.Trailer, masker) }}
	return nil
}

func maskHeader(header http.Header, masker secret.Masker) {
	for _, values := range header {
		for i, value := range values {
			values[i] = masker.String(value)
		}
	}
}

type maskedBody struct {
	io.Reader
	body io.Closer
	// maskTrailer runs once the body is closed, when the trailer is whole.
	maskTrailer func()
}

func (b *maskedBody) Close() error {
	defer b.maskTrailer()
	return b.body.Close()
}
