package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

const (
	// mostLeftOut is how many such files are named.
	mostLeftOut = 10
	reviewTime  = 2 * time.Minute
)

func (a *app) workspaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "workspace", Short: "Copy a git repository into a sandbox, and bring the work back as a branch", Args: cobra.NoArgs,
		Example: `  id=$(caisson workspace create .)
  caisson exec $id --cwd workspace -- make fix
  caisson workspace diff $id
  caisson workspace apply $id`,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	remove := &cobra.Command{
		Use: "rm ID...", Aliases: []string{"remove"}, Short: "Kill their sandboxes and drop their reviews; branches and worktrees stay", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			return a.withWorkspaces(cmd.Context(), func(reached core) (err error) {
				for _, id := range ids {
					err = errors.Join(err, reached.client.RemoveWorkspace(cmd.Context(), id))
				}
				return err
			})
		},
	}
	cmd.AddCommand(a.workspaceCreateCommand(), a.workspaceRunCommand(), a.workspaceListCommand(), a.workspaceDiffCommand(), a.workspaceApplyCommand(), remove)
	return cmd
}

// withWorkspaces needs no server, since reviews are in the data directory.
func (a *app) withWorkspaces(ctx context.Context, use func(core) error) error {
	if _, err := a.findServer(control.OperatorKey, 0); !errors.Is(err, errNoServer) {
		reached, err := a.serverOrEmbedded(ctx, hostFlags{})
		if err != nil {
			return err
		}
		defer reached.release()
		return use(reached)
	}
	embedded, err := server.EmbedWithoutNode(ctx, server.Options{Dirs: a.dirs, Policy: policy.Default(), Log: newLog(slog.LevelWarn)})
	if err != nil {
		return err
	}
	return errors.Join(use(core{client: embedded.Client(control.OperatorKey), approver: embedded.Client(control.AdminKey)}), embedded.Close())
}

// workspaceFlags describe a workspace's sandbox.
type workspaceFlags struct {
	choices
	request control.WorkspaceRequest
	timeout durationFlag
}

func (f *workspaceFlags) add(flags *pflag.FlagSet) {
	f.request.Env, f.request.Metadata = map[string]string{}, map[string]string{}
	flags.StringVar(&f.request.Template, "template", "", "the template, which needs git and tar (default base)")
	flags.StringVar(&f.profile, "profile", "", "the policy's profile")
	flags.StringVar(&f.cpus, "cpus", "", "how many `cores`' worth of CPU time (default: the profile's)")
	flags.StringVar(&f.memory, "memory", "", "the memory `limit`, such as 2GiB (default: the profile's)")
	flags.Var(&f.timeout, "timeout", "how long the sandbox runs (default 1h)")
	flags.VarP(envFlag(f.request.Env), "env", "e", "set a variable; without a value, pass on this shell's")
	flags.Var(pairsFlag(f.request.Metadata), "metadata", "label the sandbox")
	flags.StringSliceVar(&f.request.Allow, "allow", nil, "let it reach `HOST`, if the profile lets callers")
	flags.BoolVar(&f.request.Packages, "allow-packages", false, "let it reach this host's package mirrors")
}

func namesFolder(repository string) bool {
	_, err := os.Stat(repository)
	return err == nil || strings.Contains(repository, "/")
}

// create takes a folder, or else the name of a repository in the policy.
func (f workspaceFlags) create(ctx context.Context, client *apiclient.Client, args []string) (created control.Workspace, err error) {
	request := f.request
	if request.Repository, request.Seconds = ".", time.Duration(f.timeout).Seconds(); len(args) > 0 {
		request.Repository = args[0]
	}
	if namesFolder(request.Repository) {
		if request.Repository, err = filepath.Abs(request.Repository); err != nil {
			return created, err
		}
	}
	maps.Copy(request.Metadata, f.metadata())
	if created, err = client.CreateWorkspace(ctx, request); err != nil {
		return created, err
	}
	if left := created.LeftOut; len(left) > 0 {
		warn("left out, as untracked credentials or repositories: %s", strings.Join(left[:min(len(left), mostLeftOut)], ", "))
		if len(left) > mostLeftOut {
			warn("and %d more, which \"caisson workspace ls --json\" lists", len(left)-mostLeftOut)
		}
	}
	for _, notice := range created.Notices {
		warn("%s", notice)
	}
	return created, nil
}

func (a *app) workspaceCreateCommand() *cobra.Command {
	var f workspaceFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use: "create [FOLDER | NAME]", Short: "Copy a repository into a new sandbox on the server, and print its ID", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.findServer(control.OperatorKey, 0)
			if errors.Is(err, errNoServer) {
				return fmt.Errorf("%w; \"caisson workspace run\" needs none", err)
			} else if err != nil {
				return err
			}
			created, err := f.create(cmd.Context(), client, args)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(created)
			}
			_, err = fmt.Println(printable(created.ID))
			return err
		},
	}
	f.add(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (a *app) workspaceRunCommand() *cobra.Command {
	var f workspaceFlags
	var host hostFlags
	var to applyFlags
	var apply bool
	cmd := &cobra.Command{
		Use: "run [FOLDER | NAME] -- COMMAND...", Short: "Run one command in a copy of a repository, and keep its changes for review; needs no server",
		RunE: func(cmd *cobra.Command, args []string) error {
			dash := cmd.ArgsLenAtDash()
			if dash < 0 || dash > 1 || dash == len(args) {
				return failure(errors.New("say what to run after --, as in \"caisson workspace run . -- make fix\"")).report()
			}
			reached, err := a.serverOrEmbedded(cmd.Context(), host)
			if err != nil {
				return failure(err).report()
			}
			defer reached.release()
			t := newTask(cmd.Context(), reached.client, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr))
			created, err := f.create(t.ctx, reached.client, args[:dash])
			if err == nil {
				t.sandbox, err = reached.client.Open(t.ctx, created.ID)
			}
			if err != nil {
				return t.conclude(nil, err).report()
			}
			if reached.approver != nil {
				go t.watchApprovals(reached.approver)
			}
			command := apiclient.Command{Argv: args[dash:], Dir: created.Folder}
			if reached.embedded != nil {
				// The sandbox cannot be paused at its end, so the command must leave time for the review.
				left := time.Until(t.sandbox.EndAt)
				command.Timeout = left - min(left/4, reviewTime)
			}
			ran := t.conclude(t.run(command))
			// Even after Ctrl-C, since the work would else be lost.
			review, err := t.lastReview(cmd.Context(), created)
			if err == nil { // else a server keeps the sandbox, for another try
				t.kill()
				err = t.offer(created.ID, review, apply && ran.Status == 0, to)
			}
			if err != nil {
				warn("workspace %s: %v", created.ID, err)
				if ran.Status == 0 {
					ran.Status = statusRefused
				}
			}
			return ran.report()
		},
	}
	f.add(cmd.Flags())
	host.add(cmd.Flags())
	to.add(cmd.Flags())
	cmd.Flags().BoolVar(&apply, "apply", false, "apply the changes unread if the command succeeds; held ones still need approval")
	return cmd
}

// lastReview is for a sandbox in which nobody is left to remove a repository that cannot come back.
func (t *task) lastReview(ctx context.Context, w control.Workspace) (control.Review, error) {
	review, err := t.client.ReviewWorkspace(ctx, w.ID)
	if err == nil {
		return review, nil
	}
	_, failed := t.sandbox.Run(ctx, apiclient.Command{Argv: workspace.FlattenCommand(w.Folder), Timeout: reviewTime}, func(event e2b.ProcessEvent) (err error) {
		if event.Data != nil {
			_, err = t.stderr.Write(event.Data.Stderr)
		}
		return err
	})
	if failed != nil {
		return review, err
	}
	return t.client.ReviewWorkspace(ctx, w.ID)
}

// offer ends a run: it applies the review, or says how to.
func (t *task) offer(id string, review control.Review, apply bool, to applyFlags) error {
	if len(review.Changes) == 0 {
		warn("nothing has changed")
		return t.client.RemoveWorkspace(context.WithoutCancel(t.ctx), id)
	}
	printChanges(os.Stderr, review)
	if !apply {
		warn("read the changes with \"caisson workspace diff %s\", then \"caisson workspace apply %[1]s\"", id)
		return nil
	}
	to.request.Review = review.ID
	return t.apply(id, to)
}

func (a *app) workspaceListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List them", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withWorkspaces(cmd.Context(), func(reached core) error {
				all, err := reached.client.Workspaces(cmd.Context())
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(all)
				}
				rows := [][]string{{"ID", "SANDBOX", "PRINCIPAL", "AGE", "REPOSITORY", "BRANCHES"}}
				for _, w := range all {
					var branches []string
					for _, applied := range w.Applied {
						branches = append(branches, applied.Branch)
					}
					rows = append(rows, []string{w.ID, string(w.State), w.Principal, wholeSeconds(time.Since(w.CreatedAt)), w.Repository, strings.Join(branches, ", ")})
				}
				return printTable(rows)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
