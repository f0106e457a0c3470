package bom

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

func billOf(t rapid.TB, files map[string]string) *Bill {
	t.Helper()
	tree, bill := rootfs.New(1000), New("test")
	for name, text := range files {
		if err := tree.Put(name, rootfs.NewFile(0o644, text)); err != nil {
			t.Fatal(err)
		}
	}
	if err := bill.AddTemplate(context.Background(), Template{Name: "t"}, tree); err != nil {
		t.Fatal(err)
	}
	return bill
}

func TestEachKindOfPackageGetsItsURL(t *testing.T) {
	bill := billOf(t, map[string]string{
		"/etc/os-release": "# a comment\n\nID=\"ubuntu\"\nVERSION_ID='24.04'\n",
		"/var/lib/dpkg/status": "Package: libstdc++6\nStatus: hold ok installed\nArchitecture: amd64\nSource: gcc-14 (14.2)\nVersion: 1:14.2+b1\n" +
			"Description: text\n Version: not this\n\nPackage: removed\nStatus: deinstall ok config-files\nVersion: 1\n",
		"/var/lib/dpkg/status.d/tzdata":                   "Package: tzdata\nVersion: 2026a\n",
		"/var/lib/dpkg/status.d/tzdata.md5sums":           "0123  usr/share/zoneinfo/UTC\n",
		"/lib/apk/db/installed":                           "P:musl\nV:1.2.5-r0\nA:x86_64\no:musl\np:so:libc\n\nP:libssl3\nV:3.3.2-r0\no:openssl\n",
		"/v/Typing_Extensions-4.dist-info/METADATA":       "Name: Typing_Extensions\r\nVersion: 4.12\r\n\r\nName: from the README\r\n",
		"/v/old-1.egg-info":                               "Name: old\nVersion: 1\n",
		"/app/node_modules/@types/node/package.json":      "\ufeff" + `{"name": "@types/node", "version": "22.0.0", "license": {"type": "MIT"}}`,
		"/app/node_modules/a/node_modules/b/package.json": `{"name": "b", "version": "2.0.0"}`,
		"/app/node_modules/a/test/package.json":           `{"name": "a-fixture", "version": "0"}`,
		"/app/node_modules/broken/package.json":           `{`,
		"/var/lib/rpm/rpmdb.sqlite":                       "",
	})
	want := []string{
		"os:ubuntu-24.04",
		"pkg:apk/ubuntu/libssl3@3.3.2-r0?distro=ubuntu-24.04&upstream=openssl",
		"pkg:apk/ubuntu/musl@1.2.5-r0?arch=x86_64&distro=ubuntu-24.04",
		"pkg:deb/ubuntu/libstdc%2B%2B6@1:14.2%2Bb1?arch=amd64&distro=ubuntu-24.04&upstream=gcc-14",
		"pkg:deb/ubuntu/tzdata@2026a?distro=ubuntu-24.04",
		"pkg:npm/%40types/node@22.0.0", "pkg:npm/b@2.0.0", "pkg:pypi/old@1", "pkg:pypi/typing-extensions@4.12",
	}
	if got := slices.Sorted(maps.Keys(bill.needs["template:t"])); !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	if gaps := strings.Join(bill.Gaps, "\n"); len(bill.Gaps) != 2 || !strings.Contains(gaps, "RPM") || !strings.Contains(gaps, "node_modules/broken") {
		t.Errorf("the gaps are %q", bill.Gaps)
	}
}

func TestAnyRecordsGiveABillThatReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.SampledFrom([]string{"Package: ", "Version: ", "Name: ", "P:", "V:", "ID=", "\n", "\n\n", " ", "a", "@/?#", "\xff", `{"name":"x"}`, strings.Repeat("é", 600)})
		files := map[string]string{}
		for _, name := range []string{"/etc/os-release", "/var/lib/dpkg/status", "/lib/apk/db/installed", "/a.dist-info/METADATA", "/node_modules/a/package.json"} {
			files[name] = strings.Join(rapid.SliceOfN(piece, 0, 20).Draw(t, name), "")
		}
		bill := billOf(t, files)
		encoded, err := bill.Encode()
		if err != nil {
			t.Fatal(err)
		}
		read, err := Decode(encoded)
		if err != nil || len(read.components) != len(bill.components) || len(read.Gaps) != len(bill.Gaps) {
			t.Fatalf("it did not read back: %v", err)
		}
		for ref, component := range read.components {
			if component.Name == "" || len(component.Version) > maxField || strings.ContainsAny(component.PackageURL, " #") || ref != "template:t" && !read.needs["template:t"][ref] {
				t.Fatalf("listed %+v", component)
			}
		}
	})
}

func TestProvidersAreKnownByTheirHosts(t *testing.T) {
	for host, want := range map[string]string{
		"api.anthropic.com": "Anthropic", "*.openai.com": "OpenAI", "mine.openai.azure.com": "Microsoft", "europe-west4-aiplatform.googleapis.com": "Google",
		"bedrock-runtime.eu-west-1.amazonaws.com": "Amazon Web Services", "*.amazonaws.com": "Amazon Web Services",
		"*.s3.amazonaws.com": "", "api.openai.com.example.com": "", "*": "",
	} {
		pattern, err := netaddr.ParsePattern(host)
		if got := providerOf(pattern); err != nil || got != want {
			t.Errorf("%s: got %q, want %q: %v", host, got, want, err)
		}
	}
}
