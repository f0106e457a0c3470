package sink

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/durable"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// besideLog returns a file sink's sender, if the log is on this machine too.
func besideLog(config policy.Sink, log audit.Log, logger *slog.Logger) (sender, error) {
	local, ok := log.(*audit.Recorder)
	if !ok {
		return nil, errors.New("a cluster cannot have a file sink, since its fronts take turns to send and keep no files: use syslog or otlp")
	}
	if config.MakeFolder {
		if err := os.MkdirAll(filepath.Dir(config.Target), 0o750); err != nil {
			logger.Warn("the folder of an audit sink cannot be made", "error", err)
		}
	}
	return toFile(config.Target, local.Dir())
}

// toFile opens the file anew for each batch, so that it can be rotated.
func toFile(path, logDir string) (sender, error) {
	folder, _ := os.Stat(filepath.Dir(path)) // it may be mounted later
	if own, _ := os.Stat(logDir); os.SameFile(folder, own) {
		return nil, errors.New("a file sink cannot be in the audit log's own folder")
	}
	return func(ctx context.Context, batch []message) error {
		// A pipe that none reads must fail, not hang.
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o600)
		if err != nil {
			return withoutPath(err)
		}
		defer file.Close()
		defer context.AfterFunc(ctx, func() { file.Close() })()
		info, err := file.Stat()
		if err != nil {
			return withoutPath(err)
		}
		var lines []byte
		if info.Mode().IsRegular() && isTorn(path, info.Size()) {
			lines = append(lines, '\n')
		}
		for _, m := range batch {
			lines = append(append(lines, m.json...), '\n')
		}
		if _, err = file.Write(lines); err != nil || !info.Mode().IsRegular() {
			return withoutPath(err)
		}
		if err = file.Sync(); err == nil && info.Size() == 0 {
			err = syncFolder(filepath.Dir(path))
		}
		return withoutPath(err)
	}, nil
}

func isTorn(path string, size int64) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], size-1)
	return err == nil && last[0] != '\n'
}

func syncFolder(path string) error {
	if err := durable.Sync(path); !errors.Is(err, os.ErrPermission) { // a drop box cannot be opened
		return err
	}
	return nil
}

func withoutPath(err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return failed.Err
	}
	return err
}
