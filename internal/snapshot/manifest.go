package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
)

const manifestVersion = 1

// envelope is a manifest's file.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Content json.RawMessage `json:"content"`
}

// manifest says how to make a snapshot's files again.
type manifest struct {
	Packs  []string        `json:"packs"`
	Shared []sharedFile    `json:"shared"`
	About  json.RawMessage `json:"about,omitempty"`
	Files  []file          `json:"files"`
}

type file struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Extents are three varints each.
	Extents []byte `json:"extents"`
}

// extent is a run of chunks of one of the manifest's packs.
type extent struct{ pack, first, count int }

func encodeExtents(extents []extent) (encoded []byte) {
	for _, e := range extents {
		for _, number := range []int{e.pack, e.first, e.count} {
			encoded = binary.AppendUvarint(encoded, uint64(number))
		}
	}
	return encoded
}

func (f file) extents(packs int) (extents []extent, _ error) {
	var chunks int64
	for rest := f.Extents; len(rest) > 0; {
		var numbers [3]int
		for i := range numbers {
			number, size := binary.Uvarint(rest)
			if size <= 0 || number > math.MaxInt32 {
				return nil, damaged("its manifest has a broken extent")
			}
			numbers[i], rest = int(number), rest[size:]
		}
		if numbers[0] >= packs {
			return nil, damaged("its manifest names a pack that it does not list")
		}
		extents, chunks = append(extents, extent{numbers[0], numbers[1], numbers[2]}), chunks+int64(numbers[2])
	}
	if f.Size < 0 || chunks != (f.Size+chunkSize-1)/chunkSize {
		return nil, damaged("its manifest does not cover %s", f.Name)
	}
	return extents, nil
}

// needs returns the paths below the store that the manifest relies on.
func (m *manifest) needs() (paths []string) {
	for _, name := range m.Packs {
		paths = append(paths, filepath.Join(packsDir, filepath.Base(name)))
	}
	for _, shared := range m.Shared {
		paths = append(paths, filepath.Join(sharedDir, filepath.Base(shared.Digest)))
	}
	return paths
}

// Needs returns the paths below a store that a manifest's file relies on, as far as it can be read.
func Needs(encoded []byte) []string {
	m, _ := decodeManifest(encoded)
	return m.needs()
}

func (m *manifest) encode() ([]byte, error) {
	content, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{manifestVersion, fmt.Sprintf("%x", sha256.Sum256(content)), content})
}

// decodeManifest returns what it could read beside an error, so that what a
// damaged snapshot relies on is still kept.
func decodeManifest(encoded []byte) (*manifest, error) {
	var outer envelope
	m := new(manifest)
	if json.Unmarshal(encoded, &outer) != nil || json.Unmarshal(outer.Content, m) != nil {
		return m, damaged("its manifest cannot be read")
	}
	if outer.Version != manifestVersion {
		return m, damaged("its manifest is of version %d, and this Caisson reads %d", outer.Version, manifestVersion)
	}
	if outer.SHA256 != fmt.Sprintf("%x", sha256.Sum256(outer.Content)) {
		return m, damaged("its manifest has changed")
	}
	for _, f := range m.Files {
		if f.Name != filepath.Base(f.Name) || !filepath.IsLocal(f.Name) {
			return m, damaged("its manifest names the file %q", f.Name)
		}
	}
	return m, nil
}
