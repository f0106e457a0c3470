package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
)

// Stored is an event as it is read back.
type Stored struct {
	Action  string          `json:"action"`
	Team    string          `json:"team"`
	Sandbox string          `json:"sandbox"`
	Details json.RawMessage `json:"details"`
}

// Scan passes each of a sandbox's events to visit, oldest first.
func (r *Recorder) Scan(sandbox string, visit func(Stored)) error {
	lines := bufio.NewReaderSize(io.NewSectionReader(r.file, 0, math.MaxInt64), 1<<20)
	for {
		line, err := lines.ReadBytes('\n')
		var event Stored
		if bytes.Contains(line, []byte(sandbox)) && json.Unmarshal(line, &event) == nil && event.Sandbox == sandbox {
			visit(event)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
