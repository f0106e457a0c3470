package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func settingsAgent(t *testing.T) *agent {
	root, err := os.OpenRoot("/")
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return &agent{settingsRoot: root}
}

func TestABundleNeitherGrowsNorEmptiesWhenGivenTheSameAgain(t *testing.T) {
	certificate := func(body string) string {
		return "-----BEGIN CERTIFICATE-----\n" + body + "\n-----END CERTIFICATE-----\n"
	}
	a, name := settingsAgent(t), filepath.Join(t.TempDir(), "new", "bundle")
	one, two := certificate("b25l"), certificate("dHdv")
	for _, step := range [][2]string{{"", ""}, {one, one}, {"", one}, {strings.TrimSpace(one), one}, {two + one, one + two}} {
		must(t, a.extendBundle(name, []byte(step[0])))
		if got, err := os.ReadFile(name); err != nil || string(got) != step[1] {
			t.Fatalf("after adding %q the bundle is %q (%v), want %q", step[0], got, err, step[1])
		}
	}
}

func TestSettingsAreWrittenThroughAnImagesLinks(t *testing.T) {
	a, dir := settingsAgent(t), t.TempDir()
	must(t, os.Mkdir(dir+"/real", 0o755))
	must(t, os.Symlink(dir+"/real", dir+"/absolute"))
	must(t, os.Symlink(dir+"/gone/file", dir+"/dangling"))
	for written, found := range map[string]string{"/absolute/new/file": "/real/new/file", "/dangling": "/dangling"} {
		must(t, a.writeSetting(dir+written, []byte("set")))
		if got, err := os.ReadFile(dir + found); string(got) != "set" {
			t.Errorf("%s holds %q (%v)", found, got, err)
		}
	}
}
