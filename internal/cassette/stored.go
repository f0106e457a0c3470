package cassette

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// In an archive a cassette is its file, and packs of its blobs, since a name holds few files.
// In a pack each blob follows its name and its size in hex.

const (
	// ArchivePrefix starts a cassette's name in an archive. Its team, a slash and its own name follow.
	ArchivePrefix = "cassette-"

	packPrefix = "blobs-1."
	// fullPack bounds what a save must read again.
	fullPack = 64 * policy.MiB

	nameDigits, sizeDigits = 64, 16
)

// ArchiveName returns a cassette's.
func ArchiveName(team, name string) string { return ArchivePrefix + team + "/" + name }

// About is what an archive says of a cassette.
type About struct {
	Template   string    `json:"template"`
	RecordedAt time.Time `json:"recordedAt"`
	// Choices are those of the header that a replay is placed by.
	Choices map[string]string `json:"choices,omitempty"`
	Size    policy.Size       `json:"size"`
	// Recorder is the sandbox that may have recorded more since, if any.
	Recorder string `json:"recorder,omitempty"`
}

// CheckRoom says if a team whose cassettes take so much can start no recording.
func CheckRoom(used policy.Size) error {
	if used > maxLibrary {
		return fault.New(fault.NoSpace, "the team's cassettes take more than %v; remove some with \"caisson cassette rm\"", maxLibrary)
	}
	return nil
}

// Copy is a cassette's folder that goes to an archive, or comes from one. It writes there only in Fetch.
type Copy struct {
	name, dir, stored, scratch string
	archive                    *archive.Client

	packs  []archive.Source
	packed map[string]bool
	// lastPack is the size of the pack that grows, and copied how much of the cassette's file the scratch folder has.
	lastPack, copied int64
	// saved is what the archive is known to have.
	saved *About
}

// Copy returns one of a team's cassette, which needs an empty folder of its own.
func (l Library) Copy(team, name, scratch string, of *archive.Client) (*Copy, error) {
	dir, err := l.dirOf(name)
	return &Copy{name: name, dir: dir, stored: ArchiveName(team, name), scratch: scratch, archive: of, packed: map[string]bool{}}, err
}

// Fetch fills the folder.
func (c *Copy) Fetch(ctx context.Context) error {
	set, err := c.archive.Lookup(ctx, c.stored)
	if fault.Is(err, fault.NotFound) {
		return ErrMissing(c.name)
	}
	if err = errors.Join(err, os.MkdirAll(filepath.Join(c.dir, blobsDir), 0o700)); err != nil {
		return err
	}
	var size int64
	for _, file := range set.Files {
		if size += file.Size(); size > int64(maxLibrary) {
			return fault.New(fault.TooLarge, "the cassette %q is larger than %v", c.name, maxLibrary)
		}
		if file.Name == entriesFile {
			err = c.archive.Download(ctx, c.stored, file, filepath.Join(c.dir, entriesFile), nil)
		} else {
			c.lastPack = file.Size()
			err = c.archive.Download(ctx, c.stored, file, c.addPack(), func(pack *os.File) error { return c.unpack(io.NewSectionReader(pack, 0, file.Size())) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Copy) addPack() (path string) {
	name := fmt.Sprint(packPrefix, len(c.packs))
	c.packs = append(c.packs, archive.Source{Name: name, Path: filepath.Join(c.scratch, name)})
	return filepath.Join(c.scratch, name)
}

// unpack trusts nothing, since another worker wrote the pack.
func (c *Copy) unpack(pack io.Reader) error {
	damaged := fault.New(fault.Damaged, "the blobs of the cassette %q are damaged", c.name)
	for {
		var label [nameDigits + sizeDigits]byte
		if _, err := io.ReadFull(pack, label[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return damaged
		}
		name := string(label[:nameDigits])
		size, err := strconv.ParseUint(string(label[nameDigits:]), 16, 63)
		if err != nil || !digest.MatchString(name) || len(c.packed) > int(maxLibrary/maxInline) {
			return damaged
		}
		blob, err := os.OpenFile(filepath.Join(c.dir, blobsDir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		if _, err = io.CopyN(blob, pack, int64(size)); errors.Is(err, io.EOF) {
			err = damaged
		}
		if err = errors.Join(err, blob.Close()); err != nil {
			return err
		}
		c.packed[name] = true
	}
}

// Save has the archive hold what has been recorded so far, or does nothing if that is nothing. Recorder is the
// sandbox that is still writing, if one is. Choices names those of the header that the About is to have.
func (c *Copy) Save(ctx context.Context, recorder string, choices ...string) error {
	header := readHeader(c.dir)
	if header == nil {
		return nil
	}
	entries := archive.Source{Name: entriesFile, Path: filepath.Join(c.dir, entriesFile)}
	if recorder != "" { // before the blobs, each of which is written before its entry
		if err := c.copyLines(); err != nil {
			return err
		}
		entries.Path = filepath.Join(c.scratch, entriesFile)
	}
	if err := c.packBlobs(); err != nil {
		return err
	}
	about := About{Template: header.Template, RecordedAt: header.RecordedAt, Choices: map[string]string{}, Recorder: recorder}
	for _, name := range choices {
		if value, chosen := header.Choices[name]; chosen {
			about.Choices[name] = value
		}
	}
	sources := append(slices.Clone(c.packs), entries)
	for _, source := range sources {
		info, err := os.Stat(source.Path)
		if err != nil {
			return err
		}
		about.Size += policy.Size(info.Size())
	}
	if c.saved != nil && c.saved.Size == about.Size && c.saved.Recorder == recorder {
		return nil
	}
	c.saved = nil
	err := c.archive.Put(ctx, c.stored, about, sources...)
	if err == nil {
		c.saved = &about
	}
	return err
}

// copyLines brings a file that keeps still up to the last whole line of the one that grows.
func (c *Copy) copyLines() error {
	from, err := os.Open(filepath.Join(c.dir, entriesFile))
	if err != nil {
		return err
	}
	defer from.Close()
	more, err := io.ReadAll(io.NewSectionReader(from, c.copied, int64(maxEntries)))
	if err != nil {
		return err
	}
	more = more[:bytes.LastIndexByte(more, '\n')+1]
	return appendAt(filepath.Join(c.scratch, entriesFile), &c.copied, bytes.NewReader(more))
}

func (c *Copy) packBlobs() error {
	blobs, err := os.ReadDir(filepath.Join(c.dir, blobsDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, blob := range blobs {
		if name := blob.Name(); digest.MatchString(name) && !c.packed[name] {
			if err := c.pack(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Copy) pack(name string) error {
	blob, err := os.Open(filepath.Join(c.dir, blobsDir, name))
	if err != nil {
		return err
	}
	defer blob.Close()
	info, err := blob.Stat()
	if err != nil {
		return err
	}
	if len(c.packs) == 0 || c.lastPack >= int64(fullPack) {
		c.addPack()
		c.lastPack = 0
	}
	label := fmt.Appendf(nil, "%s%0*x", name, sizeDigits, info.Size())
	err = appendAt(c.packs[len(c.packs)-1].Path, &c.lastPack, io.MultiReader(bytes.NewReader(label), blob))
	c.packed[name] = err == nil
	return err
}

// appendAt moves a file's end, unless it fails. It drops what an earlier failure left past that.
func appendAt(path string, end *int64, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	written, err := io.Copy(io.NewOffsetWriter(file, *end), content)
	if err = errors.Join(err, file.Truncate(*end+written), file.Close()); err == nil {
		*end += written
	}
	return err
}
