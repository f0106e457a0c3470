package isolation

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ScratchFile returns a file in ScratchDir that has no name, and so goes with its last descriptor.
func (h Host) ScratchFile() (*os.File, error) {
	file, err := os.OpenFile(h.ScratchDir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return file, err
	}
	if file, err = os.CreateTemp(h.ScratchDir, ""); err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
