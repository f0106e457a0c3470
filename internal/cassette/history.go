package cassette

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// maxOutput is how much of each kind of output is kept to be read. The rest counts by its digest.
const maxOutput = 256 << 10

// Result is what a step gave.
type Result struct {
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
	// Values are a cell's results and its error, as text.
	Values string `json:"values,omitempty"`
	// Status is how it ended.
	Status string `json:"status,omitempty"`
	// Context is the ID of the context that it made.
	Context string  `json:"context,omitempty"`
	Seconds float64 `json:"seconds"`
	// Abandoned is set if the caller left before the end, so that there is no output to compare.
	Abandoned bool `json:"abandoned,omitempty"`
}

// Text is the part of a result that a replay compares.
func (r Result) Text() (text string) {
	for _, part := range [][2]string{{"stdout", r.Stdout}, {"stderr", r.Stderr}, {"values", r.Values}, {"status", r.Status}} {
		if part[1] != "" {
			text += "[" + part[0] + "]\n" + part[1] + "\n"
		}
	}
	return text
}

type boundedText struct {
	start []byte
	rest  hash.Hash
}

func (b *boundedText) add(p []byte) {
	kept := min(len(p), maxOutput-len(b.start))
	if b.start = append(b.start, p[:kept]...); kept < len(p) {
		if b.rest == nil {
			b.rest = sha256.New()
		}
		b.rest.Write(p[kept:])
	}
}

func (b *boundedText) text(scrub func(string) string) string {
	text := strings.ToValidUTF8(scrub(string(b.start)), "\uFFFD")
	if b.rest != nil {
		text += fmt.Sprintf("\n[the rest has the digest %x]", b.rest.Sum(nil))
	}
	return text
}

// Transcript collects a step's output. A nil one collects nothing.
type Transcript struct {
	scrubber               *scrubber
	began                  time.Time
	stdout, stderr, values boundedText
	// write is nil in a replay.
	write func(Entry)
}

// Step records a call as it starts. A nil Recorder records nothing.
func (r *Recorder) Step(request wire.Request) (*Transcript, error) {
	return r.step(Entry{Call: &request})
}

func (r *Recorder) step(entry Entry) (*Transcript, error) {
	if r == nil {
		return nil, nil
	}
	entry.Step, entry.Call = strings.ToLower(rand.Text()[:8]), r.scrubber.call(*entry.Call)
	return &Transcript{scrubber: &r.scrubber, began: time.Now(), write: func(later Entry) {
		later.Step = entry.Step
		_ = r.write(later) // the next step reports it
	}}, r.write(entry)
}

// Upload passes content to write, and records it if that succeeds.
func (r *Recorder) Upload(file wire.WriteFile, content io.Reader, write func(io.Reader) error) error {
	if r == nil {
		return write(content)
	}
	kept := &capture{recorder: r}
	err := write(io.TeeReader(content, kept))
	// It is code or data to run again, so only the credentials that are known come out.
	body := kept.finish(r.scrubber.current().String)
	if err != nil {
		return err
	}
	transcript, err := r.step(Entry{Call: &wire.Request{WriteFile: &file}, Upload: &body})
	transcript.End(Result{})
	return err
}

// Started notes a command's process ID, by which later steps name it.
func (t *Transcript) Started(pid int) {
	if t != nil && t.write != nil {
		t.write(Entry{Started: &wire.Started{PID: pid}})
	}
}

// Observe takes a message of the step's output.
func (t *Transcript) Observe(message wire.Message) {
	if t == nil {
		return
	}
	switch message.Kind {
	case wire.KindStdout:
		t.stdout.add(message.Payload)
	case wire.KindStderr:
		t.stderr.add(message.Payload)
	case wire.KindRaised:
		var raised wire.Raised
		_ = message.Decode(&raised) // the door reports it
		t.values.add([]byte(raised.Name + ": " + raised.Value + "\n"))
	case wire.KindResult:
		var formats struct{ Text, PNG, JPEG, SVG, PDF string }
		_ = message.Decode(&formats)
		text := formats.Text
		if image := formats.PNG + formats.JPEG + formats.SVG + formats.PDF; image != "" {
			text += fmt.Sprintf(" [an image with the digest %.8x]", sha256.Sum256([]byte(image)))
		}
		t.values.add([]byte(text + "\n"))
	}
}

// End completes a result with the output, records it, and returns it.
func (t *Transcript) End(result Result) Result {
	if t == nil {
		return result
	}
	scrub := t.scrubber.text
	result.Stdout, result.Stderr, result.Values = t.stdout.text(scrub), t.stderr.text(scrub), t.values.text(scrub)
	result.Seconds = time.Since(t.began).Round(time.Millisecond).Seconds()
	if t.write != nil {
		t.write(Entry{Result: &result})
	}
	return result
}
