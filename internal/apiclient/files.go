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

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
)

// Exists is false only if the sandbox says that it has no such file.
func (s *Sandbox) Exists(ctx context.Context, path string) bool {
	return !IsStatus(s.unary(ctx, e2b.FilesystemService+"Stat", e2b.PathRequest{Path: path}, nil), http.StatusNotFound)
}

// MakeDir makes a folder that does not exist yet.
func (s *Sandbox) MakeDir(ctx context.Context, path string) error {
	return s.unary(ctx, e2b.FilesystemService+"MakeDir", e2b.PathRequest{Path: path}, nil)
}

// ListDir lists a folder to a depth.
func (s *Sandbox) ListDir(ctx context.Context, path string, depth int) ([]e2b.Entry, error) {
	var answer struct{ Entries []e2b.Entry }
	err := s.unary(ctx, e2b.FilesystemService+"ListDir", e2b.PathRequest{Path: path, Depth: depth}, &answer)
	return answer.Entries, err
}

// UploadInput makes a file that the sandbox's user can read but not change.
func (s *Sandbox) UploadInput(ctx context.Context, path string, executable bool, content io.Reader) error {
	header := s.header(e2b.DaemonPort)
	header.Set("Content-Type", "application/octet-stream")
	header.Set(e2b.ReadOnlyHeader, "true")
	header.Set(e2b.ExecutableHeader, strconv.FormatBool(executable))
	return s.client.receive(ctx, http.MethodPost, "/files?path="+url.QueryEscape(path), header, content, nil)
}

// Download returns a file's content, for the caller to close.
func (s *Sandbox) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.client.download(ctx, "/files?path="+url.QueryEscape(path), s.header(e2b.DaemonPort))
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
