package e2b

import (
	"net/http"
	"path"
	"time"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// FilesystemService is the prefix of the calls on files.
const FilesystemService = "/filesystem.Filesystem/"

// The types of an Entry.
const (
	TypeFile      = "FILE_TYPE_FILE"
	TypeDirectory = "FILE_TYPE_DIRECTORY"
	// TypeSymlink is only for a link that dangles. Older SDKs would drop one with no type.
	TypeSymlink = "FILE_TYPE_SYMLINK"
)

// PathRequest is the body of each call on a file.
type PathRequest struct {
	Path        string `json:"path,omitempty"`
	Depth       int    `json:"depth,omitempty"`
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
}

// Entry describes a file. For a link, Type and Mode describe its target.
type Entry struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func entryOf(e wire.Entry) Entry {
	kind := TypeFile
	switch {
	case e.Dangling:
		kind = TypeSymlink
	case e.Dir:
		kind = TypeDirectory
	}
	return Entry{
		Name: path.Base(e.Path), Path: e.Path, Type: kind, Size: e.Size, Mode: e.Mode, Permissions: e.Permissions,
		Owner: e.Owner, Group: e.Group, ModifiedTime: e.Modified.UTC(), IsSymlink: e.LinkTarget != "", SymlinkTarget: e.LinkTarget,
		Metadata: e.Metadata,
	}
}

func withEntry(e wire.Entry, err error) (any, error) {
	return map[string]Entry{"entry": entryOf(e)}, err
}

func (d door) registerFilesystem(mux *http.ServeMux) {
	type route = func(r *http.Request, guest *control.Guest, request PathRequest) (any, error)
	at := func(r *http.Request, name string) wire.Path { return wire.Path{Path: name, User: userOf(r)} }
	for method, handler := range map[string]route{
		"Stat": func(r *http.Request, guest *control.Guest, request PathRequest) (any, error) {
			return withEntry(guest.Stat(r.Context(), at(r, request.Path)))
		},
		"MakeDir": func(r *http.Request, guest *control.Guest, request PathRequest) (any, error) {
			return withEntry(guest.MakeDir(r.Context(), at(r, request.Path)))
		},
		"Move": func(r *http.Request, guest *control.Guest, request PathRequest) (any, error) {
			if request.Source == "" || request.Destination == "" {
				return nil, fault.New(fault.Invalid, "a move needs a source and a destination")
			}
			return withEntry(guest.Move(r.Context(), wire.Move{Path: at(r, request.Source), To: request.Destination}))
		},
		"Remove": func(r *http.Request, guest *control.Guest, request PathRequest) (any, error) {
			return empty{}, guest.Remove(r.Context(), at(r, request.Path))
		},
		"ListDir": func(r *http.Request, guest *control.Guest, request PathRequest) (any, error) {
			found, err := guest.ListDir(r.Context(), wire.ListDir{Path: at(r, request.Path), Depth: request.Depth})
			entries := make([]Entry, len(found))
			for i, e := range found {
				entries[i] = entryOf(e)
			}
			return map[string][]Entry{"entries": entries}, err
		},
	} {
		mux.Handle("POST "+FilesystemService+method, unary(d, handler))
	}
	d.registerWatches(mux)
}
