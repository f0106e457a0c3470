package lockfile

import (
	"context"
	"os"
	"time"
)

const pollInterval = 500 * time.Millisecond

// Watch calls changed whenever the file has been written, and once at first if it exists, until ctx ends.
// One that is removed changes nothing, so removing it lifts no pin.
func Watch(ctx context.Context, path string, changed func(*Lock, error)) {
	var last os.FileInfo
	for poll := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-poll:
		}
		now, err := os.Stat(path)
		if err == nil && (last == nil || !os.SameFile(last, now) || !last.ModTime().Equal(now.ModTime()) || last.Size() != now.Size()) {
			last = now
			changed(Load(path))
		}
	}
}
