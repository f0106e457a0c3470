package egress

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	spoolInMemory = 256 * policy.KiB
	// maxSpooled is for all of a sandbox's bodies together.
	maxSpooled = policy.GiB
)

// hold takes in the whole request before it asks, so that what is sent is what was seen.
func (x *exchange) hold(request *http.Request, rule *policy.Rule, threeWay string, credentials *credentials) error {
	request.Trailer = nil
	body, err := x.spool(request)
	if err != nil {
		return err
	}
	shown := request.Clone(request.Context())
	credentials.describeIn(shown)
	var head strings.Builder
	fmt.Fprintf(&head, "%s %s\n", shown.Method, shown.URL)
	shown.Header.Set("Host", shown.Host)
	if shown.Header.Get("User-Agent") == "" {
		shown.Header.Del("User-Agent")
	}
	if shown.Header.Del("Content-Length"); body.Size() > 0 {
		shown.Header.Set("Content-Length", fmt.Sprint(body.Size()))
	}
	_ = shown.Header.Write(&head) // a Builder takes any write

	return x.ask(request.Context(), rule, threeWay, Action{
		Kind: policy.HTTP, Summary: x.summary(request), Head: strings.ReplaceAll(head.String(), "\r\n", "\n"), Body: body,
		Scope: fmt.Sprint(x.methods, request.Header["Upgrade"], request.URL),
	})
}

// spool reads a request's body to its end, and gives the request a copy that can be read again.
func (x *exchange) spool(request *http.Request) (*io.SectionReader, error) {
	if x.body == nil {
		var err error
		if x.body, err = x.readWhole(request); err != nil {
			return nil, err
		}
	}
	request.ContentLength, request.TransferEncoding, request.Body = x.body.Size(), nil, nil
	if x.body.Size() > 0 {
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(x.body, 0, x.body.Size())), nil }
		request.Body, _ = request.GetBody()
	}
	return x.body, nil
}

func (x *exchange) readWhole(request *http.Request) (*io.SectionReader, error) {
	var start []byte
	var err error
	if request.Body != nil {
		start, err = io.ReadAll(io.LimitReader(request.Body, int64(spoolInMemory)))
	}
	if err != nil || len(start) < int(spoolInMemory) {
		return io.NewSectionReader(bytes.NewReader(start), 0, int64(len(start))), err
	}
	file, err := os.CreateTemp(x.gateway.world.SpoolDir, "held-")
	if err != nil {
		return nil, err
	}
	to := &spoolWriter{exchange: x, file: file, request: request}
	x.cleanup = append(x.cleanup, func() {
		file.Close()
		x.gateway.spooled.Add(-to.size)
	})
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(to, io.MultiReader(bytes.NewReader(start), request.Body))
	}
	return io.NewSectionReader(file, 0, to.size), err
}

type spoolWriter struct {
	*exchange
	request *http.Request
	file    *os.File
	size    int64
}

func (w *spoolWriter) Write(p []byte) (int, error) {
	w.size += int64(len(p))
	if w.gateway.spooled.Add(int64(len(p))) > int64(maxSpooled) || w.request.ContentLength > int64(maxSpooled) {
		return 0, byCaisson(w.summary(w.request), fmt.Sprintf("it must be held whole, and a sandbox's held bodies are at most %v", maxSpooled))
	}
	return w.file.Write(p)
}
