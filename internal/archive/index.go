// Package archive keeps named sets of large files in a bucket.
//
// A file is cut into parts, and each part is stored once, whoever sends it. A
// Catalogue, in PostgreSQL, knows the names and the parts, and signs passes. A
// Client moves the bytes. It needs only an Index, which may be across a network,
// and nothing that it says about bytes is believed.
package archive

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// PartSize is that of each part of a file but the last.
	PartSize = 16 << 20
	// These keep a set's JSON below 4 MiB.
	maxParts = 1 << 15
	maxFiles = 1 << 10
	maxAbout = 64 << 10
	maxName  = 200
	// batch is how many passes one call returns, so that each is used long before it ends.
	batch = 8
)

// Index is what a Client needs of a Catalogue. Each call is safe to repeat.
type Index interface {
	Offer(context.Context, Offer) (Lacking, error)
	Commit(context.Context, Commit) (Lacking, error)
	Lookup(context.Context, Lookup) (Set, error)
	Locate(context.Context, Locate) (Located, error)
	Vouched(context.Context, Vouched) (bool, error)
}

// Part is a stretch of a file.
type Part struct {
	// Digest is its SHA-256, in hex.
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// File is one of a set.
type File struct {
	Name  string `json:"name"`
	Parts []Part `json:"parts"`
}

// Size returns the file's, in bytes.
func (f File) Size() (size int64) {
	for _, part := range f.Parts {
		size += part.Size
	}
	return size
}

// Set is what a name holds.
type Set struct {
	// About is its writer's description of it.
	About json.RawMessage `json:"about"`
	Files []File          `json:"files"`
}

// File returns the one of that name.
func (s Set) File(name string) (File, bool) {
	if i := slices.IndexFunc(s.Files, func(f File) bool { return f.Name == name }); i >= 0 {
		return s.Files[i], true
	}
	return File{}, false
}

func (s Set) parts() (parts []Part) {
	for _, f := range s.Files {
		parts = append(parts, f.Parts...)
	}
	return parts
}

// Offer asks which parts the bucket lacks. Those that it has are kept for another Grace.
type Offer struct {
	Parts []Part `json:"parts"`
	// Sent holds the tickets of the uploads that were made since the last call.
	Sent []string `json:"sent,omitempty"`
}

// Commit binds a name to a set, unless parts of it are lacking.
type Commit struct {
	Name string   `json:"name"`
	Set  Set      `json:"set"`
	Sent []string `json:"sent,omitempty"`
	// Sequence orders one Writer's commits, so that one which it gave up on cannot arrive late and undo the next.
	Writer   string `json:"writer"`
	Sequence int64  `json:"sequence"`
}

// Lacking holds some of the uploads that are still needed, and none if the call has had its effect.
type Lacking struct {
	Uploads []Upload `json:"uploads,omitempty"`
}

// Upload is leave to send a part.
type Upload struct {
	Digest string      `json:"digest"`
	Ticket string      `json:"ticket"`
	Pass   bucket.Pass `json:"pass"`
}

// Lookup asks for a name's set.
type Lookup struct {
	Name string `json:"name"`
}

// Locate asks for passes to some parts of a name's set.
type Locate struct {
	Name  string `json:"name"`
	Parts []Part `json:"parts"`
}

// Located holds passes by digest.
type Located struct {
	Passes map[string]bucket.Pass `json:"passes"`
}

// Vouched asks whether Catalogue.Vouch has been given a fingerprint.
type Vouched struct {
	Fingerprint string `json:"fingerprint"`
}

// IsDigest reports whether text is a SHA-256 in hex.
func IsDigest(text string) bool {
	return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
}

func checkName(name string) error {
	if name == "" || len(name) > maxName || strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._:/-") != "" {
		return fault.New(fault.Invalid, "a name in the archive is 1 to %d letters, digits and . _ : / -, and %.64q is not", maxName, name)
	}
	return nil
}

func checkParts(parts []Part, most int) error {
	if len(parts) > most {
		return fault.New(fault.TooLarge, "%d parts of %d MiB are more than the %d that the archive takes at once", len(parts), PartSize>>20, most)
	}
	for _, part := range parts {
		if !IsDigest(part.Digest) || part.Size <= 0 || part.Size > PartSize {
			return fault.New(fault.Invalid, "a part has a SHA-256 in hex and 1 to %d bytes, and not %.64q and %d", PartSize, part.Digest, part.Size)
		}
	}
	return nil
}

func (s Set) check() error {
	if len(s.Files) > maxFiles || len(s.About) > maxAbout {
		return fault.New(fault.TooLarge, "a set in the archive has at most %d files, and %d KiB about them", maxFiles, maxAbout>>10)
	}
	if !json.Valid(s.About) {
		return fault.New(fault.Invalid, "what is said about a set is not JSON")
	}
	seen := map[string]bool{}
	for _, f := range s.Files {
		if err := checkName(f.Name); err != nil {
			return err
		}
		if seen[f.Name] {
			return fault.New(fault.Invalid, "a set has two files named %s", f.Name)
		}
		seen[f.Name] = true
		if len(f.Parts) > 0 && slices.ContainsFunc(f.Parts[:len(f.Parts)-1], func(part Part) bool { return part.Size != PartSize }) {
			return fault.New(fault.Invalid, "the file %s is not cut into parts of %d bytes", f.Name, PartSize)
		}
	}
	return checkParts(s.parts(), maxParts)
}

// digestsOf returns each once, in order, and never nil, which SQL would take for NULL.
func digestsOf(parts []Part) []string {
	digests := make([]string, len(parts))
	for i, part := range parts {
		digests[i] = part.Digest
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}
