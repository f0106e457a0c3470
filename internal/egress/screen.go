package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
)

// rewritable is the longest body of a stated length that is read whole, so that a mask can change that length.
const rewritable = 256 * policy.KiB

// screenRequest passes what the guest wrote through the guard, before the broker adds its own.
func (x *exchange) screenRequest(request *http.Request, handle string) error {
	s, err := x.gateway.supervisor.Screen(request.Context(), x.to.Host.String())
	if err != nil {
		return byCaisson(x.summary(request), "it cannot be checked for secrets; the server's log says why")
	}
	x.cleanup = append(x.cleanup, s.Close)
	texts := requestTexts{screen: s, handle: handle}
	texts.screenURL(request.URL)
	texts.screenHeader(request)
	if texts.err == nil && request.Body != nil {
		texts.err = x.screenBody(request, s)
	}
	return x.denialOf(request, texts.err)
}

// denialOf names no path, which may be where the secret is.
func (x *exchange) denialOf(request *http.Request, err error) error {
	if blocked, ok := errors.AsType[*screen.Blocked](err); ok {
		return &policy.Denial{
			Target: clip(request.Method, 32) + " " + x.to.String(), Rule: blocked.Setting + "." + string(blocked.Kind), Reason: blocked.Reason(),
		}
	}
	return err
}

type requestTexts struct {
	screen *screen.Screen
	// handle looks like a credential, and is where it belongs.
	handle string
	err    error
}

func (t *requestTexts) screened(text string) string {
	parts := []string{text}
	if t.handle != "" {
		parts = strings.Split(text, t.handle)
	}
	for i, part := range parts {
		if t.err == nil {
			var out []byte
			out, _, t.err = t.screen.Text([]byte(part))
			parts[i] = string(out)
		}
	}
	return strings.Join(parts, t.handle)
}

var maskInURL = strings.NewReplacer(" ", "%20", "[", "%5B", "]", "%5D")

func (t *requestTexts) screenURL(target *url.URL) {
	if path := t.screened(target.Path); path != target.Path {
		target.Path, target.RawPath = path, ""
	}
	if query := t.screened(target.RawQuery); query != target.RawQuery {
		target.RawQuery = maskInURL.Replace(query)
	}
}

func (t *requestTexts) screenHeader(request *http.Request) {
	user, password, isBasic := request.BasicAuth()
	brokered := isBasic && t.handle != "" && (user == t.handle || password == t.handle)
	if brokered {
		request.SetBasicAuth(t.screened(user), t.screened(password))
	}
	if t.screen.Hides {
		request.Trailer = nil // the guard does not see it
	}
	for name, values := range request.Header {
		if brokered && name == "Authorization" {
			continue
		}
		for i, value := range values {
			// With its name, which often tells what a value is.
			line := t.screened(name + ": " + value)
			if masked, nameKept := strings.CutPrefix(line, name+": "); nameKept {
				values[i] = masked
			} else {
				delete(request.Header, name)
			}
		}
	}
}

func (x *exchange) screenBody(request *http.Request, s *screen.Screen) error {
	if s.Hides && request.ContentLength > 0 && request.ContentLength <= int64(rewritable) {
		body, err := io.ReadAll(request.Body)
		if err == nil {
			body, _, err = s.Text(body)
		}
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		return err
	}
	if request.ContentLength > 0 {
		s.BlockInsteadOfMasking()
	}
	request.Body = &screenedBody{s.Reader(request.Body), request.Body, &x.blocked}
	return nil
}

type screenedBody struct {
	from io.Reader
	io.Closer
	// blocked keeps the cause, which the transport may report as a broken connection.
	blocked *atomic.Pointer[screen.Blocked]
}

func (b *screenedBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	if blocked, ok := errors.AsType[*screen.Blocked](err); ok {
		b.blocked.Store(blocked)
	}
	return n, err
}
