package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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

// Damage says how a log or an export differs from what was signed. It names no path of the host.
type Damage struct{ What string }

func (d *Damage) Error() string { return d.What }

func damage(format string, args ...any) error { return &Damage{fmt.Sprintf(format, args...)} }

// place is where a record is in its segment, with what most queries select by.
type place struct {
	offset    int64
	size      int
	unixMilli int64
	sandbox   uint64
}

const placeSize = 28

func placeOf(offset int64, line []byte) place {
	var event struct {
		Time    time.Time `json:"time"`
		Sandbox string    `json:"sandbox"`
	}
	if json.Unmarshal(line, &event) != nil || event.Time.IsZero() {
		return place{offset: offset, size: len(line)}
	}
	return place{offset, len(line), event.Time.UnixMilli(), sandboxHash(event.Sandbox)}
}

func sandboxHash(id string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(id))
	return hash.Sum64()
}

func (p place) end() int64 { return p.offset + int64(p.size) + 1 }

func (p place) appendTo(b []byte) []byte {
	order := binary.LittleEndian
	b = order.AppendUint32(order.AppendUint64(b, uint64(p.offset)), uint32(p.size))
	return order.AppendUint64(order.AppendUint64(b, uint64(p.unixMilli)), p.sandbox)
}

func decodePlace(b []byte) place {
	order := binary.LittleEndian
	return place{int64(order.Uint64(b)), min(int(order.Uint32(b[8:])), maxLine), int64(order.Uint64(b[12:])), order.Uint64(b[20:])}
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

func lock(file *os.File, how int) error {
	for {
		if err := unix.Flock(int(file.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// unlock does not leave it to Close, since a child that is being started shares the lock until it execs.
func unlock(file *os.File) { _ = lock(file, unix.LOCK_UN) }

// lockAlone waits for a file's lock until ctx ends.
func lockAlone(ctx context.Context, file *os.File) error {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if err := lock(file, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
