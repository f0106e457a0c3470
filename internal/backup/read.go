package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// ErrDamaged is wrapped by the error for an archive that is not as a backup wrote it.
var ErrDamaged = errors.New("the backup is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// unpacked tells the errors of an archive from those of the disk that it is written to.
type unpacked struct{ io.Reader }

func (u unpacked) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader requires
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return damaged("it is cut short")
	}
	return damaged("%v", err)
}

// Check reads a whole archive as a restore does. It writes only a temporary copy of the database, to see that this Caisson can open it.
func Check(ctx context.Context, from io.Reader) (Summary, error) {
	var database string
	drafts, err := os.MkdirTemp("", "caisson-check-")
	if err != nil {
		return Summary{}, fmt.Errorf("making room for the backup's database: %w", err)
	}
	defer os.RemoveAll(drafts)
	summary, err := read(ctx, from, func(name string, _ *tar.Header, content io.Reader) error {
		if name != databaseName {
			_, err := io.Copy(io.Discard, content)
			return err
		}
		database = filepath.Join(drafts, databaseName)
		file, err := os.OpenFile(database, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
	if err != nil || database == "" {
		return summary, err
	}
	records, err := store.Open(ctx, database)
	if err != nil {
		return summary, fmt.Errorf("the backup cannot be restored: %w", err)
	}
	return summary, records.Close()
}

// read hands over each entry, whose name is below the data directory, and whose content use must read to its end.
// Only when it returns nil is any of them known to be sound.
func read(ctx context.Context, from io.Reader, use func(name string, header *tar.Header, content io.Reader) error) (summary Summary, _ error) {
	unpacker, err := zstd.NewReader(from, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return summary, err
	}
	defer unpacker.Close()
	stream := until{ctx, unpacker}
	archive, sum := tar.NewReader(stream), newChecksum()
	if summary.About, err = readAbout(archive, sum); err != nil {
		return summary, err
	}
	for {
		header, err := archive.Next()
		if err != nil {
			return summary, unreadable(err)
		}
		if header.Name == checksumName {
			return summary, readEnd(archive, stream, sum)
		}
		name, err := nameOf(header)
		if err == nil {
			err = use(name, header, io.TeeReader(unpacked{archive}, sum.add(header)))
		}
		if err != nil {
			return summary, err
		}
		if header.Typeflag == tar.TypeReg {
			summary.Files, summary.Bytes = summary.Files+1, summary.Bytes+header.Size
		}
	}
}

func readAbout(archive *tar.Reader, sum checksum) (about About, _ error) {
	header, err := archive.Next()
	if errors.Is(err, zstd.ErrMagicMismatch) || errors.Is(err, io.EOF) || err == nil && (header.Name != aboutName || header.Size > 1<<20) {
		return about, errors.New("that is no archive from \"caisson backup\"")
	} else if err != nil {
		return about, unreadable(err)
	}
	encoded, err := io.ReadAll(io.TeeReader(unpacked{archive}, sum.add(header)))
	switch {
	case err != nil:
		return about, err
	case json.Unmarshal(encoded, &about) != nil || about.Version < 1:
		return about, damaged("%s cannot be read", aboutName)
	case about.Version > formatVersion:
		return about, fmt.Errorf("the backup has format %d, from Caisson %.64q, and this one reads up to %d", about.Version, about.Caisson, formatVersion)
	}
	return about, nil
}

func readEnd(archive *tar.Reader, stream io.Reader, sum checksum) error {
	stated, err := io.ReadAll(io.LimitReader(unpacked{archive}, 1<<10))
	if err != nil {
		return err
	}
	if string(stated) != sum.line() {
		return damaged("its checksum does not match")
	}
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		return damaged("it goes on after its checksum")
	}
	_, err = io.Copy(io.Discard, io.LimitReader(unpacked{stream}, 1<<20)) // zstd's own checksum is at the very end
	return err
}

func nameOf(header *tar.Header) (string, error) {
	name, below := strings.CutPrefix(strings.TrimSuffix(header.Name, "/"), dataPrefix)
	switch {
	case !below || !filepath.IsLocal(name) || path.Clean(name) != name || name == "." || len(name) > maxPath || name == home.RestoringFile:
		return "", damaged("%.256q is no path within a data directory", header.Name)
	case header.Typeflag != tar.TypeReg && (header.Typeflag != tar.TypeDir || header.Size != 0):
		return "", damaged("%.256q is neither a folder nor a plain file", header.Name)
	}
	return name, nil
}
