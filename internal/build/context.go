package build

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// WriteContext writes a build's folder as a tar file, less what its .dockerignore names. One beside
// the Dockerfile, and named after it, comes first. No link is followed.
func WriteContext(w io.Writer, dir, dockerfile string) error {
	ignored, err := readIgnored(dockerfile+".dockerignore", filepath.Join(dir, ".dockerignore"))
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewWriter(w)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		switch skip, err := ignored.MatchesOrParentMatches(name); {
		case err != nil:
			return err
		case !skip:
			return addToContext(archive, root, name, entry)
		case entry.IsDir() && !hasExceptionBelow(ignored, name):
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading the folder %s: %w", dir, err)
	}
	return archive.Close()
}

func readIgnored(files ...string) (*patternmatcher.PatternMatcher, error) {
	for _, name := range files {
		text, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		// Its patterns would match nothing, and what was meant to stay out would be sent.
		if slices.Contains(text, 0) {
			return nil, fmt.Errorf("%s is not UTF-8 text: save it in that encoding", name)
		}
		patterns, err := ignorefile.ReadAll(strings.NewReader(string(text)))
		matcher, patternErr := patternmatcher.New(patterns)
		if err := errors.Join(err, patternErr); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return matcher, nil
	}
	return patternmatcher.New(nil)
}

func hasExceptionBelow(ignored *patternmatcher.PatternMatcher, dir string) bool {
	return slices.ContainsFunc(ignored.Patterns(), func(p *patternmatcher.Pattern) bool {
		return p.Exclusion() && (strings.HasPrefix(p.String(), dir+"/") || strings.ContainsAny(p.String(), "*?["))
	})
}

func addToContext(archive *tar.Writer, root *os.Root, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	var target string
	if err == nil && entry.Type() == fs.ModeSymlink {
		target, err = root.Readlink(name)
	}
	if err != nil || target == "" && !entry.IsDir() && !entry.Type().IsRegular() {
		return err
	}
	described, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	err = archive.WriteHeader(&tar.Header{
		Typeflag: described.Typeflag, Name: name, Linkname: target, Size: described.Size, Mode: described.Mode,
		ModTime: time.Unix(info.ModTime().Unix(), 0),
	})
	if err != nil || described.Size == 0 {
		return err
	}
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(archive, file, described.Size)
	return err
}
