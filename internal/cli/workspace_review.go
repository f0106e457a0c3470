package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

func (a *app) workspaceDiffCommand() *cobra.Command {
	var onlyFiles, asJSON bool
	show := func(ctx context.Context, client *apiclient.Client, id string) error {
		review, err := client.ReviewWorkspace(ctx, id)
		if err != nil {
			return err
		}
		switch {
		case asJSON:
			return printJSON(review)
		case onlyFiles:
			printChanges(os.Stdout, review)
			return nil
		}
		patch, err := client.WorkspacePatch(ctx, id, review.ID)
		if err != nil {
			return err
		}
		defer patch.Close()
		if term.IsTerminal(int(os.Stdout.Fd())) {
			err = printPatch(os.Stdout, patch)
		} else {
			_, err = io.Copy(os.Stdout, patch)
		}
		if err == nil {
			printChanges(os.Stderr, review)
		}
		return err
	}
	cmd := &cobra.Command{
		Use: "diff ID", Short: "Show what the sandbox has changed, as a patch", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withWorkspaces(cmd.Context(), func(reached core) error { return show(cmd.Context(), reached.client, args[0]) })
		},
	}
	cmd.Flags().BoolVar(&onlyFiles, "stat", false, "list only the files")
	cmd.Flags().BoolVar(&asJSON, "json", false, "list only the files, as JSON")
	return cmd
}

// printPatch shows every character that could hide or reorder text as an escape.
func printPatch(to io.Writer, patch io.Reader) error {
	out := bufio.NewWriter(to)
	err := workspace.ForReading(patch, func(piece []byte) (err error) {
		for len(piece) > 0 && err == nil {
			r, size := utf8.DecodeRune(piece)
			switch {
			case r == '\n' || r == '\t':
				err = out.WriteByte(byte(r))
			case r == utf8.RuneError && size == 1:
				_, err = fmt.Fprintf(out, `\x%02x`, piece[0])
			default:
				_, err = out.WriteString(printable(string(r)))
			}
			piece = piece[size:]
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func printChanges(to io.Writer, review control.Review) {
	for line := range strings.Lines(review.Message) {
		fmt.Fprintln(to, "|", printable(strings.TrimSuffix(line, "\n")))
	}
	for _, change := range review.Changes {
		fmt.Fprintln(to, printable(change.String()))
	}
	fmt.Fprintf(to, "Review %s. Files changed: %d, held for approval: %d.\n", printable(review.ID), len(review.Changes), len(review.Held()))
	if review.Stale {
		fmt.Fprintln(to, "The sandbox is not running here, so this is the last review that was made of it.")
	}
}

type applyFlags struct {
	request control.ApplyRequest
	asJSON  bool
}

func (f *applyFlags) add(flags *pflag.FlagSet) {
	flags.StringVarP(&f.request.Branch, "branch", "b", "", "the new branch's `name` (default caisson/ID)")
	flags.StringVar(&f.request.Worktree, "worktree", "", "the new `folder` for it (default: in REPOSITORY.worktrees)")
	flags.StringVarP(&f.request.Message, "message", "m", "", "the commit's message (default: those of the sandbox's commits)")
}

func (a *app) workspaceApplyCommand() *cobra.Command {
	var f applyFlags
	cmd := &cobra.Command{
		Use: "apply ID", Short: "Put the changes that diff last showed on a new branch, in a worktree of its own", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withWorkspaces(cmd.Context(), func(reached core) error {
				w, err := reached.client.Workspace(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				if f.request.Review == "" && w.Review == "" {
					return fmt.Errorf("only what has been reviewed is applied: run \"caisson workspace diff %s\" first", w.ID)
				} else if f.request.Review == "" {
					f.request.Review = w.Review
				}
				t := newTask(cmd.Context(), reached.client, os.Stdout, os.Stderr)
				defer t.giveUp(nil)
				if t.sandbox = (&apiclient.Sandbox{Sandbox: e2b.Sandbox{SandboxID: w.ID}}); reached.approver != nil {
					go t.watchApprovals(reached.approver)
				}
				if term.IsTerminal(int(os.Stdin.Fd())) {
					go t.readAnswers()
				}
				return t.apply(w.ID, f)
			})
		},
	}
	f.add(cmd.Flags())
	cmd.Flags().StringVar(&f.request.Review, "review", "", "the review's `ID` (default: the last that this key was shown)")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

// readAnswers is for a task with no command, whose input would else bring them.
func (t *task) readAnswers() {
	for line := make([]byte, 256); ; {
		n, err := os.Stdin.Read(line)
		if t.takeAnswer(line[:n]); err != nil {
			return
		}
	}
}

func (t *task) apply(id string, f applyFlags) (err error) {
	if f.request.Worktree != "" {
		if f.request.Worktree, err = filepath.Abs(f.request.Worktree); err != nil {
			return err
		}
	}
	applied, err := t.client.ApplyWorkspace(t.ctx, id, f.request)
	if err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(applied)
	}
	warn("review %s is on the branch %s", applied.Review, applied.Branch)
	if applied.Worktree != "" {
		_, err = fmt.Println(printable(applied.Worktree))
	}
	return err
}
