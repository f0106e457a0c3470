package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/bom"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/skill"
)

type bomFlags struct {
	only, templates, configs, skills []string
	lock, policyFile, output         string
}

func (a *app) bomCommand() *cobra.Command {
	var f bomFlags
	cmd := &cobra.Command{
		Use:   "bom",
		Short: "Write a bill of materials in CycloneDX",
		Long: `Write a bill of materials in CycloneDX 1.6, as JSON.

It lists templates with their packages, runtimes, MCP servers with their tools, skills, and the
model endpoints that the policy allows. It runs none of them, and needs no server. What it cannot
list is said on stderr, and in the bill.`,
		Example: `  caisson bom -o bom.cdx.json
  caisson bom --policy policy.yaml --mcp mcp.json --skill .claude/skills
  caisson bom --only templates --template alpine:3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			bill, err := a.makeBill(cmd.Context(), f)
			if err != nil {
				return err
			}
			encoded, err := bill.Encode()
			if err != nil {
				return err
			}
			for _, gap := range bill.Gaps {
				warn("%s", printable(gap))
			}
			return writeBill(f.output, printableJSON(string(encoded)))
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.only, "only", nil, "list only these `parts`: "+strings.Join(bom.Parts, ", "))
	flags.StringArrayVar(&f.templates, "template", nil, "list this `template` or image, in place of all templates")
	flags.StringArrayVar(&f.configs, "mcp", nil, "add the servers of this mcpServers `file` to those of the policy")
	flags.StringVar(&f.lock, "lock", "", "the lock `file` of --mcp and --skill; without --skill, its skills are listed")
	flags.StringArrayVar(&f.skills, "skill", nil, "add the skills in or below this `folder`")
	flags.StringVar(&f.policyFile, "policy", "", "the policy `file` (default: the running server's, or else the built-in profiles)")
	flags.StringVarP(&f.output, "output", "o", "", "write to this `file` in place of stdout")
	return cmd
}

func writeBill(name string, encoded []byte) error {
	if name == "" || name == "-" {
		_, err := os.Stdout.Write(encoded)
		return err
	}
	write := renameio.WriteFile
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		// A rename would replace the link or the device.
		write = func(name string, data []byte, mode os.FileMode, _ ...renameio.Option) error {
			return os.WriteFile(name, data, mode)
		}
	}
	if err := write(name, encoded, 0o666); err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

// parts refuses a flag that would have no effect.
func (f bomFlags) parts() ([]string, error) {
	parts, err := bom.CheckParts(f.only)
	if err != nil {
		return nil, err
	}
	for part, named := range map[string][]string{bom.Templates: f.templates, bom.MCP: f.configs, bom.Skills: f.skills} {
		if len(named) > 0 && !slices.Contains(parts, part) {
			return nil, fmt.Errorf("--%s has no effect, since --only leaves out %s", strings.TrimSuffix(part, "s"), part)
		}
	}
	if f.lock == "" {
		return parts, nil
	}
	_, err = os.Stat(f.lock)
	return parts, err
}

func (a *app) makeBill(ctx context.Context, f bomFlags) (*bom.Bill, error) {
	parts, err := f.parts()
	if err != nil {
		return nil, err
	}
	loaded, err := policy.Load(f.policyFile)
	if err != nil {
		return nil, err
	}
	bill, err := a.ownBill(ctx, f, parts, loaded)
	if err != nil {
		return nil, err
	}
	var rules *policy.MCP
	if f.policyFile != "" {
		rules = &loaded.MCP
	}
	for _, config := range f.configs {
		if err := bill.AddMCP(config, f.lock, rules); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(parts, bom.Skills) || f.lock == "" && len(f.skills) == 0 {
		return bill, nil
	}
	pins, err := skill.LoadPins(f.lock)
	if err != nil {
		return nil, err
	}
	if len(f.skills) > 0 {
		return bill, bill.AddSkills(f.skills, pins)
	}
	bill.AddPinnedSkills(pins)
	return bill, nil
}

// ownBill asks the server, unless there is none or the user has brought a policy.
func (a *app) ownBill(ctx context.Context, f bomFlags, parts []string, loaded *policy.Policy) (*bom.Bill, error) {
	if client, err := a.serverUnless(f.policyFile, control.AdminKey); err == nil {
		return client.BOM(ctx, parts, f.templates)
	} else if !errors.Is(err, errNoServer) {
		return nil, err
	}
	embedded, err := server.EmbedWithoutNode(ctx, server.Options{Dirs: a.dirs, Policy: loaded, Version: version, Progress: os.Stderr, Log: newLog(slog.LevelWarn)})
	if err != nil {
		return nil, err
	}
	bill, err := embedded.Client(control.AdminKey).BOM(ctx, parts, f.templates)
	return bill, errors.Join(err, embedded.Close())
}
