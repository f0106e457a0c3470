package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// guestOutDir is where code leaves files for the host, and where charts go.
	guestOutDir    = wire.Home + "/out"
	outVariable    = "CAISSON_OUT"
	maxOutputFiles = 10_000
	maxOutputDepth = 32
)

// chartExtensions mark what savefig and its like leave in the working folder.
var chartExtensions = []string{".png", ".jpg", ".jpeg", ".svg", ".pdf", ".gif", ".webp"}

// output is a file of the guest, and its name below the host's folder.
type output struct{ guestPath, name string }

// findOutputs lists what the code left for the host.
func findOutputs(ctx context.Context, sandbox *apiclient.Sandbox, in *inputs) (found []output, err error) {
	entries, err := sandbox.ListDir(ctx, wire.Home, 1)
	if err != nil && !apiclient.IsStatus(err, http.StatusNotFound) {
		return nil, err
	}
	for _, entry := range entries {
		switch {
		case entry.IsSymlink || in.has(entry.Name):
		case entry.Type == e2b.TypeFile && slices.Contains(chartExtensions, strings.ToLower(path.Ext(entry.Name))):
			found = append(found, output{entry.Path, entry.Name})
		case entry.Type == e2b.TypeDirectory && entry.Path == guestOutDir:
			below, err := sandbox.ListDir(ctx, guestOutDir, maxOutputDepth)
			if err != nil {
				return nil, err
			}
			for _, file := range below {
				if file.Type == e2b.TypeFile {
					found = append(found, output{file.Path, strings.TrimPrefix(file.Path, guestOutDir+"/")})
				}
			}
		}
	}
	if len(found) > maxOutputFiles {
		return nil, fmt.Errorf("the code left more than %d files: have it write an archive", maxOutputFiles)
	}
	return found, nil
}

// isPlainName refuses what leaves the folder, and hidden files, through which
// a guest could plant a shell's or git's start-up code.
func isPlainName(name string) bool {
	return filepath.IsLocal(name) && !strings.Contains("/"+name, "/.") && name == printable(name)
}

// saveOutputs copies files into dir, and returns their paths. Names and sizes
// are the guest's word, so all of them together get no more than its disk had.
func saveOutputs(ctx context.Context, sandbox *apiclient.Sandbox, outputs []output, dir *os.Root) (saved []string, err error) {
	left := sandbox.DiskSizeMB * int64(policy.MiB)
	for _, o := range outputs {
		if !isPlainName(o.name) {
			warn("%q is hidden or has an unsafe name, and is left out", o.name)
			continue
		}
		content, err := sandbox.Download(ctx, o.guestPath)
		if refusal, ok := errors.AsType[*apiclient.Error](err); ok && refusal.Status < http.StatusInternalServerError {
			warn("%s is left out: %v", o.name, err)
			continue
		}
		if err == nil {
			err = replaceFile(dir, o.name, content, &left)
			content.Close()
		}
		if err != nil {
			return saved, fmt.Errorf("copying out %s: %w", o.name, err)
		}
		saved = append(saved, filepath.Join(dir.Name(), o.name))
	}
	return saved, nil
}

func replaceFile(dir *os.Root, name string, content io.Reader, left *int64) error {
	if err := dir.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(name), ".caisson-"+rand.Text())
	file, err := dir.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	size, err := io.Copy(file, io.LimitReader(content, *left+1))
	if *left -= size; *left < 0 {
		err = errors.New("the files are larger than the sandbox's disk limit")
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = dir.Rename(partial, name)
	}
	if err != nil {
		return errors.Join(err, dir.Remove(partial))
	}
	return nil
}
