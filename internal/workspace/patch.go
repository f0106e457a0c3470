package workspace

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ForReading passes a patch to visit in pieces, with a note in place of each binary file's encoded
// content. A piece is at most a line.
func ForReading(patch io.Reader, visit func(piece []byte) error) error {
	lines := bufio.NewReaderSize(patch, 64<<10)
	for first, binary := true, false; ; {
		piece, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) && len(piece) == 0 {
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		// No line of a file's text can pass for these, since each has a sign before it.
		if first && bytes.HasPrefix(piece, []byte("diff --git ")) {
			binary = false
		}
		shown := piece
		if binary {
			shown = nil
		} else if first && string(piece) == "GIT binary patch\n" {
			binary, shown = true, []byte("(binary content, not shown)\n")
		}
		if shown != nil {
			if err := visit(shown); err != nil {
				return err
			}
		}
		first = err == nil
	}
}
