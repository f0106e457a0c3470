package mirror

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// ask returns what a tool prints, or nothing if the host lacks it.
func ask(ctx context.Context, argv ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// Not the working folder, whose files may be the very code that is not trusted.
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "GOTOOLCHAIN=local", "NPM_CONFIG_UPDATE_NOTIFIER=false")
	cmd.WaitDelay = time.Second // a child of the tool may hold its output open
	output, _ := cmd.Output()
	return strings.TrimSpace(string(output))
}

// pipQuery prints each index that pip install would use. Only pip's default
// index keeps its files on another host.
const pipQuery = `
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
for url in [options.index_url, *options.extra_index_urls]:
    print("index", url)
    if url.rstrip("/") == PyPI.simple_url.rstrip("/"):
        print("files", "https://" + PyPI.file_storage_domain)
`

func findPip(ctx context.Context) (found []source) {
	for line := range strings.Lines(ask(ctx, "python3", "-c", pipQuery)) {
		kind, url, _ := strings.Cut(strings.TrimSpace(line), " ")
		found = append(found, source{url: url, linked: kind == "files"})
	}
	if found == nil {
		for url := range strings.FieldsSeq(os.Getenv("PIP_INDEX_URL") + " " + os.Getenv("PIP_EXTRA_INDEX_URL")) {
			found = append(found, source{url: url})
		}
	}
	return found
}

func findNpm(ctx context.Context) []source {
	registry := cmp.Or(os.Getenv("npm_config_registry"), os.Getenv("NPM_CONFIG_REGISTRY"))
	if registry == "" {
		registry = ask(ctx, "npm", "config", "get", "registry")
	}
	home, _ := os.UserHomeDir()
	npmrc, _ := os.ReadFile(cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), os.Getenv("npm_config_userconfig"), filepath.Join(home, ".npmrc")))
	return []source{{url: registry, login: npmLogin(string(npmrc), registry)}}
}

// npmLogin finds a registry's credentials, which npm itself will not print.
func npmLogin(npmrc, registry string) (login string) {
	_, where, _ := strings.Cut(strings.TrimSuffix(registry, "/")+"/", ":")
	for line := range strings.Lines(npmrc) {
		key, value, _ := strings.Cut(line, "=")
		scope, setting, _ := strings.Cut(strings.TrimSpace(key), "/:")
		scheme := map[string]string{"_authToken": "Bearer ", "_auth": "Basic "}[setting]
		if scheme != "" && strings.HasPrefix(scope, "//") && strings.HasPrefix(where, scope+"/") {
			login = scheme + os.ExpandEnv(strings.Trim(strings.TrimSpace(value), `"'`))
		}
	}
	return login
}

func findGo(ctx context.Context) (found []source) {
	proxies, sums, _ := strings.Cut(ask(ctx, "go", "env", "GOPROXY", "GOSUMDB"), "\n")
	for url := range strings.FieldsFuncSeq(cmp.Or(proxies, os.Getenv("GOPROXY")), func(r rune) bool { return r == ',' || r == '|' }) {
		found = append(found, source{url: url})
	}
	if name, _, _ := strings.Cut(sums, "+"); strings.Contains(name, ".") {
		found = append(found, source{url: "https://" + name, linked: true})
	}
	return found
}

// debianIndex picks out Debian's own archives. Other repositories use its
// release names too, but have no suite of updates or security fixes.
var debianIndex = regexp.MustCompile(`(?m)^'(https?://\S+?)/dists/(?:bullseye|bookworm|trixie|forky|duke|(?:old)?stable|testing)(-updates|-security|)/main/`)

func findApt(ctx context.Context) []source {
	return debianArchives(ask(ctx, "apt-get", "update", "--print-uris"))
}

func debianArchives(uris string) []source {
	bySuite := map[string]string{}
	for _, match := range debianIndex.FindAllStringSubmatch(uris, -1) {
		bySuite[match[2]] = cmp.Or(bySuite[match[2]], match[1])
	}
	archive := cmp.Or(bySuite["-updates"], bySuite[""])
	if archive == "" {
		return nil
	}
	return []source{{url: archive}, {url: bySuite["-security"]}}
}
