package gvisor

import (
	"archive/tar"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"
	fspb "gvisor.dev/gvisor/pkg/sentry/fscheckpoint/fscheckpoint_proto_go_proto"
	pagespb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
)

// gVisor saves the writable layer as a tar file in which a regular file holds
// its size and a list of segments. Those point into a sparse memory file, whose
// committed ranges lie end to end in a file of pages. Users' snapshots are in
// this form, so version 1 of it must stay readable here.
const (
	layerVersion = 1
	segmentSize  = 24
	// maxMetadata is many times what the largest writable layer needs.
	maxMetadata = 256 << 20
)

var errLayer = errors.New("the saved files are not in the form that gVisor writes")

// memoryFile reads the one that a snapshot holds.
type memoryFile struct {
	pages     io.ReaderAt
	committed []span
}

// span is a range of one file, and where it starts in another.
type span struct{ start, end, at int64 }

// ExportFiles implements isolation.Driver.
func (d *Driver) ExportFiles(dir string, to io.Writer) error {
	var parts [4]*os.File
	for i, name := range []string{"fscheckpoint.pb", "pages_meta.img", "pages.img", "multitar.img"} {
		var err error
		if parts[i], err = os.Open(filepath.Join(dir, filesPrefix+"_"+name)); err != nil {
			return err
		}
		defer parts[i].Close()
	}
	var manifest fspb.Manifest
	if err := readProto(parts[0], &manifest); err != nil {
		return err
	}
	if manifest.Version != layerVersion || len(manifest.MemoryFiles) != 1 || len(manifest.Tmpfs) != 1 {
		return fmt.Errorf("%w: version %d, with %d layers", errLayer, manifest.Version, len(manifest.Tmpfs))
	}
	const lengthPrefix = 8
	saved, tree := manifest.MemoryFiles[0], manifest.Tmpfs[0]
	var metadata pagespb.MemoryFileMetadataProto
	if err := readProto(section(parts[1], saved.PagesMetadataStart+lengthPrefix, saved.PagesMetadataEnd), &metadata); err != nil {
		return err
	}
	memory, at := memoryFile{pages: parts[2]}, int64(saved.PagesStart)
	for _, pages := range metadata.MemAcct {
		if pages.KnownCommitted {
			memory.committed = append(memory.committed, span{int64(pages.Start), int64(pages.End), at})
			at += int64(pages.End - pages.Start)
		}
	}
	return memory.expand(tar.NewReader(section(parts[3], tree.TarStart, tree.TarEnd)), tar.NewWriter(to))
}

func section(file io.ReaderAt, start, end uint64) io.Reader {
	return io.NewSectionReader(file, int64(start), int64(max(end, start)-start))
}

func readProto(from io.Reader, into proto.Message) error {
	encoded, err := io.ReadAll(io.LimitReader(from, maxMetadata))
	if err == nil && proto.Unmarshal(encoded, into) != nil {
		return errLayer
	}
	return err
}

// expand copies a tree, and gives each regular file its content.
func (m memoryFile) expand(from *tar.Reader, to *tar.Writer) error {
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return to.Close()
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errLayer, err)
		}
		var segments []span
		if header.Typeflag == tar.TypeReg {
			if header.Size, segments, err = readSegments(from); err != nil {
				return err
			}
		}
		header.Format = tar.FormatPAX
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			if err := copySparse(to, segments, 0, header.Size, m.copyRange); err != nil {
				return err
			}
		}
	}
}

func readSegments(from io.Reader) (size int64, segments []span, _ error) {
	encoded, err := io.ReadAll(io.LimitReader(from, maxMetadata))
	if err != nil || len(encoded)%segmentSize != 8 {
		return 0, nil, errLayer
	}
	number := func(at int) int64 { return int64(binary.LittleEndian.Uint64(encoded[at:]) & math.MaxInt64) }
	for at := 8; at < len(encoded); at += segmentSize {
		segments = append(segments, span{number(at), number(at + 8), number(at + 16)})
	}
	return number(0), segments, nil
}

func (m memoryFile) copyRange(to io.Writer, start, end int64) error {
	return copySparse(to, m.committed, start, end, func(to io.Writer, start, end int64) error {
		_, err := io.CopyN(to, io.NewSectionReader(m.pages, start, end-start), end-start)
		return err
	})
}

// copySparse writes a range of a file that has data in the spans, and zeros between them.
func copySparse(to io.Writer, spans []span, start, end int64, copyData func(to io.Writer, start, end int64) error) error {
	first, _ := slices.BinarySearchFunc(spans, start, func(s span, at int64) int { return cmp.Compare(s.end, at+1) })
	for _, s := range spans[first:] {
		if s.start >= end {
			break
		}
		from, until := max(s.start, start), min(s.end, end)
		if until <= from || s.at < 0 || s.at > math.MaxInt64-(until-s.start) {
			return errLayer
		}
		if err := writeZeros(to, from-start); err != nil {
			return err
		}
		if err := copyData(to, s.at+from-s.start, s.at+until-s.start); err != nil {
			return err
		}
		start = until
	}
	return writeZeros(to, end-start)
}

var zeros [32 << 10]byte

func writeZeros(to io.Writer, count int64) error {
	for ; count > 0; count -= int64(len(zeros)) {
		if _, err := to.Write(zeros[:min(count, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return nil
}
