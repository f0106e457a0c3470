package launch

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// Installed is what an installation gave.
type Installed struct {
	Packages []lockfile.Package `json:"packages"`
	NpmLock  json.RawMessage    `json:"npmLock,omitempty"`
	// Main is the program that npx would pick, or empty.
	Main string `json:"main,omitempty"`
}

// Recipe installs packages below Prefix, in a sandbox that can reach the mirrors and holds nothing else.
type Recipe struct {
	// Files are written first.
	Files map[string]string
	// Fetch checks the digests of a pin, and leaves the file Report. Of npm's packages it runs no code.
	Fetch  []string
	Report string
	// Finish runs the packages' own scripts, and leaves the file Archive.
	Finish []string
}

// Archive is where a recipe leaves all of Prefix.
const Archive = "/home/user/.mcp.tar"

const (
	pack = `tar -cf ` + Archive + ` -C ` + Prefix + ` --exclude='*.map' --exclude='*.d.ts' --exclude='*.d.cts' --exclude='*.d.mts' .`
	npm  = `npm --no-audit --no-fund --no-update-notifier --loglevel=error --omit-lockfile-registry-resolved --prefix=` + Prefix
	pip  = `python3 -m venv --without-pip ` + Prefix + ` && python3 -m pip --python ` + Prefix + `/bin/python install --quiet --no-input ` +
		`--disable-pip-version-check --report ` + Prefix + `/report.json`
)

func shell(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// Recipe returns how to install a plan's packages: the very ones of a pin, if there is one.
func (p *Plan) Recipe(pin *lockfile.Server) Recipe {
	if p.Ecosystem == lockfile.PyPI {
		recipe := Recipe{Fetch: shell(pip+` -- "$@"`, p.Packages...), Report: Prefix + "/report.json", Finish: shell("rm " + Prefix + "/report.json && " + pack)}
		if pin != nil && !slices.ContainsFunc(pin.Packages, func(p lockfile.Package) bool { return p.Digest == "" }) {
			var lines strings.Builder
			for _, one := range pin.Packages {
				fmt.Fprintf(&lines, "%s==%s --hash=%s\n", one.Name, one.Version, one.Digest)
			}
			recipe.Files = map[string]string{Prefix + "/pinned.txt": lines.String()}
			recipe.Fetch = shell(pip + " --no-deps --require-hashes -r " + Prefix + "/pinned.txt")
		}
		return recipe
	}
	recipe := Recipe{
		Files: map[string]string{Prefix + "/package.json": "{}"}, Report: Prefix + "/package-lock.json",
		Fetch: shell(npm+` install --ignore-scripts --save-exact -- "$@"`, p.Packages...), Finish: shell(npm + " rebuild && " + pack),
	}
	var packages map[string]json.RawMessage
	if pin != nil && json.Unmarshal(pin.NpmLock, &packages) == nil && packages[""] != nil {
		recipe.Files[Prefix+"/package.json"] = string(packages[""])
		recipe.Files[recipe.Report] = fmt.Sprintf(`{"lockfileVersion": 3, "packages": %s}`, pin.NpmLock)
		recipe.Fetch = shell(npm + " ci --ignore-scripts")
	}
	return recipe
}

// ReadReport returns what a recipe installed.
func (p *Plan) ReadReport(report []byte) (installed Installed, err error) {
	if p.Ecosystem == lockfile.PyPI {
		installed, err = p.readPipReport(report)
	} else {
		installed, err = readNpmLock(report)
	}
	if err != nil {
		return installed, errors.New("the installer's report cannot be read")
	}
	slices.SortFunc(installed.Packages, func(a, b lockfile.Package) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Digest, b.Digest))
	})
	installed.Packages = slices.Compact(installed.Packages)
	return installed, nil
}

func normalName(name string) string {
	return strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
}

func (p *Plan) readPipReport(report []byte) (installed Installed, _ error) {
	var parsed struct {
		Install []struct {
			Metadata struct{ Name, Version string }
			Download struct {
				Archive struct{ Hashes struct{ SHA256 string } } `json:"archive_info"`
			} `json:"download_info"`
		}
	}
	err := json.Unmarshal(report, &parsed)
	for _, one := range parsed.Install {
		found := lockfile.Package{Ecosystem: lockfile.PyPI, Name: normalName(one.Metadata.Name), Version: one.Metadata.Version}
		if sum := one.Download.Archive.Hashes.SHA256; sum != "" {
			found.Digest = "sha256:" + sum
		}
		found.Direct = slices.ContainsFunc(p.Packages, func(spec string) bool {
			name, _ := requirement(spec)
			return normalName(name) == found.Name
		})
		installed.Packages = append(installed.Packages, found)
	}
	return installed, err
}

func readNpmLock(report []byte) (installed Installed, err error) {
	var raw struct{ Packages json.RawMessage }
	var packages map[string]struct {
		Name, Version, Integrity string
		Bin, Dependencies        map[string]string
	}
	if err = json.Unmarshal(report, &raw); err == nil {
		err = json.Unmarshal(raw.Packages, &packages)
	}
	installed.NpmLock = raw.Packages
	for place, one := range packages {
		at := strings.LastIndex(place, "node_modules/")
		if at < 0 {
			continue
		}
		name := place[at+len("node_modules/"):]
		found := lockfile.Package{Ecosystem: lockfile.Npm, Name: cmp.Or(one.Name, name), Version: one.Version}
		first, _, _ := strings.Cut(one.Integrity, " ")
		algorithm, encoded, _ := strings.Cut(first, "-")
		if sum, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(sum) > 0 {
			found.Digest = fmt.Sprintf("%s:%x", algorithm, sum)
		}
		if _, found.Direct = packages[""].Dependencies[name]; at > 0 {
			found.Direct = false
		}
		if found.Direct {
			installed.Main = mainOf(name, one.Bin)
		}
		installed.Packages = append(installed.Packages, found)
	}
	return installed, err
}

// mainOf picks as npx does: the only program, or the one with the package's name.
func mainOf(name string, programs map[string]string) string {
	if len(slices.Compact(slices.Sorted(maps.Values(programs)))) == 1 {
		return slices.Min(slices.Collect(maps.Keys(programs)))
	}
	if programs[path.Base(name)] != "" {
		return path.Base(name)
	}
	return ""
}

// Bin returns the folder of the programs that a plan's packages have.
func (p *Plan) Bin() string {
	if p.Ecosystem == lockfile.PyPI {
		return Prefix + "/bin"
	}
	return Prefix + "/node_modules/.bin"
}
