package bom

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// AddMCP lists the servers of a configuration file, with what their lock file knows of them. An empty
// name of a lock stands for the one beside the file. The rules may be nil.
func (b *Bill) AddMCP(configFile, lockFile string, rules *policy.MCP) error {
	file, err := config.Load(configFile)
	if err != nil {
		return err
	}
	lock, err := lockfile.Load(cmp.Or(lockFile, lockfile.PathFor(configFile)))
	if errors.Is(err, fs.ErrNotExist) {
		lock, err = new(lockfile.Lock), nil
	}
	if err != nil {
		return err
	}
	for _, server := range file.Servers {
		pinned, isPinned := lock.Servers[server.Name]
		switch {
		case server.Err != nil && server.Written.Command+server.Written.URL == "":
			b.Gap("MCP server %s: its entry cannot be read, as \"caisson scan mcp\" explains", server.Name)
			continue
		case !isPinned:
			b.Gap("MCP server %s: its packages and tools are not known until \"caisson mcp pin\" has pinned it", server.Name)
		case !lockfile.Same(pinned.Config, server.Written):
			b.Gap("MCP server %s: its entry has changed, so its packages and tools are not known until it is pinned again", server.Name)
			pinned, isPinned = lockfile.Server{}, false
		}
		ref := b.addServer(server, pinned, isPinned)
		for _, p := range pinned.Packages {
			b.addPackage(ref, pkg{ecosystem: p.Ecosystem, name: p.Name, version: p.Version, digest: p.Digest})
		}
		for _, name := range slices.Sorted(maps.Keys(pinned.Tools)) {
			b.addTool(ref, server.Name, name, pinned.Tools[name], verdictOn(rules, server, name))
		}
	}
	return nil
}

func (b *Bill) addServer(server config.Server, pinned lockfile.Server, isPinned bool) (ref string) {
	ref, written := b.unusedRef("mcp:"+server.Name), server.Written
	about := properties("pinned", fmt.Sprint(isPinned), "calls-itself", clip(pinned.Info.Name))
	if written.URL == "" {
		addProperty(&about, "command", strings.Join(append([]string{written.Command}, written.Args...), " "))
		b.add(root, cdx.Component{
			BOMRef: ref, Type: cdx.ComponentTypeApplication, Group: "mcp-server", Name: server.Name, Version: clip(pinned.Info.Version),
			Hashes: hashes(pinned.Program), Properties: about,
		})
		return ref
	}
	addProperty(&about, "url", written.URL)
	b.addService(root, cdx.Service{
		BOMRef: ref, Group: "mcp-server", Name: server.Name, Version: clip(pinned.Info.Version),
		Endpoints: endpointOf(written.URL), CrossesTrustBoundary: new(true), Properties: about,
	})
	return ref
}

// endpointOf leaves out what could hold a credential, and returns nothing for an address whose host is a variable.
func endpointOf(address string) *[]string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || strings.ContainsAny(parsed.Host, `"<>`) {
		return nil
	}
	return &[]string{(&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()}
}

func verdictOn(rules *policy.MCP, server config.Server, tool string) policy.MCPVerdict {
	if server.Written.Disables(tool) != "" {
		return policy.MCPDeny
	}
	if rules == nil {
		return ""
	}
	ofServer, err := rules.Server(server.Name)
	if err != nil {
		return policy.MCPDeny
	}
	return ofServer.Tool(tool).Verdict
}

func (b *Bill) addTool(parent, server, name string, definition json.RawMessage, verdict policy.MCPVerdict) {
	var fields map[string]any
	_ = json.Unmarshal(definition, &fields) // the lock has been parsed
	description, _ := fields["description"].(string)
	canonical, _ := json.Marshal(fields)
	b.addService(parent, cdx.Service{
		BOMRef: b.unusedRef(parent + "/" + name), Group: "mcp-tool", Name: name, Description: clip(description),
		Properties: properties("server", server, "definition", fmt.Sprintf("sha256:%x", sha256.Sum256(canonical)), "policy", string(verdict)),
	})
}
