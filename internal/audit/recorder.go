// Package audit is the one place where actions are recorded.
//
// The log is a file of JSON lines that several processes may append to. A
// record is in the file before its action starts, and on disk within a second.
package audit

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	formatVersion = 1
	syncDelay     = time.Second
	// MaxText is how much of a command or a cell is kept beside its digest.
	MaxText = 16 << 10
)

// Details are what is particular to an action.
type Details map[string]any

// Source is whose word an event is.
type Source string

// The sources.
const (
	// Host is what Caisson did or saw outside the guest. An event with no source is the host's.
	Host Source = "host"
	// Guest is what the guest agent reported, which root in the sandbox can replace.
	Guest Source = "guest"
	// Kernel is what gVisor's kernel traced, out of the guest's reach.
	Kernel Source = "kernel"
)

// Event is one record.
type Event struct {
	Action    string  `json:"action"`
	Source    Source  `json:"source"`
	Team      string  `json:"team,omitempty"`
	Principal string  `json:"principal,omitempty"`
	Sandbox   string  `json:"sandbox,omitempty"`
	Details   Details `json:"details,omitempty"`
}

// Text returns a caller's text as it is recorded: whole if it is short, else
// its start with the size and digest of it all.
func Text(text string) any {
	if len(text) <= MaxText {
		return text
	}
	return Details{
		"start":  strings.ToValidUTF8(text[:MaxText], ""),
		"bytes":  len(text),
		"sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(text))),
	}
}

// Recorder appends to the log.
type Recorder struct {
	file *os.File

	mu sync.Mutex // guards the fields below
	// torn is set while the file may end in half a line.
	torn        bool
	syncPending *time.Timer
	syncErr     error
}

// Open opens the log in dir, and makes it if need be.
func Open(dir string) (*Recorder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "events.jsonl"), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	last := []byte{'\n'}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		_, _ = file.ReadAt(last, info.Size()-1) // at worst the first record follows a torn one
	}
	return &Recorder{file: file, torn: last[0] != '\n'}, nil
}

// Record appends an event. If it fails, the action must not go ahead.
func (r *Recorder) Record(event Event) error {
	if event.Source == "" {
		event.Source = Host
	}
	line, err := json.Marshal(struct {
		Version int       `json:"v"`
		Time    time.Time `json:"time"`
		Event
	}{formatVersion, time.Now().UTC(), event})
	if err != nil {
		return err
	}
	line = append(line, '\n')

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.syncPending == nil {
		r.syncPending = time.AfterFunc(syncDelay, r.sync)
	}
	if r.syncErr != nil {
		return r.syncErr
	}
	if r.torn {
		line = append([]byte{'\n'}, line...)
	}
	written, err := r.file.Write(line)
	if written > 0 {
		r.torn = line[written-1] != '\n'
	}
	return err
}

func (r *Recorder) sync() {
	r.mu.Lock()
	r.syncPending = nil
	r.mu.Unlock()
	err := r.file.Sync()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.syncErr = err
}

// Close puts the log on disk, and closes it.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.syncPending != nil {
		r.syncPending.Stop()
	}
	return errors.Join(r.file.Sync(), r.file.Close())
}
