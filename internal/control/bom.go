package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/bom"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// BOMRequest asks for a bill of materials.
type BOMRequest struct {
	// Version is Caisson's.
	Version string
	// Parts and Templates are empty for all of them.
	Parts, Templates []string
}

// installation is where a bill finds the programs and the built-in templates.
type installation struct{ binDir, cacheDir string }

// BOM lists what this Caisson is made of. It is for the operator, since it shows the policy's rules.
func (c *Control) BOM(ctx context.Context, by Principal, request BOMRequest) (*bom.Bill, error) {
	if err := c.requireOperator(by, "reading the bill of materials"); err != nil {
		return nil, err
	}
	parts, err := bom.CheckParts(request.Parts)
	if err != nil {
		return nil, err
	}
	c.note(by.event("bom.read", audit.Details{"parts": parts}))
	bill := bom.New(request.Version)
	if slices.Contains(parts, bom.Templates) {
		if err := c.billTemplates(ctx, by, bill, request.Templates); err != nil {
			return nil, err
		}
	}
	if slices.Contains(parts, bom.Runtimes) {
		if err := c.billRuntimes(bill, request.Version); err != nil {
			return nil, err
		}
	}
	if mcp := &c.policy().MCP; slices.Contains(parts, bom.MCP) && mcp.Config != "" {
		if err := bill.AddMCP(mcp.Config, mcp.Lock, mcp); err != nil {
			return nil, errors.Join(fault.New(fault.Unavailable, "the files that mcp.config and mcp.lock name in the policy cannot be read; the server's log says why"), err)
		}
	}
	if slices.Contains(parts, bom.Endpoints) {
		bill.AddEndpoints(c.policy())
	}
	return bill, nil
}

// BilledTemplates returns the names of those that a bill has unless it is asked for some.
func (c *Control) BilledTemplates(ctx context.Context, by Principal) ([]string, error) {
	named, err := c.Templates(ctx, by)
	names := template.Names()
	for _, t := range named {
		for _, tag := range t.Tags {
			names = append(names, t.Name+":"+tag.Name)
		}
	}
	return names, err
}

func (c *Control) billTemplates(ctx context.Context, by Principal, bill *bom.Bill, names []string) (err error) {
	if len(names) == 0 {
		if names, err = c.BilledTemplates(ctx, by); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := c.billTemplate(ctx, by, bill, name); err != nil {
			return err
		}
	}
	return nil
}

func (c *Control) billTemplate(ctx context.Context, by Principal, bill *bom.Bill, name string) error {
	t, err := c.resolveTemplate(ctx, by, name)
	if err != nil {
		return err
	}
	listed := bom.Template{Name: t.Name}
	if t.Image.Path == "" {
		var built bool
		if t, built, err = c.templates.builtIn.Lookup(t.Name); err != nil {
			return err
		} else if !built {
			bill.Gap("template %s: it has no packages until \"caisson template build %[1]s\" or its first sandbox has built it", listed.Name)
			return bill.AddTemplate(ctx, listed, nil)
		}
	} else if _, build, err := c.usableBuild(ctx, by, name); err == nil {
		if _, tag, tagged := strings.Cut(name, ":"); tagged && tag != DefaultTag {
			listed.Name += ":" + strings.ToLower(tag)
		}
		listed.Build = build.ID
	}
	image, err := os.Open(t.Image.Path)
	if err != nil {
		return err
	}
	defer image.Close()
	files := rootfs.New(2 * c.policy().Images.Limits().Files) // the built-in ones are not held to that limit
	if err := files.Load(image); err != nil {
		return err
	}
	listed.Digest = t.Image.Digest
	return bill.AddTemplate(ctx, listed, files)
}

func (c *Control) billRuntimes(bill *bom.Bill, version string) error {
	binDir := c.installation.binDir
	installed, err := node.InstalledRuntimes(c.node, binDir, c.installation.cacheDir)
	if err != nil {
		return err
	}
	names := map[string]string{policy.GVisor: "gvisor", policy.Container: "runc", policy.Wasm: "wazero", policy.MicroVM: "microvm", policy.Pod: "caisson-pod"}
	for tier, runtime := range installed {
		programs := map[string]string{}
		for name, digest := range runtime.Programs {
			programs[filepath.Base(name)] = digest
		}
		bill.AddRuntime(bom.Runtime{Tier: tier, Name: names[tier], Version: runtime.Version, Digest: runtime.Digest, Programs: programs})
	}
	own := bom.Runtime{Name: "caisson", Version: version, Programs: map[string]string{}}
	for _, name := range []string{"caisson", "caisson-shim", "caisson-vm", "guest.erofs", "quickjs.wasm"} {
		if err := hashInto(own.Programs, name, filepath.Join(binDir, name)); err != nil {
			return err
		}
	}
	bill.AddRuntime(own)
	if _, known := installed[policy.MicroVM]; !known && own.Programs["caisson-vm"] != "" {
		bill.Gap("tier microvm: its monitor and kernel are listed only by a server that has started a microVM")
	}
	for name, interpreter := range c.policy().Tiers.Wasm.Interpreters {
		module := bom.Runtime{Tier: policy.Wasm, Name: "wasm-" + name, Programs: map[string]string{}}
		if err := hashInto(module.Programs, filepath.Base(interpreter.Module), interpreter.Module); err != nil {
			return err
		}
		bill.AddRuntime(module)
	}
	return nil
}

// hashInto adds a file's digest under a name, if it is installed.
func hashInto(digests map[string]string, name, path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	digests[name] = fmt.Sprintf("%x", sum.Sum(nil))
	return err
}
