package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Files are those of a sandbox, as one of its users sees them. A path that is
// relative, or starts with ~, is below that user's home.
type Files struct {
	sandbox *Sandbox
	user    string
}

// Files returns the sandbox's files, for its default user.
func (s *Sandbox) Files() Files { return Files{sandbox: s} }

// As returns the same files for another user, such as root.
func (f Files) As(user string) Files { return Files{f.sandbox, user} }

// Entry describes a file.
type Entry struct {
	Name, Path string
	Size       int64
	// Mode has the permissions, and [fs.ModeDir] or [fs.ModeSymlink].
	Mode fs.FileMode
	// Owner and Group are names in a sandbox, and numbers in a volume.
	Owner, Group string
	Modified     time.Time
	// Target is where a link leads.
	Target string
}

type guestEntry struct {
	Name, Path, Type, Owner, Group string
	Size                           int64 `json:",string"`
	Mode                           fs.FileMode
	ModifiedTime                   time.Time
	SymlinkTarget                  string
}

func (e guestEntry) entry() Entry {
	mode := e.Mode.Perm()
	if e.SymlinkTarget != "" || e.Type == "FILE_TYPE_SYMLINK" {
		mode |= fs.ModeSymlink
	} else if e.Type == "FILE_TYPE_DIRECTORY" {
		mode |= fs.ModeDir
	}
	return Entry{
		Name: e.Name, Path: e.Path, Size: e.Size, Mode: mode, Owner: e.Owner, Group: e.Group, Modified: e.ModifiedTime, Target: e.SymlinkTarget,
	}
}

// Open streams a regular file, for the caller to close. A download that is cut
// short gives an error, never [io.EOF].
func (f Files) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	r := request{method: http.MethodGet, path: "/files", query: url.Values{"path": {path}}, header: asUser(f.user)}
	response, err := f.sandbox.send(ctx, daemonPort, r)
	if err != nil {
		return nil, err
	}
	return download{response.Body, func(err error) error { return f.sandbox.broken(ctx, err) }}, nil
}

// ReadFile returns a whole file. The sandbox chooses how large that is, so use
// [Files.Open] with [io.LimitReader] on what untrusted code may have written.
func (f Files) ReadFile(ctx context.Context, path string) ([]byte, error) {
	content, err := f.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// WriteOptions describe a file that is new.
type WriteOptions struct {
	// Executable gives it the mode 0755, rather than 0644.
	Executable bool
}

// Write streams content to a file, which it creates with its parents, or replaces.
func (f Files) Write(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	header := asUser(f.user)
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Caisson-Executable", strconv.FormatBool(options.Executable))
	r := request{method: http.MethodPost, path: "/files", query: url.Values{"path": {path}}, header: header, upload: content}
	return f.sandbox.call(ctx, daemonPort, r, nil)
}

// WriteFile is [Files.Write] for bytes.
func (f Files) WriteFile(ctx context.Context, path string, data []byte) error {
	return f.Write(ctx, path, bytes.NewReader(data), WriteOptions{})
}

func (f Files) call(ctx context.Context, method string, message object, answer any) error {
	r := request{method: http.MethodPost, path: "/filesystem.Filesystem/" + method, header: asUser(f.user), json: message, repeatable: method != "Move"}
	return f.sandbox.call(ctx, daemonPort, r, answer)
}

// Stat describes a file. It does not follow a link.
func (f Files) Stat(ctx context.Context, path string) (Entry, error) {
	var answer struct{ Entry guestEntry }
	err := f.call(ctx, "Stat", object{"path": path}, &answer)
	return answer.Entry.entry(), err
}

// List describes what is in a folder.
func (f Files) List(ctx context.Context, path string) ([]Entry, error) {
	var answer struct{ Entries []guestEntry }
	err := f.call(ctx, "ListDir", object{"path": path, "depth": 1}, &answer)
	var entries []Entry
	for _, e := range answer.Entries {
		entries = append(entries, e.entry())
	}
	return entries, err
}

// Mkdir makes a folder and its parents. It is no error if the folder exists.
func (f Files) Mkdir(ctx context.Context, path string) error {
	if err := f.call(ctx, "MakeDir", object{"path": path}, nil); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

// Move renames a file or a folder, and makes the new name's parents.
func (f Files) Move(ctx context.Context, from, to string) error {
	return f.call(ctx, "Move", object{"source": from, "destination": to}, nil)
}

// Remove removes a file, or a folder with all in it. It is no error if there is none.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.call(ctx, "Remove", object{"path": path}, nil)
}
