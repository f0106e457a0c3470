package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	maxCopyDepth = 64
	// entryCost is taken from the budget for each file and folder, so that empty ones are not free.
	entryCost = 512
)

// guestTree is what copying out needs of client.Files.
type guestTree interface {
	List(ctx context.Context, path string) ([]client.Entry, error)
	Open(ctx context.Context, path string) (io.ReadCloser, error)
}

// extraction writes a guest's files below one folder. Names, kinds and sizes
// are all the guest's word, so it makes no link, and stops at a budget.
type extraction struct {
	from    guestTree
	to      *os.Root
	most    policy.Size
	left    int64
	omitted omissions
	// missed counts those omissions that were not links or special files.
	missed int
}

func copyOut(ctx context.Context, files client.Files, source, destination string, most policy.Size) error {
	if destination == standardStream {
		content, err := files.Open(ctx, source)
		if err != nil {
			return err
		}
		defer content.Close()
		size, err := io.Copy(forGuestOutput(os.Stdout), io.LimitReader(content, int64(most)+1))
		if size > int64(most) {
			return errTooMuch(most)
		}
		return err
	}
	entry, err := statFollowing(ctx, files, source)
	if err != nil {
		return err
	}
	return extract(ctx, files, source, entry.Mode, destination, most)
}

// extract copies source, a file or a folder as mode says, to a path on this machine.
func extract(ctx context.Context, files guestTree, source string, mode fs.FileMode, destination string, most policy.Size) error {
	switch info, err := os.Stat(destination); {
	case err == nil && info.IsDir(), !mode.IsDir() && strings.HasSuffix(destination, "/"):
		destination = filepath.Join(destination, nameOfCopy(source))
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is neither a file nor a folder: use - to write to stdout", destination)
	}
	folder := destination
	if !mode.IsDir() {
		folder = filepath.Dir(filepath.Clean(destination))
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()

	e := &extraction{from: files, to: root, most: most, left: int64(most)}
	if !mode.IsDir() {
		return e.file(ctx, source, filepath.Base(destination), mode)
	}
	defer e.omitted.sumUp()
	if err = e.folder(ctx, source, ".", 0); err == nil && e.missed > 0 {
		err = fmt.Errorf("%d of the files and folders could not be copied", e.missed)
	}
	return err
}

func errTooMuch(most policy.Size) error {
	return fmt.Errorf("there is more than %v to copy: raise --max-size if that is meant", most)
}

// isOneName refuses what is not a single step down, and what a terminal would act on.
func isOneName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/") && name == printable(name)
}

func (e *extraction) folder(ctx context.Context, source, name string, depth int) error {
	if depth > maxCopyDepth {
		return fmt.Errorf("the folders are more than %d deep", maxCopyDepth)
	}
	entries, err := e.from.List(ctx, source)
	if err == nil {
		err = e.to.MkdirAll(name, 0o777)
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if e.left -= entryCost; e.left < 0 {
			return errTooMuch(e.most)
		}
		from, to := below(source, entry.Name), filepath.Join(name, entry.Name)
		switch {
		case !isOneName(entry.Name):
			e.omitted.add("%q in %s has an unsafe name, and is left out", entry.Name, source)
			e.missed++
			continue
		case entry.Mode&fs.ModeSymlink != 0:
			e.omitted.add("%s is a link, and is left out", from)
			continue
		case entry.Mode.IsDir():
			err = e.folder(ctx, from, to, depth+1)
		default:
			err = e.file(ctx, from, to, entry.Mode)
		}
		switch {
		case errors.Is(err, client.ErrInvalid) && !entry.Mode.IsDir(): // a pipe, a socket or a device
			e.omitted.add("%v, and is left out", err)
		case errors.Is(err, client.ErrInvalid), errors.Is(err, client.ErrDenied), errors.Is(err, client.ErrNotFound):
			e.omitted.add("%s is left out: %v", from, err)
			e.missed++
		case err != nil:
			return err
		}
	}
	return nil
}

func (e *extraction) file(ctx context.Context, source, name string, mode fs.FileMode) error {
	content, err := e.from.Open(ctx, source)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := replaceFile(e.to, name, content, &e.left); err != nil {
		if e.left < 0 {
			return errTooMuch(e.most)
		}
		return fmt.Errorf("copying %s: %w", source, err)
	}
	if mode&0o100 == 0 {
		return nil
	}
	info, err := e.to.Stat(name)
	if err != nil {
		return err
	}
	// Whoever the umask lets read it may run it. No other bit is the guest's to set.
	return e.to.Chmod(name, info.Mode().Perm()|info.Mode().Perm()&0o444>>2)
}
