package cassette

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Recorder writes a cassette. Once it has failed or is full it refuses all
// further work, so that a cassette never has a gap.
type Recorder struct {
	dir      string
	lock     *os.File
	scrubber scrubber

	mu                  sync.Mutex // guards the fields below
	file                *os.File
	entryBytes, inBlobs int64
	err                 error
}

// Record takes a cassette's name. What it holds stays as it is until Begin or Continue.
func (l Library) Record(name string) (*Recorder, error) {
	dir, err := l.dirOf(name)
	if err != nil {
		return nil, err
	}
	if err := CheckRoom(l.size()); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := l.lock(name, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	return &Recorder{dir: dir, lock: lock}, nil
}

// Begin starts a new recording. The one that it replaces is kept until the next.
func (r *Recorder) Begin(header Header) error {
	current := filepath.Join(r.dir, entriesFile)
	replaced, err := os.ReadFile(current)
	if err == nil {
		err = os.Rename(current, filepath.Join(r.dir, PreviousFile))
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_, unused := r.blobsOf(replaced)
	for name := range unused {
		_ = os.Remove(filepath.Join(r.dir, blobsDir, name)) // it only takes up room
	}
	if err := r.Continue(); err != nil {
		return err
	}
	header.Version, header.RecordedAt, header.Env = formatVersion, time.Now().UTC().Truncate(time.Second), r.scrubber.env(header.Env)
	return r.write(Entry{Header: &header})
}

// blobsOf returns the size of the blobs that some entries name, and the folder's other blobs by name.
func (r *Recorder) blobsOf(entries []byte) (size int64, others map[string]os.DirEntry) {
	others = map[string]os.DirEntry{}
	blobs, _ := os.ReadDir(filepath.Join(r.dir, blobsDir)) // the first blob makes the folder
	for _, blob := range blobs {
		others[blob.Name()] = blob
	}
	for quoted := range bytes.SplitSeq(entries, []byte(`"`)) {
		if blob, named := others[string(quoted)]; named {
			delete(others, blob.Name())
			if info, err := blob.Info(); err == nil {
				size += info.Size()
			}
		}
	}
	return size, others
}

// Secrets returns the credentials that the recorder knows to leave out, for Continue after a restart.
func (r *Recorder) Secrets() (values []string) {
	r.scrubber.mu.Lock()
	defer r.scrubber.mu.Unlock()
	for value := range r.scrubber.learned {
		values = append(values, value)
	}
	return values
}

// Continue appends to the recording of a sandbox that has been resumed.
func (r *Recorder) Continue(secrets ...string) (err error) {
	for _, value := range secrets {
		r.scrubber.learn(value)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file, err = os.OpenFile(filepath.Join(r.dir, entriesFile), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return err
	}
	written, err := io.ReadAll(r.file)
	if err != nil {
		return err
	}
	r.entryBytes = int64(bytes.LastIndexByte(written, '\n') + 1) // without a line that a crash cut short
	r.inBlobs, _ = r.blobsOf(written)
	return r.file.Truncate(r.entryBytes)
}

// Close puts the cassette on disk, and frees its name.
func (r *Recorder) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.lock.Close()
	if r.file == nil {
		_ = os.Remove(r.dir) // only if it is empty
		return nil
	}
	return errors.Join(r.file.Sync(), r.file.Close())
}

// fail notes an error, and returns the first that there has been.
func (r *Recorder) fail(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, public := fault.As(err); err != nil && r.err == nil {
		if r.err = err; !public {
			r.err = fault.New(fault.Unavailable, "the cassette cannot be written, so the recording sandbox can do no more; is the disk full?")
		}
	}
	return r.err
}

func errFull(limit fmt.Stringer) error {
	return fault.New(fault.TooLarge, "the cassette is full at %v, so the recording sandbox can do no more", limit)
}

func (r *Recorder) spendOnBlobs(bytes int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inBlobs += int64(bytes); r.inBlobs > int64(maxBlobs) {
		return errFull(maxBlobs)
	}
	return nil
}

func (r *Recorder) write(entry Entry) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(entry)
	r.mu.Lock()
	if r.entryBytes += int64(line.Len()); r.entryBytes > int64(maxEntries) {
		err = errFull(maxEntries)
	}
	if err == nil && r.err == nil {
		_, err = r.file.Write(line.Bytes())
	}
	r.mu.Unlock()
	return r.fail(err)
}

// Offline implements egress.Tape.
func (r *Recorder) Offline(netaddr.Host) (offline, known bool) { return false, false }

// Exchange implements egress.Tape. The answer streams, and is written once it has ended.
func (r *Recorder) Exchange(request *http.Request, send func(*http.Request) *http.Response) (*http.Response, error) {
	if err := r.fail(nil); err != nil {
		return nil, err
	}
	exchange := &Exchange{Request: Request{Method: request.Method, Header: r.scrubber.header(request.Header), URL: r.scrubber.url(request.URL)}}
	sent, received := &capture{recorder: r}, &capture{recorder: r}
	if request.Body != nil {
		request.Body = readCloser{io.TeeReader(request.Body, sent), request.Body}
	}
	response := send(request)
	exchange.Response = Response{Status: response.StatusCode, Header: r.scrubber.header(response.Header)}
	finish := func(cut bool) error {
		exchange.Request.Body, exchange.Response.Body = sent.finish(r.scrubber.text), received.finish(r.scrubber.text)
		exchange.Response.Trailer, exchange.Response.Cut = r.scrubber.header(response.Trailer), cut
		return r.write(Entry{Exchange: exchange})
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		_ = finish(true) // what follows is not recorded, and the next exchange reports a failure
		return response, nil
	}
	// A request that was refused unread must still match itself in a replay.
	if request.Body != nil && response.Header.Get(RefusalHeader) != "" {
		_, _ = io.Copy(io.Discard, request.Body)
	}
	response.Body = &recordedBody{from: response.Body, to: received, finish: finish}
	return response, nil
}

// RefusalHeader marks an answer that is the gateway's own, not a server's.
const RefusalHeader = "X-Caisson-Error"

type readCloser struct {
	io.Reader
	io.Closer
}

type recordedBody struct {
	from   io.ReadCloser
	to     *capture
	ended  bool
	finish func(cut bool) error
}

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := io.TeeReader(b.from, b.to).Read(p)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}

// Close comes first for the body beneath, which masks its trailer as it closes.
func (b *recordedBody) Close() error {
	err, finish := b.from.Close(), b.finish
	if b.finish = nil; finish == nil {
		return err
	}
	return errors.Join(err, finish(!b.ended))
}
