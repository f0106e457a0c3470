// Package config reads the files in which MCP clients list their servers:
// those of Claude Desktop, Claude Code, Cursor, VS Code and their like.
package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

const (
	// maxSize allows for Claude Code's file, which holds much else.
	maxSize  = 16 << 20
	maxDepth = 200
	// MaxServers is how many one file may have enabled, and maxEntries how many it may name.
	MaxServers = 64
	maxEntries = 4 * MaxServers
)

// File is the servers of one file, in its order, less those that are disabled.
type File struct {
	Servers []Server
	// Disabled names the others. Not every client leaves them out.
	Disabled []string
}

// Server is one entry, with its variables expanded. It has a Command or a URL, unless it has an Err.
type Server struct {
	Name string
	// Line is where the entry starts.
	Line int

	Command string
	Args    []string
	Env     map[string]string
	// Dir is the entry's cwd, and Base the folder that relative paths start from. Both are absolute.
	Dir, Base string

	URL string
	// SSE is set for the transport that came before streamable HTTP.
	SSE     bool
	Headers map[string]string

	// Written is safe to print and to store.
	Written lockfile.Config
	// Credentials are the values in it that look like one, and Literal names those that stand in the file itself.
	Credentials []string
	Literal     []string
	// Err says why this entry cannot be used. The others can.
	Err error
}

// Surroundings are what a file's variables stand for.
type Surroundings struct {
	Workspace, Home string
	Lookup          func(name string) (string, bool)
}

// Here returns those of this process, for a file in a folder.
func Here(folder string) Surroundings {
	folder, _ = filepath.Abs(folder) // at worst a relative path is not found
	if slices.Contains([]string{".vscode", ".cursor", ".roo", ".gemini"}, filepath.Base(folder)) {
		folder = filepath.Dir(folder)
	}
	home, _ := os.UserHomeDir()
	return Surroundings{Workspace: folder, Home: home, Lookup: os.LookupEnv}
}

// Load reads a file.
func Load(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the MCP servers: %w", err)
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the MCP servers: %w", err)
	}
	parsed, err := Parse(source, Here(filepath.Dir(path)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// Parse reads the text of a file.
func Parse(source []byte, around Surroundings) (*File, error) {
	if len(source) > maxSize {
		return nil, errors.New("the file is larger than 16MiB")
	}
	source, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source)
	switch {
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(source)) == 0:
		return nil, errors.New(`the file is empty: it needs {"mcpServers": {...}}`)
	case isTooDeep(source):
		return nil, fmt.Errorf("the file nests more than %d deep", maxDepth)
	}
	root, err := hujson.Parse(append(source, '\n')) // a last line may be a comment
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	root.Standardize()
	if name := keyTwice(root.Value); name != "" {
		return nil, fmt.Errorf("the file has %.100q twice: merge the two", name)
	}
	members, found := findServers(&root, around.Workspace)
	if !found {
		return nil, errors.New(`the file has no "mcpServers" or "servers" that is an object`)
	}
	file, variables := new(File), variables{Surroundings: around, inputs: inputsOf(&root)}
	lines := map[string]int{}
	for _, member := range members {
		server := Server{Name: nameOf(member), Line: 1 + bytes.Count(source[:member.Name.StartOffset], []byte("\n"))}
		if len(lines) == maxEntries {
			return nil, fmt.Errorf("the file has more than %d servers, with those that are disabled", maxEntries)
		}
		if line, twice := lines[server.Name]; twice {
			return nil, fmt.Errorf("line %d: the server %.100q is also on line %d", server.Line, server.Name, line)
		}
		if lines[server.Name] = server.Line; server.read(member.Value.Pack(), variables) {
			if name := keyTwice(member.Value.Value); name != "" {
				server.Err = fmt.Errorf("it has %.100q twice: remove one", name)
			}
			if file.Servers = append(file.Servers, server); len(file.Servers) > MaxServers {
				return nil, fmt.Errorf("the file has more than %d servers", MaxServers)
			}
		} else if member.Value.Value.Kind() == '{' {
			file.Disabled = append(file.Disabled, server.Name)
		}
	}
	return file, nil
}

// isTooDeep keeps the parser's recursion short.
func isTooDeep(source []byte) bool {
	skipTo := func(i int, end string) int {
		if at := bytes.Index(source[i:], []byte(end)); at >= 0 {
			return i + at + len(end) - 1
		}
		return len(source)
	}
	for i, depth := 0, 0; i < len(source); i++ {
		switch rest := source[i:]; {
		case rest[0] == '"':
			for i++; i < len(source) && source[i] != '"'; i++ {
				if source[i] == '\\' {
					i++
				}
			}
		case bytes.HasPrefix(rest, []byte("//")):
			i = skipTo(i, "\n")
		case bytes.HasPrefix(rest, []byte("/*")):
			i = skipTo(i+2, "*/")
		case rest[0] == '{' || rest[0] == '[':
			if depth++; depth > maxDepth {
				return true
			}
		case rest[0] == '}' || rest[0] == ']':
			depth--
		}
	}
	return false
}

func nameOf(member hujson.ObjectMember) string { return member.Name.Value.(hujson.Literal).String() }

// keyTwice returns a key that an object has twice in any letter case, or "". A client may take the other of the two,
// and run what no scan has seen. Comments, and the keys of an editor's settings, do not matter.
func keyTwice(value hujson.ValueTrimmed) string {
	object, ok := value.(*hujson.Object)
	if !ok {
		return ""
	}
	seen := map[string]bool{}
	for _, member := range object.Members {
		name := strings.ToLower(strings.ToUpper(nameOf(member)))
		if seen[name] && (name == "mcp.servers" || !strings.ContainsAny(name, "./_$#[")) {
			return nameOf(member)
		}
		seen[name] = true
	}
	return ""
}

// findServers looks in every place that a client keeps them. A project's own come in place of the user's.
func findServers(root *hujson.Value, workspace string) (members []hujson.ObjectMember, found bool) {
	here, _ := os.Getwd()
	project := "/projects/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(cmp.Or(here, workspace)) + "/mcpServers"
	for _, place := range []string{"/mcpServers", "/servers", "/mcp/servers", "/mcp.servers", project} {
		value := root.Find(place)
		if value == nil {
			continue
		}
		if object, ok := value.Value.(*hujson.Object); ok {
			if place == project {
				own := map[string]bool{}
				for _, member := range object.Members {
					own[nameOf(member)] = true
				}
				members = slices.DeleteFunc(members, func(m hujson.ObjectMember) bool { return own[nameOf(m)] })
			}
			members, found = append(members, object.Members...), true
		}
	}
	// A plugin's file has the entries alone.
	if object, ok := root.Value.(*hujson.Object); ok && !found {
		for _, member := range object.Members {
			if member.Value.Find("/command") != nil || member.Value.Find("/url") != nil {
				members, found = append(members, member), true
			}
		}
	}
	return members, found
}

// inputsOf returns the defaults of the values that VS Code would ask for.
func inputsOf(root *hujson.Value) map[string]string {
	defaults := map[string]string{}
	for _, place := range []string{"/inputs", "/mcp/inputs"} {
		var inputs []struct{ ID, Default string }
		if value := root.Find(place); value != nil {
			_ = json.Unmarshal(value.Pack(), &inputs) // one that is not understood has no default
		}
		for _, input := range inputs {
			defaults[input.ID] = input.Default
		}
	}
	return defaults
}

// Only returns the servers of those names, or all if there are no names.
func (f *File) Only(names []string) ([]Server, error) {
	var known []string
	for _, server := range f.Servers {
		known = append(known, server.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no MCP server %.100q: those configured are %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return slices.DeleteFunc(slices.Clone(f.Servers), func(s Server) bool { return len(names) > 0 && !slices.Contains(names, s.Name) }), nil
}
