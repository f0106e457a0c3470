package apiclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// GuardText treats a text as a sandbox's output is treated.
func (c *Client) GuardText(ctx context.Context, request control.GuardRequest) (control.GuardResult, error) {
	return call[control.GuardResult](ctx, c, http.MethodPost, admin.Prefix+"/guard", request)
}

// ReadPart returns up to length bytes of a file, and its size. That is zero if it is not known, as in /proc.
func (s *Sandbox) ReadPart(ctx context.Context, path string, offset, length int64) (part []byte, size int64, _ error) {
	header := s.header(e2b.DaemonPort)
	header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	response, err := s.client.send(ctx, http.MethodGet, "/files?"+url.Values{"path": {path}}.Encode(), header, nil)
	if IsStatus(err, http.StatusRequestedRangeNotSatisfiable) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	if _, total, isPart := strings.Cut(response.Header.Get("Content-Range"), "/"); isPart {
		size, _ = strconv.ParseInt(total, 10, 64)
	} else if _, err = io.CopyN(io.Discard, response.Body, offset); errors.Is(err, io.EOF) {
		return nil, 0, nil
	}
	if err == nil {
		part, err = io.ReadAll(io.LimitReader(response.Body, length))
	}
	if err != nil {
		return nil, 0, fmt.Errorf("the server cut the file short, as it does when its guard finds a secret: %w", err)
	}
	return part, size, nil
}
