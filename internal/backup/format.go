// Package backup copies a data directory into one archive, whether or not its server runs, and makes one from an archive.
//
// An archive is a tar file, compressed with zstd. Its first entry gives the
// version, the last has a checksum of all before it, and between them are only
// folders and plain files, below data/.
package backup

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	formatVersion = 1

	aboutName    = "caisson-backup.json"
	checksumName = "caisson-backup.sha256"
	dataPrefix   = "data/"

	// attributeRecord starts the PAX record of an extended attribute, as GNU tar has it.
	attributeRecord = "SCHILY.xattr."
	// keptAttributes leaves out labels, ACLs and capabilities, which are the host's.
	keptAttributes = "user."

	// maxPath bounds how deep a guest's nesting of folders can take a backup.
	maxPath   = 16 << 10
	maxWindow = 64 << 20

	volumesDir = "volumes"
)

// About describes an archive.
type About struct {
	Version   int       `json:"version"`
	Caisson   string    `json:"caisson"`
	CreatedAt time.Time `json:"createdAt"`
	// Saved counts sandboxes that were paused, hibernating, or saved by a server that had stopped.
	Saved int `json:"savedSandboxes"`
	// Unsaved counts sandboxes that were running, whose present state the archive lacks.
	Unsaved   int `json:"unsavedSandboxes"`
	Snapshots int `json:"snapshots"`
	Volumes   int `json:"volumes"`
}

// Summary is what was written or read.
type Summary struct {
	About
	Files int
	Bytes int64
	// Warnings say what is left out, or may not be whole.
	Warnings []string
}

// checksum covers all of each entry that a restore uses.
type checksum struct{ hash.Hash }

func newChecksum() checksum { return checksum{sha256.New()} }

// add takes a header, and returns where the entry's bytes go.
func (c checksum) add(h *tar.Header) io.Writer {
	fmt.Fprintf(c, "%c %q %o %d %d.%09d", h.Typeflag, h.Name, h.Mode, h.Size, h.ModTime.Unix(), h.ModTime.Nanosecond())
	attributes := attributesOf(h)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		fmt.Fprintf(c, " %q=%x", name, attributes[name])
	}
	fmt.Fprintln(c)
	return c
}

func (c checksum) line() string { return fmt.Sprintf("%x\n", c.Sum(nil)) }

func attributesOf(h *tar.Header) map[string]string {
	attributes := map[string]string{}
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, attributeRecord); ok && strings.HasPrefix(name, keptAttributes) && value != "" {
			attributes[name] = value
		}
	}
	return attributes
}
