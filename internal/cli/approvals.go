package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// waiting is an approval, and the server or the run that holds it.
type waiting struct {
	control.Approval
	holder *apiclient.Client
}

// waitingApprovals asks the server, and each command that runs without one.
func (a *app) waitingApprovals(ctx context.Context) (all []waiting, err error) {
	add := func(holder *apiclient.Client) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		approvals, err := holder.Approvals(ctx)
		for _, approval := range approvals {
			all = append(all, waiting{approval, holder})
		}
		return err
	}
	if client, err := a.findServer(control.AdminKey, 0); err == nil {
		if err := add(client); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, errNoServer) {
		return nil, err
	}
	for _, name := range a.dirs.Runs() {
		dial := func(context.Context, string, string) (net.Conn, error) { return a.dirs.DialRun(name) }
		_ = add(&apiclient.Client{URL: "http://run", Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}) // it may have just ended
	}
	slices.SortFunc(all, func(a, b waiting) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return all, nil
}

// approvalCommand returns a command that acts on the approval of one ID.
func (a *app) approvalCommand(use, short string, act func(context.Context, waiting) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			all, err := a.waitingApprovals(cmd.Context())
			if i := slices.IndexFunc(all, func(w waiting) bool { return w.ID == args[0] }); i >= 0 {
				return act(cmd.Context(), all[i])
			}
			if err == nil {
				err = fmt.Errorf("no approval %q is waiting: it was answered, it expired, or its client left", args[0])
			}
			return err
		},
	}
}

func (a *app) approvalsCommand() *cobra.Command {
	var asJSON, raw bool
	var duration durationFlag
	var reason string
	list := func(cmd *cobra.Command, _ []string) error {
		all, err := a.waitingApprovals(cmd.Context())
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(append([]waiting{}, all...))
		}
		rows := [][]string{{"ID", "SANDBOX", "REQUESTER", "EXPIRES IN", "ACTION"}}
		for _, w := range all {
			rows = append(rows, []string{w.ID, w.Sandbox, w.Requester, wholeSeconds(time.Until(w.ExpiresAt)), w.Summary})
		}
		return printTable(rows)
	}
	cmd := &cobra.Command{Use: "approvals", Short: "List and answer the actions that wait for a person", Args: cobra.NoArgs, RunE: list}
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List them", Args: cobra.NoArgs, RunE: list}
	for _, lister := range []*cobra.Command{cmd, ls} {
		lister.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	}

	show := a.approvalCommand("show ID", "Show exactly what would be sent", func(ctx context.Context, w waiting) error {
		if raw {
			return w.copyBody(ctx, forGuestOutput(os.Stdout), w.BodySize)
		}
		return w.show(ctx, os.Stdout, w.BodySize)
	})
	show.Flags().BoolVar(&raw, "body", false, "write only the body, byte for byte")
	approve := a.approvalCommand("approve ID", "Let it go ahead", func(ctx context.Context, w waiting) error {
		return w.holder.Answer(ctx, w.ID, admin.Answer{Approve: new(true), Seconds: time.Duration(duration).Seconds()})
	})
	approve.Flags().Var(&duration, "for", "also allow the same action in that sandbox for this long (default: once)")
	deny := a.approvalCommand("deny ID", "Refuse it", func(ctx context.Context, w waiting) error {
		return w.holder.Answer(ctx, w.ID, admin.Answer{Approve: new(false), Reason: reason})
	})
	deny.Flags().StringVar(&reason, "reason", "", "`words` for the code that asked")
	cmd.AddCommand(ls, show, approve, deny)
	return cmd
}

func (w waiting) copyBody(ctx context.Context, to io.Writer, most int64) error {
	body, err := w.holder.ApprovalBody(ctx, w.ID)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.CopyN(to, body, min(most, w.BodySize))
	return err
}

// show prints an action, with at most so many bytes of its body.
func (w waiting) show(ctx context.Context, to io.Writer, most int64) error {
	fmt.Fprintf(to, "%s\nSandbox %s of %s, under %s. It expires in %s.\n\n",
		printable(w.Summary), w.Sandbox, w.Requester, printable(w.Rule), wholeSeconds(time.Until(w.ExpiresAt)))
	quoted := &quotingWriter{to: to}
	_, err := quoted.Write(append(w.Head, '\n'))
	if err == nil && w.BodySize > 0 {
		err = w.copyBody(ctx, quoted, most)
	}
	quoted.finish()
	if w.BodySize > most {
		fmt.Fprintf(to, "%d more bytes are not shown: \"caisson approvals show %s\" has them all.\n", w.BodySize-most, w.ID)
	}
	if w.BodySize > 0 {
		fmt.Fprintf(to, "The body has %d bytes, and the SHA-256 %s.\n", w.BodySize, w.BodySHA256)
	}
	return err
}

// quotingWriter shows every byte of a guest's, behind a bar that no line of
// Caisson's own starts with.
type quotingWriter struct {
	to      io.Writer
	held    []byte
	midLine bool
}

func (q *quotingWriter) Write(p []byte) (int, error) {
	q.held = append(q.held, p...)
	return len(p), q.flush(utf8.FullRune)
}

func (q *quotingWriter) finish() {
	_ = q.flush(func([]byte) bool { return true }) // what the caller prints next fails too
	if q.midLine {
		fmt.Fprintln(q.to)
	}
}

func (q *quotingWriter) flush(whole func([]byte) bool) error {
	var out strings.Builder
	for len(q.held) > 0 && whole(q.held) {
		r, size := utf8.DecodeRune(q.held)
		if !q.midLine {
			out.WriteString("| ")
		}
		switch q.midLine = r != '\n'; {
		case r == '\n':
			out.WriteByte('\n')
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, q.held[0])
		default:
			out.WriteString(printable(string(r)))
		}
		q.held = q.held[size:]
	}
	_, err := io.WriteString(q.to, out.String())
	return err
}
