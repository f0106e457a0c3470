package template

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
)

//go:embed all:recipes
var recipeFiles embed.FS

// A recipe says how to build one template. Its files are in recipes/<name>.
type recipe struct {
	name   string
	parent *recipe // whose root this one starts from, or nil
	tools  []tool  // what the host must have, besides commonTools
	warm   []string
}

var (
	baseRecipe        = &recipe{name: Base}
	interpreterRecipe = &recipe{
		name:   CodeInterpreter,
		parent: baseRecipe,
		tools:  []tool{{command: []string{"python3", "-m", "pip", "--version"}, pkg: "python3-pip"}},
		warm:   []string{"python"},
	}
	recipes = []*recipe{baseRecipe, interpreterRecipe}
)

// isParent reports whether another template builds on this one.
func (r *recipe) isParent() bool {
	return slices.ContainsFunc(recipes, func(child *recipe) bool { return child.parent == r })
}

func (r *recipe) template(image Image) Template {
	return Template{
		Name:  r.name,
		Image: image,
		Env: map[string]string{
			// The user's own directory is last, so that it cannot shadow what root runs.
			"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/user/.local/bin",
			"LANG": "C.UTF-8",
			// Without it, each bash looks the user up.
			"SHELL": "/bin/bash",
		},
		Warm:  slices.Clone(r.warm),
		Suite: DebianSuite,
	}
}

// key names this version of the recipe. It changes with build.sh, and with any file in the folder of
// the recipe or of its parent.
//
// It leaves out from-image.sh, as it does the host's tools for which that script stands in: a cluster's
// workers pin an image by this key, and must agree on it however each would build. So an edit there
// that has to reach cached templates needs one in recipes/base too.
func (r *recipe) key(files fs.FS) (string, error) {
	roots := []string{"recipes/build.sh"}
	for link := r; link != nil; link = link.parent {
		roots = append(roots, "recipes/"+link.name)
	}
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.GOARCH)
	for _, root := range roots {
		err := fs.WalkDir(files, root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(files, path)
			fmt.Fprintln(hash, path, len(data))
			hash.Write(data)
			return err
		})
		if err != nil {
			return "", fmt.Errorf("read the recipe of template %s: %w", r.name, err)
		}
	}
	return fmt.Sprintf("%s-%x", r.name, hash.Sum(nil)[:8]), nil
}

// DebianKeys returns the keys that sign DebianSuite, in the form that apt reads.
func DebianKeys() ([]byte, error) {
	return recipeFiles.ReadFile("recipes/base/keys/debian-" + DebianSuite + ".asc")
}
