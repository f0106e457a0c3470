package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func (a *app) execCommand() *cobra.Command {
	var timeout durationFlag
	env := envFlag{}
	command := apiclient.Command{Env: env}
	cmd := &cobra.Command{
		Use:   "exec ID [--] COMMAND...",
		Short: "Run a command in a running sandbox",
		Long:  "Run a command in a running sandbox. The exit status is as for run.",
		RunE: func(cmd *cobra.Command, args []string) error {
			// Flags may follow the ID, but those after the command's name are its own.
			if len(args) > 0 {
				if err := cmd.Flags().Parse(args[1:]); err != nil {
					return err
				}
				command.Argv, command.Timeout = cmd.Flags().Args(), time.Duration(timeout)
			}
			if len(command.Argv) == 0 {
				return errors.New("name a sandbox and a command, as in: caisson exec ID -- ls -l")
			}
			if err := cmd.Root().PersistentPreRunE(cmd, nil); err != nil { // --data may be among those flags
				return err
			}
			client, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			t := newTask(cmd.Context(), client, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr))
			if err := t.open(args[0]); err != nil {
				return err
			}
			return t.conclude(t.run(command)).report()
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Var(&timeout, "timeout", "kill the command and its descendants after this long")
	flags.VarP(env, "env", "e", "set a variable; without a value, pass on this shell's")
	flags.StringVar(&command.Dir, "cwd", "", "the working `directory` (default: the user's home)")
	flags.StringVarP(&command.User, "user", "u", "", "the `user` to run as (default \"user\")")
	return cmd
}

// open has the task run in a sandbox that exists.
func (t *task) open(id string) (err error) {
	t.sandbox, err = t.client.Open(t.ctx, id)
	if err == nil && t.sandbox.State == string(client.Paused) && !t.sandbox.Lifecycle.AutoResume {
		return fmt.Errorf("sandbox %s is paused: run \"caisson resume %[1]s\" first", id)
	}
	return err
}
