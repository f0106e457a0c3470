package launch

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	nodeExtensions = map[string]bool{".js": true, ".mjs": true, ".cjs": true, ".ts": true, ".mts": true, ".cts": true}
	nodeImport     = regexp.MustCompile(`(?:\bfrom|\bimport|\brequire)\s*\(?\s*["']([^"'\s]+)["']`)
	packageName    = regexp.MustCompile(`^(@[\w-][\w.-]*/)?[\w-][\w.-]*`)
)

// dependenciesOf returns what a package names, and whether the folder is a package.
func dependenciesOf(folder string) (names []string, isPackage bool) {
	text := readStart(filepath.Join(folder, "package.json"), maxSource)
	var manifest struct{ Dependencies, OptionalDependencies, PeerDependencies map[string]any }
	_ = json.Unmarshal(text, &manifest) // Node then says what is wrong
	for _, group := range []map[string]any{manifest.Dependencies, manifest.OptionalDependencies, manifest.PeerDependencies} {
		names = slices.AppendSeq(names, maps.Keys(group))
	}
	return names, text != nil
}

// addNodeProgram adds a script with its package, or else with the files that it imports, and the packages that they need.
func (c *collection) addNodeProgram(script string) {
	root := filepath.Dir(script)
	if info, err := os.Stat(script); err == nil && info.IsDir() {
		root = script
	}
	for folder := root; !c.isTooWide(folder); folder = filepath.Dir(folder) {
		// One that only gives a type, as dist/esm often has, is not the package's.
		if manifest := readStart(filepath.Join(folder, "package.json"), maxSource); strings.Contains(string(manifest), `"name"`) ||
			strings.Contains(string(manifest), `"dependencies"`) {
			root = folder
			c.addPackage(folder, source)
			break
		} else if manifest != nil {
			c.add(filepath.Join(folder, "package.json"), filepath.Join(folder, "package.json"), code)
		}
	}
	seen := map[string]bool{script: true}
	for queue := []string{script}; len(queue) > 0 && script != root; queue = queue[1:] {
		c.add(queue[0], queue[0], code)
		for _, match := range nodeImport.FindAllSubmatch(readStart(queue[0], maxSource), -1) {
			folder, name := filepath.Dir(queue[0]), string(match[1])
			if !strings.HasPrefix(name, ".") {
				c.addDependency(folder, packageName.FindString(name))
			} else if file := resolveImport(root, filepath.Join(folder, name)); file != "" && !seen[file] {
				seen[file], queue = true, append(queue, file)
			}
		}
	}
}

// resolveImport finds only code below root, since the script that names it is not trusted.
func resolveImport(root, path string) string {
	for _, file := range []string{path, path + ".js", path + ".ts", strings.TrimSuffix(path, ".js") + ".ts", path + "/index.js", path + "/index.ts"} {
		real, err := filepath.EvalSymlinks(file)
		below, inside := strings.CutPrefix(file, root+"/")
		isCode := nodeExtensions[filepath.Ext(file)] || filepath.Ext(file) == ".json" && !isPrivate(filepath.Base(file))
		if err == nil && real == file && inside && isCode && !strings.Contains("/"+below, "/.") && readStart(file, 1) != nil {
			return file
		}
	}
	return ""
}

func (c *collection) addPackage(folder string, as role) {
	if c.packages[folder] {
		return
	}
	c.packages[folder] = true
	c.add(folder, folder, as)
	names, _ := dependenciesOf(folder)
	for _, name := range names {
		if packageName.FindString(name) == name {
			c.addDependency(folder, name)
		}
	}
}

// addDependency looks for a package as Node does.
func (c *collection) addDependency(from, name string) {
	for ; name != "" && from != "/"; from = filepath.Dir(from) {
		place := filepath.Join(from, "node_modules", name)
		real, err := filepath.EvalSymlinks(place)
		if err != nil {
			continue
		}
		if _, isPackage := dependenciesOf(real); !isPackage || c.isTooWide(real) {
			return
		}
		if real != place {
			c.addLink(place, real)
		}
		c.addPackage(real, dependency)
		return
	}
}
