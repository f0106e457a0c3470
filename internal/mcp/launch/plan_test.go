package launch

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func planOf(t *testing.T, folder, line string) Plan {
	words := strings.Fields(line)
	plans := All([]config.Server{{Name: "a", Command: words[0], Args: words[1:], Base: folder}}, Options{Spool: t.TempDir()})
	t.Cleanup(plans.Close)
	return plans[0]
}

func write(t *testing.T, folder string, files map[string]string) string {
	for name, content := range files {
		testmain.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		testmain.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	return folder
}

func TestRunnersBecomePackagesAndACommand(t *testing.T) {
	for line, want := range map[string]string{
		"npx -y @scope/server@1.2.3 --flag":  `npm [@scope/server@1.2.3] ["" "--flag"]`,
		"cmd /c npx.cmd -p a -p b prog -- x": `npm [a b] ["prog" "x"]`,
		"env A=1 pnpm dlx server":            `npm [server] [""]`,
		"uvx --with a,b server@1.0 x":        `pypi [server==1.0 a b] ["server" "x"]`,
		"uv tool run --from pkg[cli] prog":   `pypi [pkg[cli]] ["prog"]`,
		"npx --registry=https://a.test a":    "mirrors only",
		"npx ./local":                        "no package of a registry",
		"docker run -i image":                "mcp.servers.a.template",
		"python -m not_here":                 "run it with uvx",
		"npx -y server /etc":                 "too much to copy",
	} {
		plan := planOf(t, t.TempDir(), line)
		if got := fmt.Sprintf("%s %v %q %s", plan.Ecosystem, plan.Packages, plan.Argv, plan.Error); !strings.Contains(got, want) {
			t.Errorf("%s gave %s", line, got)
		}
	}
}

func TestAScriptGetsEachPackageOnce(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"[b a==1]": {"main.py": "import mcp", "requirements.txt": "b\na@1\nb\na==1"},
		"[mcp]":    {"main.py": "import mcp\nimport mcp.types"},
		"[mcp<2]":  {"main.py": "import mcp\nfrom mcp.server.fastmcp import FastMCP"},
	} {
		if plan := planOf(t, write(t, t.TempDir(), files), "python main.py"); fmt.Sprint(plan.Packages) != want {
			t.Errorf("%q gave %q: %s", files, plan.Packages, plan.Error)
		}
	}
}

func TestAProjectIsCopiedWithoutItsCredentialsAndPinnedByItsCode(t *testing.T) {
	files := map[string]string{
		"package.json": `{"name": "a", "dependencies": {"used": "1"}}`, "main.js": "", ".env": "", "mcp.json": "", "notes/a.txt": "", "notes/.ssh/id_rsa": "",
		"node_modules/used/package.json": "{}", "node_modules/used/index.js": "", "node_modules/unused/package.json": "{}",
	}
	const line = "node main.js ./notes"
	folder := write(t, t.TempDir(), files)
	plan := planOf(t, folder, line)
	var copied []string
	archive := tar.NewReader(plan.Archive())
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if header.Typeflag == tar.TypeReg {
			copied = append(copied, strings.TrimPrefix("/"+header.Name, folder+"/"))
		}
	}
	if !slices.Equal(copied, []string{"main.js", "node_modules/used/index.js", "node_modules/used/package.json", "notes/a.txt", "package.json"}) {
		t.Errorf("it copied %q: %s", copied, plan.Error)
	}
	for changed, counts := range map[string]bool{"notes/a.txt": false, "main.js": true, "node_modules/used/index.js": true} {
		elsewhere := write(t, write(t, t.TempDir(), files), map[string]string{changed: "1"})
		if differs := planOf(t, elsewhere, line).Program != plan.Program; differs != counts {
			t.Errorf("with another %s, the digest differs: %v", changed, differs)
		}
	}
}

// An installer's report comes from a guest.
func FuzzReadReport(f *testing.F) {
	f.Add([]byte(`{"packages": {"": {"dependencies": {"a": "1"}}, "node_modules/a": {"version": "1", "integrity": "sha512-AAAA", "bin": {"a": "a.js"}}}}`))
	f.Add([]byte(`{"install": [{"metadata": {"name": "A_b", "version": "1"}, "download_info": {"archive_info": {"hashes": {"sha256": "00"}}}}]}`))
	f.Fuzz(func(t *testing.T, report []byte) {
		for _, ecosystem := range []string{lockfile.Npm, lockfile.PyPI} {
			installed, err := (&Plan{Ecosystem: ecosystem}).ReadReport(report)
			if err == nil && !slices.IsSortedFunc(installed.Packages, func(a, b lockfile.Package) int { return strings.Compare(a.Name, b.Name) }) {
				t.Fatalf("%q gave %v, whose order would change a lock file", report, installed.Packages)
			}
		}
	})
}
