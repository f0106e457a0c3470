package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"time"
)

// Stored is an event as it is read back.
type Stored struct {
	Time      time.Time       `json:"time"`
	Principal string          `json:"principal"`
	Action    string          `json:"action"`
	Source    Source          `json:"source"`
	Team      string          `json:"team"`
	Sandbox   string          `json:"sandbox"`
	Details   json.RawMessage `json:"details"`
}

// Scan passes each of a sandbox's events to visit, oldest first.
func (r *Recorder) Scan(sandbox string, visit func(Stored)) error {
	_, err := r.scanFrom(0, sandbox, func(event Stored, _ place) { visit(event) })
	return err
}

// place is where a line is in the log.
type place struct {
	offset int64
	size   int
}

// scanFrom returns the end of the last whole line. What follows may still be being written.
func (r *Recorder) scanFrom(offset int64, sandbox string, visit func(Stored, place)) (int64, error) {
	lines := bufio.NewReaderSize(io.NewSectionReader(r.file, offset, math.MaxInt64-offset), 64<<10)
	needle := []byte(sandbox)
	for {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			start := bytes.Clone(line)
			line, err = lines.ReadBytes('\n')
			line = append(start, line...)
		}
		if errors.Is(err, io.EOF) {
			return offset, nil
		}
		if err != nil {
			return offset, err
		}
		if bytes.Contains(line, needle) {
			var event Stored
			if json.Unmarshal(line, &event) == nil && event.Sandbox == sandbox {
				visit(event, place{offset, len(line)})
			}
		}
		offset += int64(len(line))
	}
}
