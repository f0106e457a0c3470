package audit

import (
	"context"
	"errors"
	"os"
)

// WhileStill runs use while no process seals, closes or prunes a segment of the log in dir. Records are still appended.
// Files that use opens, up to the lengths that they have then, are a log that verifies.
func WhileStill(ctx context.Context, dir string, use func() error) error {
	treeLock, err := os.OpenFile(folder(dir).path("tree.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, os.ErrNotExist) {
		return nil // there is no log
	}
	if err != nil {
		return err
	}
	defer treeLock.Close()
	if err := lockAlone(ctx, treeLock); err != nil {
		return err
	}
	defer unlock(treeLock)
	return use()
}
