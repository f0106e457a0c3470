package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

var around = Surroundings{Workspace: "/project", Home: "/home/me", Lookup: func(name string) (string, bool) { return map[string]string{"SET": "set"}[name], name == "SET" }}

const plain = `{"a": {"command": "node", "args": ["/project/a.js", "8080"], "env": {"MODE": "set"}}}`

// spellings all mean the same as plain.
var spellings = []string{
	`{"mcpServers": ` + plain + `}`,
	`{"servers": ` + plain + `, "inputs": []}`,
	`{"editor.fontSize": 12, "mcp": {"servers": ` + plain + `}}`,
	plain,
	"\ufeff// mine\r\n{\"mcpServers\": /* all */ " + plain + ",}\r\n// the end",
	`{"mcpServers": {"off": {"command": "x", "disabled": true}, "//": "a note", "a": {"type": "stdio", "command": "node '${workspaceFolder}/a.js'",
		"args": [8080,], "env": {"MODE": "${env:SET}", "GONE": null}}}}`,
	`{"mcpServers": {"a": {"command": "node", "args": ["/project/a.js", "8080"], "env": {"MODE": "$SET"}}}}`,
	`{"inputs": [{"id": "mode", "default": "set"}], "servers": {"a": {"command": "node", "args": ["/project/a.js", "${PORT:-8080}"], "env": {"MODE": "${input:mode}"}}}}`,
}

func TestEachClientsSpellingIsRead(t *testing.T) {
	utf16 := []byte{0xff, 0xfe}
	for _, b := range []byte(plain) {
		utf16 = append(utf16, b, 0)
	}
	for _, source := range append(spellings, string(utf16)) {
		file, err := Parse([]byte(source), around)
		testmain.Must(t, err)
		s := file.Servers[0]
		if got := fmt.Sprint(len(file.Servers), s.Err, s.Command, s.Args, s.Env); got != "1 <nil>node[/project/a.js 8080] map[MODE:set]" {
			t.Errorf("%s gave %s", source, got)
		}
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	for source, want := range map[string]string{
		" ":                                      "empty",
		"{\n\"mcpServers\": {\n'a'":              "line 3",
		`{"mcpServers": []}`:                     `no "mcpServers"`,
		strings.Repeat("[", 100_000):             "nests",
		"{\"servers\": {\"a\": {},\n\"a\": {}}}": "also on line 1",
		`{"mcpServers": {"a": {}}, "mcpServers": {"b": {}}}`:   `"mcpServers" twice`,
		`{"servers": {"a": {"command": "x", "Command": "y"}}}`: `"Command" twice`,
		`{"servers": {"a": {"command": "x", "args": "-y"}}}`:   "args cannot be a JSON string",
		`{"servers": {"a": {"command": "x ${NOT_SET}"}}}`:      "set the variable NOT_SET",
		`{"servers": {"a": {"command": "cd x && node a.js"}}}`: "an unquoted &",
		`{"servers": {"a": {"url": "ws://a.test"}}}`:           "https://",
	} {
		file, err := Parse([]byte(source), around)
		if err == nil {
			err = file.Servers[0].Err
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s gave %v", source, err)
		}
	}
}

// entries returns the members of an object, each with a name of its own.
func entries(prefix string, count int, entry string) string {
	var all strings.Builder
	for i := range count {
		fmt.Fprintf(&all, `"%s%d": {%s},`, prefix, i, entry)
	}
	return all.String()
}

func TestDisabledServersHaveALimitOfTheirOwn(t *testing.T) {
	for _, c := range []struct {
		enabled, disabled int
		want              string
	}{
		{MaxServers, maxEntries - MaxServers, "<nil>"},
		{MaxServers + 1, 0, "more than 64 servers"},
		{1, maxEntries, "more than 256 servers"},
	} {
		source := `{"servers": {` + entries("on", c.enabled, `"command": "x"`) + entries("off", c.disabled, `"disabled": true`) + `}}`
		if _, err := Parse([]byte(source), around); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

// withProject returns a file that has servers of the user's, and of the project in the working directory.
func withProject(t testing.TB, users, projects string) []byte {
	here, err := os.Getwd()
	testmain.Must(t, err)
	return fmt.Appendf(nil, `{"mcpServers": {%s}, "projects": {%q: {"mcpServers": {%s}}}}`, users, here, projects)
}

func TestAProjectsServerTakesThePlaceOfTheUsers(t *testing.T) {
	file, err := Parse(withProject(t, entries("a", 2, `"command": "user"`), entries("a", 1, `"command": "project"`)), around)
	testmain.Must(t, err)
	var got []string
	for _, s := range file.Servers {
		got = append(got, s.Name, s.Command)
	}
	if !slices.Equal(got, []string{"a1", "user", "a0", "project"}) {
		t.Error(got)
	}
}

// madeUpToken has a token's form, and is varied enough for the guard to take it for one.
func madeUpToken(seed byte) string { return fmt.Sprintf("ghp_%.18x", sha256.Sum256([]byte{seed})) }

func TestEachCredentialInAValueIsReplacedInItsPlace(t *testing.T) {
	first, second := madeUpToken(1), madeUpToken(2)
	s := serverOf(t, `"command": "x", "env": {"NOTE": "one `+first+` two `+second+` three"}`)
	if s.Written.Env["NOTE"] != "one (credential) two (credential) three" || !slices.Equal(s.Credentials, []string{min(first, second), max(first, second)}) {
		t.Errorf("it stores %q, and knows %q", s.Written.Env["NOTE"], s.Credentials)
	}
}

func BenchmarkParse(b *testing.B) {
	const count = 20_000
	withValue := func(part string) []byte {
		return []byte(`{"servers": {"a": {"command": "x", "env": {"A": "` + strings.Repeat(part, count) + `"}}}}`)
	}
	for name, source := range map[string][]byte{
		"servers":     withProject(b, entries("a", count, ""), entries("b", count, "")),
		"fields":      withValue("key=a:b;"),
		"credentials": withValue(madeUpToken(1) + " "),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(source)))
			for b.Loop() {
				_, _ = Parse(source, around) // a refusal has its cost too
			}
		})
	}
}

func TestACredentialIsKnownAndNeverInWhatIsStored(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[0-9][A-Za-z0-9]{11,30}`).Draw(t, "value")
		entry := rapid.SampledFrom([]string{
			`"command": "x", "env": {"API_KEY": "%s"}`, `"command": "x", "args": ["--token", "%s"]`, `"command": "x", "args": ["--api-key=%s"]`,
			`"command": "x --token %s"`, `"command": "x", "args": ["postgres://me:%s@db.test/a"]`,
			`"command": "x", "args": ["--header", "Authorization: Bearer %s"]`, `"command": "x", "env": {"TOKEN": "${NOT_SET:-%s}"}`,
			`"command": "x", "args": ["postgres://me:%s@${SET}/a"]`, `"command": "x", "args": ["run", "--key", "%s"]`,
			`"command": "x", "env": {"HEADERS": "{\"Authorization\": \"Bearer %s\", \"Version\": \"1\"}"}`,
			`"command": "x", "args": ["--config", "{\"apiKey\":\"%s\"}"]`, `"command": "x", "env": {"DB": "Server=a;Password=%s;User=me"}`,
			`"url": "https://a.test/?key=%s"`, `"url": "https://a.test", "headers": {"Authorization": "Bearer %s"}`,
		}).Draw(t, "entry")
		file, err := Parse(fmt.Appendf(nil, `{"servers": {"a": {`+entry+`}}}`, value), around)
		testmain.Must(t, err)
		s := file.Servers[0]
		if stored, _ := json.Marshal(s.Written); strings.Contains(string(stored), value) || !slices.Contains(s.Credentials, value) || s.Literal == nil {
			t.Fatalf("it stores %s, knows %q, and reports %q", stored, s.Credentials, s.Literal)
		}
	})
}

func TestWhatIsNoCredentialIsStoredAsItIs(t *testing.T) {
	for entry, want := range map[string]string{
		`"command": "x", "env": {"TOKEN": "${NOT_SET:-}"}`:                   `"${NOT_SET:-}"`,
		`"command": "x", "env": {"TOKEN": "${NOT_SET:-x}"}`:                  `"${NOT_SET:-(credential)}"`,
		`"command": "x", "args": ["--key", "client.pem"]`:                    `"client.pem"`,
		`"command": "x", "args": ["postgres://postgres:postgres@localhost"]`: `postgres://postgres:`,
		`"url": "https://a.test/0123456789abcdef0123456789abcdef/mcp"`:       `/0123456789abcdef0123456789abcdef/`,
	} {
		s := serverOf(t, entry)
		if stored, _ := json.Marshal(s.Written); !strings.Contains(string(stored), want) || s.Credentials != nil || s.Literal != nil {
			t.Errorf("it stores %s, knows %q, and reports %q", stored, s.Credentials, s.Literal)
		}
	}
}

func TestAKeyInAPathIsACredential(t *testing.T) {
	key := strings.Repeat("aB3", 10)
	if s := serverOf(t, `"url": "https://a.test/s/`+key+`/mcp"`); s.Written.URL != "https://a.test/s/(credential)/mcp" || !slices.Contains(s.Credentials, key) {
		t.Errorf("it stores %s, and knows %q", s.Written.URL, s.Credentials)
	}
}

func TestAllThatChangesAServersPowersIsPinned(t *testing.T) {
	const bare = `"url": "https://a.test"`
	for key, disables := range map[string]string{
		`"envFile": ".env"`: "", `"disabledTools": ["b"]`: "disabledTools", `"excludeTools": ["b"]`: "disabledTools",
		`"includeTools": ["a"]`: "includeTools", `"includeTools": []`: "includeTools", `"includeTools": ["b"]`: "",
	} {
		if written := serverOf(t, bare+","+key).Written; lockfile.Same(written, serverOf(t, bare).Written) || written.Disables("b") != disables {
			t.Errorf("%s gave %+v", key, written)
		}
	}
}

func TestCredentialsAreConcealedWholeAndInOnePass(t *testing.T) {
	concealer := Concealer([]string{"", "e", "a masked", "12345678", "1234567890", `say "hello"`}, "[a masked one]")
	if got := concealer.Replace(`e 1234567890 "say \"hello\""`); got != `e [a masked one] "[a masked one]"` {
		t.Error(got)
	}
}

func serverOf(t *testing.T, entry string) Server {
	file, err := Parse([]byte(`{"servers": {"a": {`+entry+`}}}`), around)
	testmain.Must(t, err)
	testmain.Must(t, file.Servers[0].Err)
	return file.Servers[0]
}

func FuzzParse(f *testing.F) {
	for _, source := range spellings {
		f.Add([]byte(source))
	}
	f.Fuzz(func(t *testing.T, source []byte) {
		if strings.Contains(strings.ToLower(string(source)), "file") {
			return // envFile would read one of this machine's
		}
		file, err := Parse(source, around)
		if err != nil {
			return
		}
		for _, s := range file.Servers {
			if s.Line < 1 || s.Command != "" && s.URL != "" {
				t.Fatalf("%q gave %+v", source, s)
			}
		}
	})
}
