package workspace

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// maxPointer is the size from which Git LFS takes a file for content.
const maxPointer = 1024

var pointerForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize ([0-9]{1,18})\n$`)
})

// pointer is what git stores in place of a file of Git LFS.
type pointer struct {
	digest string
	size   int64
}

func parsePointer(content []byte) (p pointer, ok bool) {
	match := pointerForm().FindSubmatch(content)
	if match == nil {
		return p, false
	}
	size, _ := strconv.ParseInt(string(match[2]), 10, 64)
	return pointer{string(match[1]), size}, true
}

// in returns its content's place in a store.
func (p pointer) in(store string) string {
	return filepath.Join(store, "objects", p.digest[:2], p.digest[2:4], p.digest)
}

// open returns the first of some files that has its size, or nil.
func (p pointer) open(places ...string) *os.File {
	for _, place := range places {
		if info, err := os.Lstat(place); err == nil && info.Mode().IsRegular() && info.Size() == p.size {
			if content, err := os.Open(place); err == nil {
				return content
			}
		}
	}
	return nil
}

// pointersAmong returns by path those files that are pointers, at a path that the user has given to
// LFS. It reads the attributes from when the repository was copied, never a guest's.
func (w *Workspace) pointersAmong(ctx context.Context, repository int, objects git, files []file) (map[string]pointer, error) {
	var paths strings.Builder
	byPath := map[string]file{}
	for _, f := range files {
		if f.isRegular() {
			paths.WriteString(f.path + "\x00")
			byPath[f.path] = f
		}
	}
	answers, err := w.baseGit(repository).fields(ctx, paths.String(), "check-attr", "--cached", "-z", "--stdin", "filter")
	if err != nil {
		return nil, err
	}
	var filtered []file
	for i := 0; i+2 < len(answers); i += 3 {
		if answers[i+2] == "lfs" {
			filtered = append(filtered, byPath[answers[i]])
		}
	}
	pointers := map[string]pointer{}
	return pointers, objects.eachContent(ctx, filtered, func(f file, _ int64, content io.Reader) error {
		start, err := io.ReadAll(io.LimitReader(content, maxPointer))
		if p, ok := parsePointer(start); ok {
			pointers[f.path] = p
		}
		return err
	})
}
