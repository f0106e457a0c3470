package audit

import (
	"encoding/binary"
	"maps"
	"math"
	"os"
	"slices"
	"sort"

	"github.com/google/renameio/v2"
)

// summary lets a query pass over a closed segment. On disk it is 64-bit words:
// the earliest time, the latest, and the sandboxes' hashes in order.
type summary struct {
	earliest, latest int64
	sandboxes        map[uint64]bool
}

func newSummary() *summary { return &summary{math.MaxInt64, 0, map[uint64]bool{}} }

func (s *summary) add(at place) {
	if at.unixMilli != 0 {
		s.earliest, s.latest, s.sandboxes[at.sandbox] = min(s.earliest, at.unixMilli), max(s.latest, at.unixMilli), true
	}
}

func (s *summary) encode() (encoded []byte) {
	for _, word := range append([]uint64{uint64(s.earliest), uint64(s.latest)}, slices.Sorted(maps.Keys(s.sandboxes))...) {
		encoded = binary.LittleEndian.AppendUint64(encoded, word)
	}
	return encoded
}

func (s *sealer) writeSummary() error {
	all := newSummary()
	err := walkIndex(s.index, 0, s.head.Size-s.head.First, false, func(_ int64, at place) bool {
		all.add(at)
		return true
	})
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.dir.segment(s.head.First, summaryFile), all.encode(), 0o600, renameio.WithTempDir(string(s.dir)))
}

// summarised is a summary on disk. One that cannot be read rules nothing out.
type summarised struct {
	file  *os.File
	words int
	// failed is set by a read that did.
	failed bool
}

func (f folder) openSummary(first int64) *summarised {
	file, _ := os.Open(f.segment(first, summaryFile)) // reads of none fail
	s := &summarised{file: file}
	if info, err := file.Stat(); err == nil {
		s.words = int(info.Size() / 8)
	}
	return s
}

func (s *summarised) word(n int) uint64 {
	var word [8]byte
	if _, err := s.file.ReadAt(word[:], int64(n)*8); err != nil {
		s.failed = true
	}
	return binary.LittleEndian.Uint64(word[:])
}

func (f folder) mayHold(first int64, want filter) bool {
	s := f.openSummary(first)
	defer s.file.Close()
	may := int64(s.word(0)) <= want.until && int64(s.word(1)) >= want.since
	if may && want.Sandbox != "" && !s.failed {
		n := sort.Search(s.words-2, func(n int) bool { return s.word(n+2) >= want.sandbox })
		may = n < s.words-2 && s.word(n+2) == want.sandbox
	}
	return may || s.failed
}
