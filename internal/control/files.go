package control

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	maxPath = 4096
	// maxMetadataKey is what the prefix leaves of an extended attribute's name.
	maxMetadataKey = 255 - len(wire.MetadataPrefix)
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
	if isToken, err := g.readMCPToken(path, open); isToken {
		return err
	}
	return g.readGuarded(ctx, path, nil, open)
}

// ReadRange is ReadFile for a part. A file whose entry is not Sized comes whole.
func (g *Guest) ReadRange(ctx context.Context, part wire.ReadRange, open func(wire.Entry) io.Writer) error {
	return g.readGuarded(ctx, part.Path, &part.Range, open)
}

// read holds the guest to the size that it gives.
func (g *Guest) read(ctx context.Context, request wire.Request, part wire.ReadRange, details audit.Details, open func(wire.Entry) io.Writer) error {
	var to io.Writer
	var entry wire.Entry
	var left, moved int64
	err := g.onPath(ctx, "file.read", part.Path, details, wire.Call{
		Request: request,
		OnMessage: func(message wire.Message) (err error) {
			switch size := int64(len(message.Payload)); {
			case message.Kind == wire.KindEntry && to == nil && message.Decode(&entry) == nil && entry.Size >= 0:
				_, left = part.Within(entry.Size)
				to = open(entry)
			case message.Kind == wire.KindData && to != nil && size > 0 && (size <= left || !entry.Sized):
				left, moved = left-size, moved+size
				_, err = to.Write(message.Payload)
			default:
				err = message.Unexpected()
			}
			return err
		},
	})
	if err == nil && (to == nil || entry.Sized && left > 0) {
		err = fault.New(fault.Guest, "the sandbox's guest agent sent only a part of the file")
	}
	g.noteTransfer("out", part.Path, moved, err)
	return err
}

// WriteFile creates or replaces a file.
func (g *Guest) WriteFile(ctx context.Context, file wire.WriteFile, content io.Reader) (entry wire.Entry, err error) {
	if err := checkFileMetadata(file.Metadata); err != nil {
		return entry, err
	}
	details := audit.Details{"readOnly": file.ReadOnly}
	if len(file.Metadata) > 0 {
		details["metadata"] = slices.Sorted(maps.Keys(file.Metadata))
	}
	err = g.entry.recorder.Upload(file, content, func(content io.Reader) error {
		counted := &countedReader{Reader: content}
		err := g.onPath(ctx, "file.write", file.Path, details, wire.Call{Request: wire.Request{WriteFile: &file}, Upload: counted, Reply: &entry})
		g.noteTransfer("in", file.Path, counted.bytes.Load(), err)
		return err
	})
	if err == nil && len(file.Metadata) > 0 && len(entry.Metadata) == 0 {
		return entry, fault.New(fault.Unsupported, "the file was written without its metadata: this sandbox may have been started by an older Caisson")
	}
	return entry, err
}

func checkFileMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		if key == "" || len(key) > maxMetadataKey || strings.ContainsFunc(key+value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return fault.New(fault.Invalid, "the metadata %.64q must be printable ASCII, with a key of 1 to %d bytes", key, maxMetadataKey)
		}
		size += len(wire.MetadataPrefix) + len(key) + len(value)
	}
	if size > wire.MaxMetadata {
		return fault.New(fault.Invalid, "a file's metadata takes at most %d bytes, with %d more for each key", wire.MaxMetadata, len(wire.MetadataPrefix))
	}
	return nil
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
