package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	defaultSegmentSize = 64 << 20
	maxLine            = 64 << 20
)

// A segment's files are named for the index of its first record, and one of these.
const (
	// The live segment's events are in events.jsonl until it is closed.
	eventsFile = ".jsonl"
	// hashesFile has the tree's edge where the segment starts, then tlog's stored hashes.
	hashesFile = ".hashes"
	// indexFile has a place for each record.
	indexFile = ".index"
	// summaryFile is made when the segment is closed.
	summaryFile = ".summary"
)

// folder is where a log is.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }
func (f folder) live() string            { return f.path("events.jsonl") }
func (f folder) headFile() string        { return f.path("head.json") }

func (f folder) segment(first int64, kind string) string {
	return f.path(fmt.Sprintf("%016d%s", first, kind))
}

// segments returns the first index of each that has a file of that kind, in order.
func (f folder) segments(kind string) (firsts []int64, err error) {
	files, err := os.ReadDir(string(f))
	for _, file := range files {
		if number, ok := strings.CutSuffix(file.Name(), kind); ok && len(number) == 16 {
			if first, err := strconv.ParseInt(number, 10, 64); err == nil && first >= 0 {
				firsts = append(firsts, first)
			}
		}
	}
	return firsts, err
}

// head says how far the log is sealed. What the other files hold beyond it does not count.
type head struct {
	Version int `json:"v"`
	// First is the live segment's, and Offset how many of its bytes are sealed.
	First      int64  `json:"first"`
	Offset     int64  `json:"offset"`
	Size       int64  `json:"size"`
	Key        string `json:"key"`
	Checkpoint string `json:"checkpoint"`
}

// readHead returns the zero head for a log that has never been sealed.
func (f folder) readHead() (h head, err error) {
	encoded, err := os.ReadFile(f.headFile())
	if errors.Is(err, os.ErrNotExist) {
		if begun, _ := f.segments(hashesFile); len(begun) == 0 {
			return h, nil
		}
		encoded, err = os.ReadFile(f.headFile()) // it is made before those
	}
	switch {
	case errors.Is(err, os.ErrNotExist):
		return h, damage("head.json, which has the latest checkpoint, is missing")
	case err != nil:
		return h, err
	case json.Unmarshal(encoded, &h) != nil || h.Version < 1 || h.First < 0 || h.Size < h.First || h.Offset < 0:
		return h, damage("head.json cannot be read")
	case h.Version > formatVersion:
		return h, fmt.Errorf("the audit log has version %d, from a newer Caisson", h.Version)
	}
	return h, nil
}

// wholeLines scans lines without their newline. It leaves out a last one that has none, which may still be being written.
func wholeLines(from io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(from)
	lines.Buffer(make([]byte, 32<<10), maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end], nil
		}
		return 0, nil, nil
	})
	return lines
}

func linesFrom(file io.ReaderAt, offset int64) *bufio.Scanner {
	return wholeLines(io.NewSectionReader(file, offset, math.MaxInt64-offset))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
