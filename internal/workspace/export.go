package workspace

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// An export has a part for each repository, in order:
//
//	"gone" NUL, or
//	"changes" NUL, the commits' messages NUL,
//	(":" old-mode " " mode " " ... NUL path NUL)* NUL,
//	a content for each file and link among those, any contents for LFS, "end" LF
//
// A content is its size LF, its bytes LF.

const (
	// MaxFiles and MaxBytes bound the changes of one review.
	MaxFiles = 20_000
	MaxBytes = 1 << 30

	maxMessage    = 16 << 10
	maxLinkTarget = 1024
)

var errMalformed = fault.New(fault.Guest, "the sandbox's account of its changes is malformed: its git or shell may have been replaced")

// exported is one repository's part.
type exported struct {
	gone    bool
	message string
	// Each file's object is the name of its content in the scratch folder.
	files []file
}

// exportReader takes nothing on trust but sizes, which it bounds.
type exportReader struct {
	from *bufio.Reader
	// scratch receives contents under numbers, and store those of LFS under their digests.
	scratch, store string
	files          int
	bytes          int64
}

func newExportReader(from io.Reader, scratch, store string) *exportReader {
	return &exportReader{from: bufio.NewReaderSize(from, 2*maxMessage), scratch: scratch, store: store}
}

func (e *exportReader) until(end byte) (string, error) {
	field, err := e.from.ReadSlice(end)
	if err != nil {
		return "", errMalformed
	}
	return string(field[:len(field)-1]), nil
}

func (e *exportReader) next() (part exported, err error) {
	switch word, _ := e.until(0); word {
	case "gone":
		return exported{gone: true}, nil
	case "changes":
	default:
		return part, errMalformed
	}
	if part.message, err = e.until(0); err != nil {
		return part, err
	}
	if part.files, err = e.readFiles(); err != nil {
		return part, err
	}
	pointed := map[pointer]bool{}
	for i, f := range part.files {
		if f.isRegular() || f.mode == modeLink {
			if part.files[i].object, err = e.readFile(f, pointed); err != nil {
				return part, err
			}
		}
	}
	return part, e.readLFS(pointed)
}

func (e *exportReader) readFiles() (files []file, _ error) {
	seen := map[string]bool{}
	for {
		head, err := e.until(0)
		if err != nil || head == "" {
			return files, err
		}
		words := strings.Fields(head)
		name, err := e.until(0)
		if err != nil || len(words) != 5 || seen[name] {
			return nil, errMalformed
		}
		f := file{mode: words[1], path: name}
		if !f.isRegular() && f.mode != modeLink && f.mode != modeNone && f.mode != modeSubmodule {
			return nil, errMalformed
		}
		if err := checkPath(name); err != nil {
			return nil, err
		}
		if e.files++; e.files > MaxFiles {
			return nil, fault.New(fault.TooLarge, "more than %d files have changed: have git ignore those that are built or installed", MaxFiles)
		}
		files, seen[name] = append(files, f), true
	}
}

// readContent stores one under a new name, and passes it to also.
func (e *exportReader) readContent(sizeLine string, also io.Writer) (name string, size int64, err error) {
	if size, err = strconv.ParseInt(strings.TrimSpace(sizeLine), 10, 64); err != nil || size < 0 {
		return "", 0, errMalformed
	}
	if size > MaxBytes-e.bytes {
		return "", 0, fault.New(fault.TooLarge, "the changed files are larger than %d GiB: have git ignore those that are built or downloaded", MaxBytes>>30)
	}
	e.bytes += size
	stored, err := os.CreateTemp(e.scratch, "")
	if err != nil {
		return "", 0, err
	}
	_, err = io.CopyN(io.MultiWriter(stored, also), e.from, size)
	if last, _ := e.from.ReadByte(); errors.Is(err, io.EOF) || err == nil && last != '\n' {
		err = errMalformed
	}
	return stored.Name(), size, errors.Join(err, stored.Close())
}

func (e *exportReader) readFile(f file, pointed map[pointer]bool) (string, error) {
	line, err := e.until('\n')
	if err != nil {
		return "", err
	}
	var start beginning
	name, size, err := e.readContent(line, &start)
	if err == nil && f.mode == modeLink && (size == 0 || size > maxLinkTarget || strings.Contains(string(start), "\x00")) {
		err = fault.New(fault.Invalid, "the link %.200q has a target that is empty or longer than %d bytes: remove it", f.path, maxLinkTarget)
	}
	if p, ok := parsePointer(start); ok {
		pointed[p] = true
	}
	return name, err
}

// readLFS keeps a content only if a changed file points to it, and under the digest that it really has.
func (e *exportReader) readLFS(pointed map[pointer]bool) error {
	for count := 0; count <= MaxFiles; count++ {
		line, err := e.until('\n')
		if err != nil || line == "end" {
			return err
		}
		sum := sha256.New()
		name, size, err := e.readContent(line, sum)
		if err != nil {
			return err
		}
		if p := (pointer{fmt.Sprintf("%x", sum.Sum(nil)), size}); pointed[p] {
			if err := errors.Join(os.MkdirAll(filepath.Dir(p.in(e.store)), 0o700), os.Rename(name, p.in(e.store))); err != nil {
				return err
			}
		}
	}
	return errMalformed
}

// beginning keeps enough of a content to tell a pointer or a link's target.
type beginning []byte

func (b *beginning) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), max(maxPointer, maxLinkTarget)-len(*b))]...)
	return len(p), nil
}
