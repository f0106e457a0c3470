// Package cassette keeps what a sandbox did and what the world answered, so
// that both can be played again with no network.
//
// A cassette is a folder. Its file has one JSON entry on each line, the header
// first; large bodies lie beside it, named by their digests.
package cassette

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	formatVersion = 1
	entriesFile   = "cassette.jsonl"
	// PreviousFile is what the last recording under that name replaced.
	PreviousFile = "previous.jsonl"
	blobsDir     = "blobs"

	// maxInline is the largest body that is kept in its entry.
	maxInline = 256 * policy.KiB
	// maxEntries bounds the file, which a replay holds in memory, and maxBlobs the rest.
	maxEntries = 256 * policy.MiB
	maxBlobs   = 4 * policy.GiB
	// maxLibrary is where a team can start no further recording.
	maxLibrary = 20 * policy.GiB
)

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)
	digest    = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Header says what a recording began with.
type Header struct {
	Version    int       `json:"version"`
	RecordedAt time.Time `json:"recordedAt"`
	Template   string    `json:"template"`
	// Image is the digest of the template's image.
	Image string `json:"image"`
	Seed  uint32 `json:"seed"`

	// Choices are the caisson.* metadata, with the profile that was given.
	Choices map[string]string `json:"choices"`
	Env     map[string]string `json:"env,omitempty"`
	// Handles are the variables that held a secret's handle. A replay sets them with no policy or secret.
	Handles []string `json:"handles,omitempty"`
	// Packages says whether the guest was told of the host's mirrors.
	Packages bool    `json:"packages,omitempty"`
	Timeout  float64 `json:"timeoutSeconds"`
}

// Entry is one line. A step of the history has a Call, may have a Started, and
// has a Result if it ended. Their order is the order that things happened in.
type Entry struct {
	Header   *Header   `json:"header,omitempty"`
	Exchange *Exchange `json:"exchange,omitempty"`

	Step    string        `json:"step,omitempty"`
	Call    *wire.Request `json:"call,omitempty"`
	Upload  *Body         `json:"upload,omitempty"`
	Started *wire.Started `json:"started,omitempty"`
	Result  *Result       `json:"result,omitempty"`
}

// Exchange is a request as the guest made it, and the answer as the guest got it.
type Exchange struct {
	Request  Request  `json:"request"`
	Response Response `json:"response"`
}

// Request is the first half of an Exchange.
type Request struct {
	Method string      `json:"method"`
	URL    string      `json:"url"`
	Header http.Header `json:"headers,omitempty"`
	Body   Body        `json:"body,omitzero"`
}

// Response is the second half of an Exchange.
type Response struct {
	Status  int         `json:"status"`
	Header  http.Header `json:"headers,omitempty"`
	Body    Body        `json:"body,omitzero"`
	Trailer http.Header `json:"trailers,omitempty"`
	// Cut is set if the body did not reach its end.
	Cut bool `json:"cut,omitempty"`
}

// Body is text in the pieces that it came in, other bytes, or a blob.
type Body struct {
	Text  []string `json:"text,omitempty"`
	Bytes []byte   `json:"base64,omitempty"`
	Blob  string   `json:"blob,omitempty"`
}

func (b Body) inline() []byte {
	whole := bytes.Clone(b.Bytes)
	for _, piece := range b.Text {
		whole = append(whole, piece...)
	}
	return whole
}

// open returns a body, which reads in the pieces that it was recorded in.
func (b Body) open(dir string) (io.ReadCloser, error) {
	if b.Blob != "" {
		if !digest.MatchString(b.Blob) {
			return nil, fault.New(fault.Invalid, "the cassette names a blob by something other than its digest")
		}
		blob, err := os.Open(filepath.Join(dir, blobsDir, b.Blob))
		if err != nil {
			return nil, fault.New(fault.Invalid, "the cassette's blob %s is missing", b.Blob)
		}
		return blob, nil
	}
	pieces := []io.Reader{bytes.NewReader(b.Bytes)}
	for _, piece := range b.Text {
		pieces = append(pieces, bytes.NewBufferString(piece))
	}
	return io.NopCloser(io.MultiReader(pieces...)), nil
}
