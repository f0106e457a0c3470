package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// shellLease is how long a shell's own sandbox outlasts a CLI that was killed.
const shellLease = 5 * time.Minute

// shellFlags are the flags of caisson shell.
type shellFlags struct {
	env       envFlag
	dir, user string

	// These are for a new sandbox.
	choices
	host     hostFlags
	template string
	timeout  durationFlag
	grants   policy.OperatorGrants
}

var newSandboxFlags = []string{"template", "profile", "tier", "cpus", "memory", "timeout", "allow", "allow-private", "allow-packages", "policy", "waive"}

func (a *app) shellCommand() *cobra.Command {
	f := shellFlags{env: envFlag{}}
	cmd := &cobra.Command{
		Use:   "shell [ID]",
		Short: "Open a shell in a sandbox, or in a new one that ends with it",
		Long: `Open a shell in a running sandbox, or with no ID in a new one that ends with it. That needs
no server, and uses the data directory's if one is running.

To leave a shell that does not answer, type Enter, ~ and a full stop. If stdin is not a terminal,
the shell runs the commands that it reads there. The exit status is as for run.`,
		Example: `  caisson shell --allow-packages
  caisson shell $id --user root`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.shellInNew(cmd.Context(), f).report()
			}
			for _, name := range newSandboxFlags {
				if cmd.Flags().Changed(name) {
					return errors.New("--" + name + " is for a new sandbox: leave out the flag, or the ID")
				}
			}
			server, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			t := newTask(cmd.Context(), server, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr))
			if err := t.open(args[0]); err != nil {
				return err
			}
			return t.shell(f).report()
		},
	}
	flags := cmd.Flags()
	flags.VarP(f.env, "env", "e", "set a variable; without a value, pass on this shell's")
	flags.StringVar(&f.dir, "cwd", "", "the working `directory` (default: the template's)")
	flags.StringVarP(&f.user, "user", "u", "", "the `user` to run as (default: the template's)")
	flags.StringVar(&f.template, "template", template.Base, "a new sandbox's template, snapshot or image")
	flags.StringVar(&f.profile, "profile", "", "a new sandbox's profile (default: the policy's, or standard)")
	flags.StringVar(&f.tier, "tier", "", "the isolation tier (default: the profile's)")
	flags.StringVar(&f.cpus, "cpus", "", "how many `cores`' worth of CPU time, such as 0.5 (default: the profile's)")
	flags.StringVar(&f.memory, "memory", "", "the memory limit, a `size` such as 2GiB (default: the profile's)")
	flags.Var(&f.timeout, "timeout", "end a new sandbox after this long (default: the profile's lifetime)")
	addGrantFlags(flags, &f.grants)
	f.host.add(flags)
	return cmd
}

func (a *app) shellInNew(ctx context.Context, f shellFlags) outcome {
	reached, err := a.serverOrEmbedded(ctx, f.host)
	if err != nil {
		return failure(err)
	}
	defer reached.release()

	t := newTask(ctx, reached.client, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr))
	defer t.giveUp(nil)
	timeout := cmp.Or(time.Duration(f.timeout), shellLease)
	sandbox, err := t.create(e2b.CreateRequest{TemplateID: f.template, Timeout: new(timeout.Seconds()), Metadata: f.metadata(), Grants: f.grants})
	if err != nil {
		return t.conclude(nil, err)
	}
	t.sandbox = sandbox
	defer t.kill()
	if f.timeout == 0 {
		go t.renewLease()
	}
	return t.shell(f)
}

func (t *task) renewLease() {
	sdk, err := t.client.SDK()
	for tick := time.Tick(shellLease / 5); err == nil; {
		select {
		case <-t.ctx.Done():
			return
		case <-tick:
			_ = sdk.Sandbox(t.sandbox.SandboxID).SetTimeout(t.ctx, shellLease) // the next may work, and the shell tells of an end
		}
	}
}

func (t *task) shell(f shellFlags) outcome {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return t.conclude(t.run(apiclient.Command{Argv: wire.LoginShell, Env: f.env, Dir: f.dir, User: f.user}))
	}
	sdk, err := t.client.SDK()
	if err != nil {
		return failure(err)
	}
	command := client.Command{Args: wire.LoginShell, Env: f.env, Dir: f.dir, User: f.user}
	err = t.runOnTerminal(sdk.Sandbox(t.sandbox.SandboxID), command)
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		return t.conclude(endOf(exit), nil)
	}
	return t.conclude(&e2b.ProcessEnd{}, err)
}
