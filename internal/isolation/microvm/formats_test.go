package microvm

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
)

func pageOf(value byte) []byte { return slices.Repeat([]byte{value}, pageSize) }

func TestPackedPagesComeBack(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		const pages = 100
		dir, err := os.MkdirTemp(base, "")
		must(t, err)
		want := make([]byte, pages*pageSize)
		must(t, pack(dir+"/first", pages*pageSize, func(p *packer) error {
			for _, at := range rapid.SliceOfN(rapid.Int64Range(0, pages-1), 0, pages).Draw(t, "pages") {
				page := pageOf(rapid.ByteRange(0, 2).Draw(t, "value"))
				copy(want[at*pageSize:], page)
				must(t, p.add(at*pageSize, page))
			}
			return nil
		}))
		must(t, unpack(dir+"/first", dir+"/sparse"))
		sparse, err := os.Open(dir + "/sparse")
		must(t, err)
		defer sparse.Close()
		must(t, pack(dir+"/second", pages*pageSize, func(p *packer) error { return p.addFile(sparse) }))
		must(t, unpack(dir+"/second", dir+"/again"))
		got, _ := os.ReadFile(dir + "/again")
		packed, _ := os.ReadFile(dir + "/second")
		if !bytes.Equal(got, want) || bytes.IndexByte(packed, 0) >= 0 {
			t.Fatal("the image has changed, or its zeros were stored")
		}
	})
}

func TestAPageOutsideMemoryIsRefused(t *testing.T) {
	for _, offset := range []int64{-pageSize, 1, pageSize} {
		if pack(t.TempDir()+"/memory", pageSize, func(p *packer) error { return p.add(offset, pageOf(1)) }) == nil {
			t.Errorf("a page at %d was taken", offset)
		}
	}
}

func FuzzReadMap(f *testing.F) {
	for _, numbers := range [][]int64{{8192, 4096, 4096}, {8192, 4096, 8192}, {8192, -1, 1}} {
		encoded, _ := binary.Append([]byte(mapMagic), binary.LittleEndian, numbers)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		size, extents, _ := readMap(encoded)
		for _, e := range extents {
			if e.Offset < 0 || e.Offset >= size || e.Offset+e.Length > size {
				t.Fatalf("%v is outside %d bytes", e, size)
			}
		}
	})
}

func record(value uint64, rest ...string) string {
	return string(binary.BigEndian.AppendUint64(nil, value)) + strings.Join(rest, "")
}

// migration returns a stream with these pages in its last section of memory.
func migration(pages ...string) string {
	const id, footer = "\x00\x00\x00\x02", "\x7e\x00\x00\x00\x02"
	return migrationHeader + "\x07\x00\x00\x00\x07microvm" + "\x01" + id + "\x03ram" + record(4) +
		record(3*pageSize|recordSizes, "\x05guest", record(2*pageSize), "\x04bios", record(pageSize)) + record(recordEnd) + footer +
		"\x08\x00\x0b\x00\x00" + "\x03" + id + strings.Join(pages, "") + record(recordEnd) + footer + "\x04devices"
}

var (
	firmwarePage = record(recordPage, "\x04bios", string(pageOf(2)))
	wholeStream  = migration(record(recordZero, "\x05guest\x00"), record(pageSize|recordPage|recordSameBlock, string(pageOf(1))), firmwarePage)
)

func TestAMigrationIsSplitIntoMemoryAndTheRest(t *testing.T) {
	var state strings.Builder
	memory := slices.Concat(pageOf(9), pageOf(9))
	must(t, splitMigration(strings.NewReader(wholeStream), func(offset int64, page []byte) error {
		copy(memory[offset:], page)
		return nil
	}, &state))
	if !bytes.Equal(memory, slices.Concat(pageOf(0), pageOf(1))) || state.String() != migration(firmwarePage) {
		t.Error("the memory or the state is not as it was sent")
	}
	for cut := range len(wholeStream) - len("devices") {
		if splitMigration(strings.NewReader(wholeStream[:cut]), func(int64, []byte) error { return nil }, io.Discard) == nil {
			t.Fatalf("the first %d bytes passed for a snapshot", cut)
		}
	}
}

func FuzzSplitMigration(f *testing.F) {
	f.Add([]byte(wholeStream))
	f.Add([]byte(migration(record(0x40))))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_ = splitMigration(bytes.NewReader(stream), func(offset int64, page []byte) error {
			if offset%pageSize != 0 || len(page) != pageSize {
				t.Fatalf("%d bytes at %d", len(page), offset)
			}
			return nil
		}, io.Discard)
	})
}

func TestPacketsFollowTheirTokenWhateverPrecedesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const token = "AAABAAAC"
		stale, packet := rapid.StringOf(rapid.RuneFrom([]rune("AB"))).Draw(t, "stale"), rapid.SliceOf(rapid.Byte()).Draw(t, "packet")
		frame := channel.Frame(append(make([]byte, channel.LengthSize), packet...))
		in := bufio.NewReaderSize(iotest.HalfReader(strings.NewReader(stale+token+string(frame))), 16)
		must(t, channel.SkipPast(in, token))
		if got, err := channel.ReadPacket(in, make([]byte, channel.MaxPacket)); err != nil || !bytes.Equal(got, packet) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
