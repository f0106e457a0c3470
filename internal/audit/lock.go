package audit

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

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

// lockTree takes the lock under which segments are sealed, closed and pruned.
func (f folder) lockTree(ctx context.Context) (release func(), err error) {
	file, err := os.OpenFile(f.path("tree.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lockAlone(ctx, file); err != nil {
		file.Close()
		return nil, err
	}
	return func() {
		unlock(file)
		file.Close()
	}, nil
}

// WhileStill runs use while no process seals, closes or prunes a segment of the log in dir. Records are still appended.
// Files that use opens, up to the lengths that they have then, are a log that verifies.
func WhileStill(ctx context.Context, dir string, use func() error) error {
	release, err := folder(dir).lockTree(ctx)
	if errors.Is(err, os.ErrNotExist) {
		return nil // there is no log
	}
	if err != nil {
		return err
	}
	defer release()
	return use()
}
