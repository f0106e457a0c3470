package guest

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// attributeNames lists a file's extended attributes. A file system may have none.
func attributeNames(list func(into []byte) (int, error)) []string {
	size, err := list(nil)
	if err != nil || size == 0 {
		return nil
	}
	names := make([]byte, size)
	if size, err = list(names); err != nil {
		return nil
	}
	return strings.FieldsFunc(string(names[:size]), func(r rune) bool { return r == 0 })
}

// readMetadata leaves out what a program has set beyond the limit of an upload.
func readMetadata(file string) (metadata map[string]string) {
	room := wire.MaxMetadata
	for _, name := range attributeNames(func(into []byte) (int, error) { return unix.Listxattr(file, into) }) {
		key, isOurs := strings.CutPrefix(name, wire.MetadataPrefix)
		if !isOurs || len(name) > room {
			continue
		}
		value := make([]byte, room-len(name))
		if size, err := unix.Getxattr(file, name, value); err == nil && size <= len(value) {
			if metadata == nil {
				metadata = map[string]string{}
			}
			metadata[key], room = string(value[:size]), len(value)-size
		}
	}
	return metadata
}

func replaceMetadata(file *os.File, metadata map[string]string) error {
	err := withDescriptor(file, func(fd int) (err error) {
		for _, name := range attributeNames(func(into []byte) (int, error) { return unix.Flistxattr(fd, into) }) {
			if strings.HasPrefix(name, wire.MetadataPrefix) {
				err = errors.Join(err, unix.Fremovexattr(fd, name))
			}
		}
		for key, value := range metadata {
			err = errors.Join(err, unix.Fsetxattr(fd, wire.MetadataPrefix+key, []byte(value), 0))
		}
		return err
	})
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return wire.Errorf(wire.CodeInvalid, "the file system of %q cannot hold metadata", file.Name())
	case err != nil:
		return fmt.Errorf("setting the metadata of %s: %w", file.Name(), err)
	}
	return nil
}
