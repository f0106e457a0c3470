package workspace

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/caisson-sandbox/caisson/internal/configpath"
)

const (
	// maxNaming is how much of one file is searched for the names of others, and maxNamingAll of all together.
	maxNaming, maxNamingAll = 256 << 10, 16 << 20
	// maxImports is how far instructions are followed through the files that they import.
	maxImports = 5
	// maxPrefixes is how many names at the start of a word may stand for the top of the tree.
	maxPrefixes = 3
)

func isProse(name string) bool {
	base := path.Base(plainly(name))
	return slices.Contains([]string{".md", ".mdc", ".txt"}, path.Ext(base)) || strings.HasSuffix(base, "rules") || strings.HasSuffix(base, "hints")
}

// startsOthers returns why a file is obeyed, if what it names is run or read as soon as the worktree is used.
// CI's files and an editor's project files are left out: they name most of a tree.
func startsOthers(name string, hookPaths []string) string {
	plain := plainly(name)
	switch kind, _ := configpath.Classify(plain); {
	case slices.Contains([]string{".gitattributes", ".gitmodules", ".lfsconfig", ".cursorignore"}, path.Base(plain)):
	case kind == configpath.Agent && (isProse(name) || slices.Contains([]string{".json", ".jsonc", ".toml", ".yml", ".yaml", ".sh"}, path.Ext(plain))),
		kind == configpath.Hook,
		kind == configpath.Editor && slices.Contains([]string{"tasks.json", "settings.json", "devcontainer.json", ".devcontainer.json"}, path.Base(plain)):
		return reasonOf(kind)
	case slices.ContainsFunc(hookPaths, func(hooks string) bool { return strings.HasPrefix(name+"/", hooks+"/") }):
		return reasonOf(configpath.Hook)
	}
	return ""
}

// namesIn returns the paths that the words of a file may mean, from each of some folders. Of prose, which
// speaks of many files, only the imports count: the words that start with @.
func namesIn(text string, onlyImports bool, folders ...string) (names []string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'`\\,;:=|&<>()[]{}", r) }) {
		word, isImport := strings.CutPrefix(word, "@")
		if onlyImports && !isImport || len(word) > maxName {
			continue
		}
		// As in $CLAUDE_PROJECT_DIR/scripts/check.sh.
		word = strings.TrimRight(word, ".")
		for more, prefixes := true, 0; more && prefixes <= maxPrefixes; prefixes++ {
			for _, folder := range folders {
				names = append(names, path.Join(folder, word))
			}
			if !strings.HasPrefix(word, "$") && !strings.HasPrefix(word, "/") {
				break
			}
			_, word, more = strings.Cut(word, "/")
		}
	}
	return names
}

// findNamed notes the files that a repository's configuration runs or imports. It reads the tree that was
// copied in: a change to that configuration is held in any case.
func (w *Workspace) findNamed(ctx context.Context, i int, whole *tree) error {
	r, private := w.Repositories[i], w.privateGit(i)
	files, err := private.filesOf(ctx, r.Base)
	if err != nil {
		return err
	}
	byPath, reasons := map[string]file{}, map[string]string{}
	var naming []file
	for _, f := range files {
		if f.path = path.Join(r.Path, f.path); f.mode == modeSubmodule {
			continue
		}
		if byPath[f.path] = f; configAt(f.path) == "" && len(w.HookPaths) == 0 {
			continue
		}
		if reason := startsOthers(f.path, w.HookPaths); reason != "" {
			naming, reasons[f.path] = append(naming, f), reason
		}
	}
	present, left := map[string]bool{}, int64(maxNamingAll)
	for _, name := range whole.paths {
		present[name] = true
	}
	for depth := 0; depth <= maxImports && err == nil; depth++ {
		current := naming
		naming = nil
		err = private.eachContent(ctx, current, func(f file, _ int64, content io.Reader) error {
			text, err := io.ReadAll(io.LimitReader(content, min(maxNaming, left)))
			left -= int64(len(text))
			isLink, folder := f.mode == modeLink, parentOf(f.path)
			for _, name := range namesIn(string(text), isProse(f.path) && !isLink, r.Path, folder, parentOf(folder)) {
				if name == r.Path || !present[name] && !whole.changed[name] {
					continue
				}
				whole.named[name] = reasons[f.path]
				if next, has := byPath[name]; has && reasons[name] == "" && (isLink || isProse(f.path) && isProse(name)) {
					naming, reasons[name] = append(naming, next), reasons[f.path]
				}
			}
			return err
		})
	}
	return err
}
