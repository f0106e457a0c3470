package cli

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
)

const privateHelp = "it holds private data: once it has read from an untrusted host, its requests need approval"

func (a *app) createCommand() *cobra.Command {
	env, metadata := envFlag{}, pairsFlag{}
	options := client.CreateOptions{Env: env, Metadata: metadata}
	var timeout durationFlag
	var memory sizeFlag
	var volumes []string
	var asJSON bool
	cmd := a.sdkCommand("create [TEMPLATE | SNAPSHOT]", "Start a sandbox on the server, and print its ID", cobra.MaximumNArgs(1),
		func(ctx context.Context, sdk *client.Client, args []string) error {
			if len(args) > 0 {
				options.Template = args[0]
			}
			options.Timeout, options.Memory = time.Duration(timeout), int64(memory)
			for _, text := range volumes {
				mount, err := parseMount(text)
				if err != nil {
					return err
				}
				options.Volumes = append(options.Volumes, mount)
			}
			sandbox, err := sdk.Create(ctx, options)
			if err != nil {
				return err
			}
			showNotice(sandbox)
			if !asJSON {
				fmt.Println(printable(sandbox.ID()))
				return nil
			}
			info, err := sandbox.Info(ctx)
			if err != nil {
				return err
			}
			return printJSON(info)
		})
	cmd.Example = `  id=$(caisson create --timeout 1h -m job=nightly)
  caisson create code-interpreter-v1 --volume datasets:/data:ro`
	flags := cmd.Flags()
	flags.Var(&timeout, "timeout", "end the sandbox after this long (default 5m)")
	flags.VarP(metadata, "metadata", "m", "label it, for ls and kill")
	flags.VarP(env, "env", "e", "set a variable; without a value, pass on this shell's")
	flags.StringVar(&options.Profile, "profile", "", "the policy's profile")
	flags.StringVar(&options.Tier, "tier", "", "the isolation tier (default: the profile's)")
	flags.Float64Var(&options.CPUs, "cpus", 0, "how many `cores`' worth of CPU time, such as 0.5 (default: the profile's)")
	flags.Var(&memory, "memory", "the memory limit, such as 2GiB (default: the profile's)")
	flags.StringSliceVar(&options.Network.Allow, "allow", nil, "let it reach `HOST`, *.DOMAIN or a range of addresses, if the profile lets callers")
	flags.BoolVar(&options.Private, "private", false, privateHelp)
	flags.StringArrayVar(&volumes, "volume", nil, "mount a volume, as `NAME:PATH[:ro]`")
	flags.BoolVar(&options.PauseAtDeadline, "auto-pause", false, "pause it at its timeout, rather than end it")
	flags.BoolVar(&options.WakeOnTraffic, "auto-resume", false, "have any call or request resume it when it is paused")
	flags.BoolVar(&asJSON, "json", false, "print JSON, as ls does")
	return cmd
}

func parseMount(text string) (mount client.Mount, err error) {
	rest, readOnly := strings.CutSuffix(text, ":ro")
	name, at, _ := strings.Cut(rest, ":")
	if name == "" || !path.IsAbs(at) || strings.Contains(at, ":") {
		return mount, fmt.Errorf("--volume must be like data:/mnt/data or data:/mnt/data:ro, not %q", text)
	}
	return client.Mount{Volume: name, Path: at, ReadOnly: readOnly}, nil
}

// showNotice passes on what the server has to say of a create or a resume.
func showNotice(sandbox *client.Sandbox) {
	if notice := sandbox.Notice(); notice != "" {
		warn("%s", notice)
	}
}
