package gvisor

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

// spans draws ranges of a file of that size, laid end to end in another, and returns that one's size.
func spans(t *rapid.T, size int64) (all []span, packed int64) {
	for at := int64(0); ; {
		start := at + rapid.Int64Range(0, 9).Draw(t, "gap")
		if at = start + rapid.Int64Range(1, 9).Draw(t, "length"); at > size {
			return all, packed
		}
		all, packed = append(all, span{start, at, packed}), packed+at-start
	}
}

func spread(all []span, packed []byte, size int64) []byte {
	whole := make([]byte, size)
	for _, s := range all {
		copy(whole[s.start:s.end], packed[s.at:])
	}
	return whole
}

func TestASparseFileInASparseMemoryFileIsReadWhole(t *testing.T) {
	const size = 80
	rapid.Check(t, func(t *rapid.T) {
		committed, packed := spans(t, size)
		pages := rapid.SliceOfN(rapid.ByteMin(1), int(packed), int(packed)).Draw(t, "pages")
		segments, _ := spans(t, size)
		length := rapid.Int64Range(0, size).Draw(t, "length")

		var got bytes.Buffer
		err := copySparse(&got, segments, 0, length, memoryFile{bytes.NewReader(pages), committed}.copyRange)
		if want := spread(segments, spread(committed, pages, size), size)[:length]; err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("got %v and %v, want %v", got.Bytes(), err, want)
		}
	})
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func FuzzSegments(f *testing.F) {
	f.Add(append([]byte{9, 0, 0, 0, 0, 0, 0, 0}, make([]byte, segmentSize)...))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		size, segments, err := readSegments(bytes.NewReader(encoded))
		if err != nil || size > 1<<20 {
			return
		}
		var written counter
		memory := memoryFile{bytes.NewReader(make([]byte, 64)), []span{{16, 80, 0}}}
		if err := copySparse(&written, segments, 0, size, memory.copyRange); int64(written) > size || err == nil && int64(written) != size {
			t.Fatalf("a file of %d bytes came out as %d: %v", size, written, err)
		}
	})
}
