package control

import (
	"context"
	"io"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	maxPath = 4096
	// maxListing is some 150,000 entries of the usual size.
	maxListing = 32 * policy.MiB
)

// onPath runs a file operation. Paths are resolved inside the guest, by its
// own kernel, so that no spelling of one can name a file of the host.
func (g *Guest) onPath(ctx context.Context, action string, path wire.Path, details audit.Details, call wire.Call) error {
	if err := checkPath(path.Path); err != nil {
		return err
	}
	details["path"], details["user"] = path.Path, audit.Text(path.User)
	return g.do(ctx, action, details, call)
}

func checkPath(path string) error {
	if len(path) > maxPath || strings.Contains(path, "\x00") {
		return fault.New(fault.Invalid, "a path has at most %d bytes, and no NUL", maxPath)
	}
	return nil
}

// ReadFile calls open once with the file's entry, and copies the file to what it returns.
func (g *Guest) ReadFile(ctx context.Context, path wire.Path, open func(wire.Entry) io.Writer) error {
	var to io.Writer
	return g.onPath(ctx, "file.read", path, audit.Details{}, wire.Call{
		Request: wire.Request{ReadFile: &path},
		OnMessage: func(message wire.Message) (err error) {
			switch {
			case message.Kind == wire.KindEntry && to == nil:
				var entry wire.Entry
				if err = message.Decode(&entry); err == nil {
					to = open(entry)
				}
			case message.Kind == wire.KindData && to != nil && len(message.Payload) > 0:
				_, err = to.Write(message.Payload)
			default:
				err = message.Unexpected()
			}
			return err
		},
	})
}

// WriteFile creates or replaces a file.
func (g *Guest) WriteFile(ctx context.Context, file wire.WriteFile, content io.Reader) (entry wire.Entry, err error) {
	err = g.entry.recorder.Upload(file, content, func(content io.Reader) error {
		return g.onPath(ctx, "file.write", file.Path, audit.Details{"readOnly": file.ReadOnly},
			wire.Call{Request: wire.Request{WriteFile: &file}, Upload: content, Reply: &entry})
	})
	return entry, err
}

// ListDir lists a folder.
func (g *Guest) ListDir(ctx context.Context, request wire.ListDir) (entries []wire.Entry, err error) {
	var size policy.Size
	err = g.onPath(ctx, "file.list", request.Path, audit.Details{"depth": request.Depth}, wire.Call{
		Request: wire.Request{ListDir: &request},
		OnMessage: func(message wire.Message) error {
			var entry wire.Entry
			if message.Kind != wire.KindEntry || message.Decode(&entry) != nil {
				return message.Unexpected()
			}
			if size += policy.Size(max(len(message.Payload), 200)); size > maxListing {
				return fault.New(fault.TooLarge, "the listing is larger than %v: list a folder further down, or to a lesser depth", maxListing)
			}
			entries = append(entries, entry)
			return nil
		},
	})
	return entries, err
}

// Stat describes a file.
func (g *Guest) Stat(ctx context.Context, path wire.Path) (entry wire.Entry, err error) {
	err = g.onPath(ctx, "file.stat", path, audit.Details{}, wire.Call{Request: wire.Request{Stat: &path}, Reply: &entry})
	return entry, err
}

// MakeDir makes a folder and its parents.
func (g *Guest) MakeDir(ctx context.Context, path wire.Path) (entry wire.Entry, err error) {
	err = g.onPath(ctx, "file.mkdir", path, audit.Details{}, wire.Call{Request: wire.Request{MakeDir: &path}, Reply: &entry})
	return entry, err
}

// Move renames a file.
func (g *Guest) Move(ctx context.Context, move wire.Move) (entry wire.Entry, err error) {
	if err := checkPath(move.To); err != nil {
		return entry, err
	}
	err = g.onPath(ctx, "file.move", move.Path, audit.Details{"to": move.To}, wire.Call{Request: wire.Request{Move: &move}, Reply: &entry})
	return entry, err
}

// Remove removes a file, or a folder with all in it.
func (g *Guest) Remove(ctx context.Context, path wire.Path) error {
	return g.onPath(ctx, "file.remove", path, audit.Details{}, wire.Call{Request: wire.Request{Remove: &path}})
}
