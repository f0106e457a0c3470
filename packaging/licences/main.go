// Command licences prints the notices that must go with Go programs: those of
// the modules that each was linked from, and of what Caisson embeds.
package main

import (
	"bytes"
	"debug/buildinfo"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

const ownModule = "github.com/caisson-sandbox/caisson"

// insideQuickJS credits what the npm package's own licence does not.
//
//go:embed quickjs.txt
var insideQuickJS string

var (
	noticeName = regexp.MustCompile(`(?i)(^|[._-])(licen[cs]es?|copying|notice|patents)($|[._-])`)
	// sourceExtensions are those of files that only have such a word in their name.
	sourceExtensions = []string{".go", ".sh", ".py", ".json", ".yml", ".yaml", ".toml", ".bzl", ".proto", ".dockerfile"}
	// unlinkedFolders, at the top of a module, hold nothing that its importers link.
	unlinkedFolders = []string{"vendor", "examples", "docs"}
)

// A notice is one file's text, and whose it is.
type notice struct{ title, text string }

func main() {
	log.SetFlags(0)
	embedded := flag.String("embedded", "", "a `folder` of Caisson's source, with the licences of others' files below it")
	quickJS := flag.String("quickjs", "", "the licence `file` of quickjs.wasm, if that is shipped")
	flag.Parse()

	notices, err := linkedNotices(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	if *embedded != "" {
		found, err := noticesIn(os.DirFS(*embedded), "Embedded in caisson")
		if err != nil {
			log.Fatal(err)
		}
		notices = append(notices, found...)
	}
	if *quickJS != "" {
		text, err := os.ReadFile(*quickJS)
		if err != nil {
			log.Fatal(err)
		}
		notices = append(notices, notice{"quickjs.wasm, from the npm package quickjs-wasi", string(text) + "\n" + insideQuickJS})
	}
	if _, err := io.WriteString(os.Stdout, render(notices)); err != nil {
		log.Fatal(err)
	}
}

// linkedNotices fails if a module has none, since it then may not be shipped.
func linkedNotices(programs []string) ([]notice, error) {
	modules, err := modulesOf(programs)
	if err != nil {
		return nil, err
	}
	goEnv, err := exec.Command("go", "env", "GOROOT", "GOVERSION").Output()
	if err != nil {
		return nil, fmt.Errorf("finding Go: %w", err)
	}
	goRoot, goVersion, _ := strings.Cut(strings.TrimSpace(string(goEnv)), "\n")
	goLicence, err := os.ReadFile(path.Join(goRoot, "LICENSE"))
	if err != nil {
		return nil, err
	}
	notices := []notice{{"The Go runtime and standard library, " + goVersion, string(goLicence)}}

	download := exec.Command("go", append([]string{"mod", "download", "-json"}, modules...)...)
	download.Dir, download.Stderr = os.TempDir(), os.Stderr // outside the module, whose go.sum it would add to
	listing, downloadErr := download.Output()
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var module struct{ Path, Version, Dir, Error string }
		if err := decoder.Decode(&module); err != nil {
			return nil, err
		}
		if module.Error != "" {
			return nil, errors.New(module.Error)
		}
		found, err := noticesIn(os.DirFS(module.Dir), module.Path+" "+module.Version)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s has no licence file", module.Dir)
		}
		notices = append(notices, found...)
	}
	return notices, downloadErr
}

// modulesOf lists, as PATH@VERSION, others' modules in the programs.
func modulesOf(programs []string) ([]string, error) {
	modules := map[string]bool{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return nil, err
		}
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Replace != nil {
				module = module.Replace
			}
			if module.Path != ownModule {
				modules[module.Path+"@"+module.Version] = true
			}
		}
	}
	if len(modules) == 0 {
		return nil, errors.New("name the programs whose licences are wanted")
	}
	return slices.Sorted(maps.Keys(modules)), nil
}

func noticesIn(files fs.FS, owner string) (notices []notice, err error) {
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == "testdata", entry.IsDir() && slices.Contains(unlinkedFolders, name):
			return fs.SkipDir
		case entry.IsDir(), !noticeName.MatchString(entry.Name()), slices.Contains(sourceExtensions, strings.ToLower(path.Ext(name))):
			return nil
		}
		text, err := fs.ReadFile(files, name)
		notices = append(notices, notice{owner + ": " + name, string(text)})
		return err
	})
	return notices, err
}

// render prints each text once, below the titles of all that have it.
func render(notices []notice) string {
	var texts []string
	titles := map[string][]string{}
	for _, n := range notices {
		text := strings.Trim(n.text, "\r\n")
		if titles[text] == nil {
			texts = append(texts, text)
		}
		titles[text] = append(titles[text], n.title)
	}
	rule := strings.Repeat("=", 80)
	var out strings.Builder
	out.WriteString("Caisson includes the work of others, under these terms. A Go module's source is at its path and version.\n")
	for _, text := range texts {
		fmt.Fprintf(&out, "\n%s\n%s\n%[1]s\n\n%[3]s\n", rule, strings.Join(titles[text], "\n"), text)
	}
	return out.String()
}
