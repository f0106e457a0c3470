package control

import (
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

const (
	volumeToken TokenKind = "volume"
	// tokenPrincipal is who the audit log names for whoever holds a volume's token.
	tokenPrincipal   = "volume-token"
	maxVolumeListing = 100_000
)

// VolumeKey names the key of a cluster's volume tokens. It is the fronts' own, so that it can be a migrated machine's.
const VolumeKey = "volume-tokens"

func (c *Control) openVolumeKey() ([]byte, error) {
	return c.keys(VolumeKey, func() ([]byte, error) { return []byte(randomHex(32)), nil })
}

func (c *Control) volumeDigits(subject string) string {
	if c.isFront() {
		return deriveToken(c.volumes.key, volumeToken, subject)
	}
	return c.token(volumeToken, subject)
}

// VolumeToken returns what opens the content of a volume that the caller has been shown. It names
// the caller's credential, and dies with that or with the volume.
func (c *Control) VolumeToken(by Principal, v Volume) string {
	digits := c.volumeDigits(v.ID + "/" + by.Credential)
	c.evidence.own.Store(digits, v.ID)
	return by.Credential + "." + digits
}

// shownToken is a volume's, in its parts. An older server's names no credential.
type shownToken struct {
	subject, credential, digits string
	isOlder                     bool
}

func (c *Control) checkVolumeToken(id, token string) (shownToken, error) {
	shown := shownToken{subject: id, digits: token, isOlder: true}
	if dot := strings.LastIndexByte(token, '.'); dot >= 0 {
		shown = shownToken{subject: id + "/" + token[:dot], credential: token[:dot], digits: token[dot+1:]}
	}
	if strings.Contains(id, "/") || subtle.ConstantTimeCompare([]byte(shown.digits), []byte(c.volumeDigits(shown.subject))) != 1 {
		return shown, fault.New(fault.Unauthenticated, "this takes the volume's token, as \"Authorization: Bearer TOKEN\"")
	}
	c.evidence.own.Store(shown.digits, id) // it may be an earlier server's
	return shown, nil
}

// PassToVolume has a front check a token. It returns the volume's team, and the token as a worker takes it, which checks its credential.
func (c *Control) PassToVolume(ctx context.Context, id, token string) (team, forWorker string, _ error) {
	shown, err := c.checkVolumeToken(id, token)
	if err != nil {
		return "", "", err
	}
	record, err := c.store.VolumeByID(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoVolume(id)
	}
	return record.Team, strings.TrimSuffix(token, shown.digits) + c.token(volumeToken, shown.subject), err
}

func (c *Control) retireVolumeTokens(id string) {
	for digits, of := range c.evidence.own.Range {
		if of == id {
			c.evidence.own.Delete(digits)
		}
	}
}

// VolumeContent is the files of a volume, for a caller who has shown its token.
type VolumeContent struct {
	control *Control
	record  store.Volume
	volume  *volume.Volume
	until   context.Context
	// holder has the ID of the key that was given the token.
	holder Principal
}

// EnterVolume returns a handle for the caller to close.
func (c *Control) EnterVolume(ctx context.Context, id, token string) (*VolumeContent, error) {
	shown, err := c.checkVolumeToken(id, token)
	if err != nil {
		return nil, err
	}
	until, err := c.lasting(ctx, shown.credential)
	if err != nil {
		return nil, err
	}
	records, err := c.volumeRecords()
	if err != nil {
		return nil, err
	}
	record, err := records.VolumeByID(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoVolume(id)
	}
	if err == nil && shown.isOlder {
		until, err = c.lasting(ctx, olderPrefix+record.Team)
	}
	if err != nil {
		return nil, err
	}
	v, err := c.openVolume(id)
	keyID, _, _ := strings.Cut(shown.credential, ".")
	return &VolumeContent{c, record, v, until, Principal{Team: record.Team, Name: tokenPrincipal, KeyID: keyID}}, err
}

// Until returns a context that ends with the key whose token opened it.
func (v *VolumeContent) Until() context.Context { return v.until }

// Close releases the handle.
func (v *VolumeContent) Close() { v.volume.Close() }

// onPath checks a path, records the action, and runs it with the path in its clean form.
func (v *VolumeContent) onPath(action, asked string, do func(path string) error) error {
	switch relative := strings.TrimLeft(asked, "/"); {
	case asked == "":
		return fault.New(fault.Invalid, "a path is required")
	case len(asked) >= unix.PathMax || strings.ContainsRune(asked, 0):
		return fault.New(fault.Invalid, "a path is shorter than %d bytes, and has no NUL", unix.PathMax)
	case relative != "" && !filepath.IsLocal(relative):
		return contentFault(volume.ErrOutside, v.record, asked)
	}
	clean := path.Clean("/" + asked)
	if err := v.control.record(v.holder.event(action, audit.Details{"volume": v.record.ID, "path": audit.Text(clean)})); err != nil {
		return err
	}
	return contentFault(do(clean), v.record, clean)
}

func contentFault(err error, record store.Volume, path string) error {
	is := func(target error) bool { return errors.Is(err, target) }
	switch {
	case is(unix.ENOENT):
		return fault.New(fault.NotFound, "the path %.256q was not found", path)
	case is(unix.ENOTDIR):
		return fault.New(fault.NotFound, "the path %.256q was not found: a file is where it needs a folder", path)
	case is(unix.EEXIST):
		return fault.New(fault.Conflict, "the path %.256q already exists; force replaces a file, and accepts a folder", path)
	case is(unix.EISDIR):
		return fault.New(fault.Conflict, "the path %.256q is a folder", path)
	case is(volume.ErrOutside):
		return fault.New(fault.Invalid, "the path %.256q, or a link on it, leads out of the volume", path)
	case is(volume.ErrTooMany):
		return fault.New(fault.TooLarge, "the listing has more than %d entries or 64MiB of names: list less of it at a time", maxVolumeListing)
	case is(unix.ELOOP):
		return fault.New(fault.Invalid, "the path %.256q leads through too many links", path)
	case is(unix.ENAMETOOLONG):
		return fault.New(fault.Invalid, "the path %.256q has a name of more than %d bytes, or more than %d folders", path, unix.NAME_MAX, volume.MaxDepth)
	case is(unix.EROFS):
		return fault.New(fault.Forbidden, "the volume %q is read-only", record.Name)
	case is(unix.ENOSPC), is(unix.EDQUOT), is(unix.EFBIG):
		return fault.New(fault.NoSpace, "there is no room in the volume %q, which may hold %v and %d files; \"caisson volume set\" changes that",
			record.Name, record.Quota.Size, record.Quota.Files)
	case is(unix.EBUSY):
		return fault.New(fault.Busy, "the volume %q is busy with another change", record.Name)
	}
	return err
}

// VolumeEntry describes a file of a volume, in E2B's form.
type VolumeEntry struct {
	Name string `json:"name"`
	// Type is file, directory or symlink.
	Type     string    `json:"type"`
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"`
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Accessed time.Time `json:"atime"`
	Modified time.Time `json:"mtime"`
	Changed  time.Time `json:"ctime"`
	Target   string    `json:"target,omitempty"`
}

var entryTypes = map[uint32]string{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink"}

func volumeEntryOf(e volume.Entry) VolumeEntry {
	// A guest can set a time that JSON has no form for.
	stamp := func(t unix.Timespec) time.Time { return time.Unix(min(max(t.Sec, 0), 253402300799), t.Nsec).UTC() }
	return VolumeEntry{
		path.Base(e.Path), entryTypes[e.Type()], e.Path, e.Size, e.Mode & 0o7777, e.UID, e.GID,
		stamp(e.Accessed), stamp(e.Modified), stamp(e.Changed), e.Target,
	}
}

func (v *VolumeContent) onEntry(action, asked string, change volume.AttrChange, do func(path string) (volume.Entry, error)) (VolumeEntry, error) {
	const noID = 1<<32 - 1
	if change.Mode != nil && *change.Mode > 0o7777 {
		return VolumeEntry{}, fault.New(fault.Invalid, "a mode is at most 0o7777, which is %d", 0o7777)
	}
	if change.UID != nil && *change.UID == noID || change.GID != nil && *change.GID == noID {
		return VolumeEntry{}, fault.New(fault.Invalid, "%d is not the ID of any user or group", noID)
	}
	var entry volume.Entry
	err := v.onPath(action, asked, func(path string) (err error) {
		entry, err = do(path)
		return err
	})
	return volumeEntryOf(entry), err
}

// Stat describes a path, and does not follow a link at its end.
func (v *VolumeContent) Stat(path string) (VolumeEntry, error) {
	return v.onEntry("volume.stat", path, volume.AttrChange{}, v.volume.Lstat)
}

// SetAttrs changes an owner or a mode.
func (v *VolumeContent) SetAttrs(path string, change volume.AttrChange) (VolumeEntry, error) {
	return v.onEntry("volume.chmod", path, change, func(path string) (volume.Entry, error) { return v.volume.SetAttrs(path, change) })
}

// MakeDir makes a folder. With force it makes its parents too, and accepts one that exists.
func (v *VolumeContent) MakeDir(path string, change volume.AttrChange, force bool) (VolumeEntry, error) {
	return v.onEntry("volume.mkdir", path, change, func(path string) (volume.Entry, error) { return v.volume.MakeDir(path, change, force) })
}

// Write stores a file whole or not at all. With force it replaces one. The size is -1 if it is not known.
func (v *VolumeContent) Write(path string, content io.Reader, size int64, change volume.AttrChange, force bool) (VolumeEntry, error) {
	return v.onEntry("volume.write", path, change, func(path string) (volume.Entry, error) {
		if size > int64(v.record.Quota.Size) && !v.record.ReadOnly {
			return volume.Entry{}, unix.ENOSPC
		}
		counted := &countedReader{Reader: content}
		entry, err := v.volume.Put(path, counted, change, force)
		v.noteTransfer("in", path, counted.bytes.Load(), err)
		return entry, err
	})
}

// Read calls open once with the size that a file had when it was opened, and copies the file to what it returns.
func (v *VolumeContent) Read(ctx context.Context, path string, open func(size int64) io.Writer) error {
	return v.onPath("volume.read", path, func(path string) error {
		file, err := v.volume.OpenPath(path, true)
		if err != nil {
			return err
		}
		defer file.Close()
		if file.Type() == unix.S_IFDIR {
			return fault.New(fault.NotFound, "the path %.256q is a folder, not a file", path)
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		content := io.NewSectionReader(file, 0, info.Size)
		err = v.copyGuarded(ctx, path, content, open)
		read, _ := content.Seek(0, io.SeekCurrent) // it cannot fail
		v.noteTransfer("out", path, read, err)
		return err
	})
}

// List returns what is in a folder, down to depth.
func (v *VolumeContent) List(path string, depth int) ([]VolumeEntry, error) {
	if depth < 1 || depth > volume.MaxDepth {
		return nil, fault.New(fault.Invalid, "the depth is from 1 to %d", volume.MaxDepth)
	}
	entries, room := []VolumeEntry{}, 64<<20
	err := v.onPath("volume.list", path, func(path string) error {
		return v.volume.List(path, depth, maxVolumeListing, func(entry volume.Entry) error {
			if room -= len(entry.Path) + len(entry.Target); room < 0 {
				return volume.ErrTooMany
			}
			entries = append(entries, volumeEntryOf(entry))
			return nil
		})
	})
	return entries, err
}

// Remove removes a file, a link, or a folder with all that is in it.
func (v *VolumeContent) Remove(path string) error {
	return v.onPath("volume.remove", path, func(path string) error {
		if path == "/" {
			return fault.New(fault.Invalid, "the top folder goes only with the volume")
		}
		return v.volume.RemoveAll(path)
	})
}
