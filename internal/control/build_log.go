package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	maxBuildLog = 8 * policy.MiB
	// maxBuildLine fits the log's reader even if JSON takes six bytes for each.
	maxBuildLine = 8 << 10
)

// BuildLine is a line of a build's log, as it is stored and as E2B's API shows it.
type BuildLine struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
}

// buildLog is the log of a running build. Its lock is how any process tells that the build lives.
type buildLog struct {
	mu   sync.Mutex
	out  io.WriteCloser
	size policy.Size
}

func (t *templates) logPath(id string) string { return filepath.Join(t.logDir, id+".jsonl") }

// ErrBuildStarted refuses a second start.
var ErrBuildStarted = fault.New(fault.Conflict, "this build has already been started: request another")

func (t *templates) openLog(id string) (*buildLog, error) {
	if err := os.MkdirAll(t.logDir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(t.logPath(id), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		file.Close()
		return nil, ErrBuildStarted
	}
	return &buildLog{out: file}, nil
}

func (l *buildLog) info(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size < maxBuildLog {
		if l.write("info", message); l.size >= maxBuildLog {
			l.write("warn", "the log has reached "+maxBuildLog.String()+", so the rest of the output is left out")
		}
	}
}

func (l *buildLog) write(level, message string) {
	encoded, _ := json.Marshal(BuildLine{time.Now().UTC().Truncate(time.Millisecond), level, message[:min(len(message), maxBuildLine)]})
	written, _ := l.out.Write(append(encoded, '\n')) // a build does not fail for want of its log
	l.size += policy.Size(written)
}

// settled returns a build as it is now. One that no process is running has failed.
func (c *Control) settled(ctx context.Context, records *store.Store, b store.Build) (store.Build, error) {
	if b.Status != store.BuildRunning || c.isFront() { // fronts fail those of a worker that has gone
		return b, nil
	}
	if file, err := os.Open(c.templates.logPath(b.ID)); err == nil {
		defer file.Close()
		if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
			return b, nil
		}
	}
	err := records.FailBuild(ctx, b.ID, build.StepFinalize, errBuildCut.Error())
	if err != nil && !errors.Is(err, store.ErrNotFound) { // it may have just ended by itself
		return b, err
	}
	return records.Build(ctx, b.Template, b.ID)
}

// BuildStatus returns a build, and calls each with the lines of its log from an offset until that returns false.
func (c *Control) BuildStatus(ctx context.Context, by Principal, templateID, id string, offset int, each func(BuildLine) bool) (store.Build, error) {
	records, _, b, err := c.ownBuild(ctx, by, templateID, id)
	if err == nil {
		b, err = c.settled(ctx, records, b)
	}
	if err != nil {
		return b, asNoTemplate(err, templateID)
	}
	if c.isFront() {
		return b, c.readStoredLog(ctx, b.ID, offset, each)
	}
	file, err := os.Open(c.templates.logPath(b.ID))
	if errors.Is(err, os.ErrNotExist) {
		return b, nil
	}
	if err != nil {
		return b, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		var line BuildLine
		// The last line may be half written.
		if offset--; offset < 0 && (json.Unmarshal(lines.Bytes(), &line) != nil || !each(line)) {
			break
		}
	}
	return b, lines.Err()
}
