package audit

import (
	"errors"
	"io"
	"math/bits"
	"os"
	"path/filepath"

	"golang.org/x/mod/sumdb/tlog"
)

// edge is as much of a tree as it takes to extend it: the last whole subtree of each height.
type edge struct {
	size   int64
	levels [63]tlog.Hash
}

// ReadHashes implements tlog.HashReader for extending the tree and finding its root.
func (e *edge) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		hashes[i] = e.levels[level]
	}
	return hashes, nil
}

// push adds a leaf, and appends to stored the hashes that it completes.
func (e *edge) push(stored []byte, leaf tlog.Hash) []byte {
	hashes, _ := tlog.StoredHashesForRecordHash(e.size, leaf, e) // the reader cannot fail
	for level, hash := range hashes {
		e.levels[level], stored = hash, append(stored, hash[:]...)
	}
	e.size++
	return stored
}

func (e *edge) tree() tlog.Tree {
	root, _ := tlog.TreeHash(e.size, e) // the reader cannot fail
	return tlog.Tree{N: e.size, Hash: root}
}

// encode is how a file of hashes starts. With it, no later proof needs an earlier segment.
func (e *edge) encode() (encoded []byte) {
	for level, hash := range e.levels {
		if e.size>>level&1 == 1 {
			encoded = append(encoded, hash[:]...)
		}
	}
	return encoded
}

// hashes is one segment's file of them.
type hashes struct {
	*os.File
	first int64
}

func (f folder) openHashes(first int64, flag int) (hashes, error) {
	file, err := f.openSegment(first, hashesFile, flag)
	return hashes{file, first}, err
}

func (f folder) openSegment(first int64, kind string, flag int) (*os.File, error) {
	file, err := os.OpenFile(f.segment(first, kind), flag, 0o600)
	if errors.Is(err, os.ErrNotExist) {
		return nil, damage("%s is missing", filepath.Base(f.segment(first, kind)))
	}
	return file, err
}

// offsetOf takes a subtree that the segment completes, or one of the edge that it starts from.
func (h hashes) offsetOf(level int, n int64) int64 {
	if (n+1)<<level <= h.first {
		return int64(bits.OnesCount64(uint64(h.first)&(1<<level-1))) * tlog.HashSize
	}
	return (int64(bits.OnesCount64(uint64(h.first))) + tlog.StoredHashIndex(level, n) - tlog.StoredHashIndex(0, h.first)) * tlog.HashSize
}

func (h hashes) read(level int, n int64) (hash tlog.Hash, err error) {
	err = readWhole(h.File, hash[:], h.offsetOf(level, n))
	return hash, err
}

func (h hashes) edgeAt(size int64) (_ *edge, err error) {
	e := &edge{size: size}
	for level := range e.levels {
		if size>>level&1 == 1 {
			if e.levels[level], err = h.read(level, size>>level-1); err != nil {
				return nil, err
			}
		}
	}
	return e, nil
}

func readWhole(file *os.File, into []byte, offset int64) error {
	_, err := file.ReadAt(into, offset)
	if errors.Is(err, io.EOF) {
		return damage("%s has been cut short", filepath.Base(file.Name()))
	}
	return err
}

// readLeaf returns what is in a record's place, and whether that is the record.
func (h hashes) readLeaf(events *os.File, index int64, at place) (line []byte, intact bool, err error) {
	leaf, err := h.read(0, index)
	if err != nil || at.offset < 0 {
		return nil, false, err
	}
	line = make([]byte, at.size+1)
	if _, err := events.ReadAt(line, at.offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	return line[:at.size], line[at.size] == '\n' && tlog.RecordHash(line[:at.size]) == leaf, nil
}

// searchWindow is how many records away a line that is out of place is looked for.
const searchWindow = 1 << 18

// leaves returns the index of each in a range.
func (h hashes) leaves(from, to int64) (map[tlog.Hash]int64, error) {
	indexes := make(map[tlog.Hash]int64, to-from)
	for index := from; index < to; index++ {
		leaf, err := h.read(0, index)
		if err != nil {
			return nil, err
		}
		indexes[leaf] = index
	}
	return indexes, nil
}
