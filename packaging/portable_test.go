package packaging_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Compiling for another platform takes minutes. Checking the types takes
// seconds, and finds a call that the platform lacks.
func TestWhatIsPackagedForOtherPlatformsHasValidTypes(t *testing.T) {
	for _, c := range []struct{ os, arch, packages string }{
		{"darwin", "arm64", "../cmd/caisson"},
		{"linux", "arm64", "../cmd/..."},
	} {
		t.Run(c.os+"-"+c.arch, func(t *testing.T) {
			list := exec.Command("go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap", c.packages)
			list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+c.os, "GOARCH="+c.arch), os.Stderr
			listing, err := list.Output()
			if err != nil {
				t.Fatal(err)
			}
			checkTypes(t, listing, types.SizesFor("gc", c.arch))
			if t.Failed() {
				t.Log("Put what only Linux has behind a build tag, or into internal/linux.")
			}
		})
	}
}

type importer func(path string) (*types.Package, error)

func (i importer) Import(path string) (*types.Package, error) { return i(path) }

// checkTypes takes what go list prints, in which each package follows those that it imports.
func checkTypes(t *testing.T, listing []byte, sizes types.Sizes) {
	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var listed struct {
			ImportPath, Dir string
			GoFiles         []string
			ImportMap       map[string]string
		}
		if err := decoder.Decode(&listed); err != nil {
			t.Fatal(err)
		}
		if listed.ImportPath == "unsafe" {
			continue
		}
		var files []*ast.File
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		config := types.Config{
			IgnoreFuncBodies: !strings.HasPrefix(listed.ImportPath, "github.com/caisson-sandbox/"),
			Sizes:            sizes,
			Error:            func(err error) { t.Error(err) },
			Importer: importer(func(path string) (*types.Package, error) {
				if found := checked[cmp.Or(listed.ImportMap[path], path)]; found != nil {
					return found, nil
				}
				return nil, fmt.Errorf("%s is not listed", path)
			}),
		}
		checked[listed.ImportPath], _ = config.Check(listed.ImportPath, positions, files, nil) // Error has them all
	}
}
