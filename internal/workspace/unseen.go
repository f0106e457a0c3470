package workspace

import (
	"bytes"
	"context"
	"io"
	"path"
	"slices"
	"strings"
)

const (
	unseenCode = "code or text that the diff shows only as binary"
	// binaryWindow is how far git looks for the zero byte that makes a file binary.
	binaryWindow = 8000
)

var codeEndings = strings.Fields(".sh .bash .zsh .py .js .mjs .cjs .jsx .ts .mts .cts .tsx .rb .pl .php .lua .c .cc .cpp .h .rs .java .cs .mk .html .sql makefile dockerfile")

// findUnseen notes the changes that one zero byte keeps out of the patch, though they would be run or were text.
// before has the entries of the same paths in the base.
func findUnseen(ctx context.Context, g git, before, after []file, unseen map[string]bool) error {
	startOf := func(content io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(content, binaryWindow)) }
	isBinary := map[string]bool{}
	err := g.eachContent(ctx, after, func(f file, _ int64, content io.Reader) error {
		start, err := startOf(content)
		name := strings.ToLower(path.Base(f.path))
		isCode := f.mode == modeExecutable || bytes.HasPrefix(start, []byte("#!")) || slices.Contains(codeEndings, path.Ext(name)) || slices.Contains(codeEndings, name)
		isBinary[f.path], unseen[f.path] = bytes.IndexByte(start, 0) >= 0, isCode
		return err
	})
	if err != nil {
		return err
	}
	return g.eachContent(ctx, before, func(f file, size int64, content io.Reader) error {
		start, err := startOf(content)
		unseen[f.path] = unseen[f.path] || isBinary[f.path] && size > 0 && bytes.IndexByte(start, 0) < 0
		return err
	})
}
