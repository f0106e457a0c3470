package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
)

const (
	followPause = 250 * time.Millisecond
	// shownDetails is how many characters of an event's details a line for people has.
	shownDetails = 400
)

// auditFlags are what tail and query share.
type auditFlags struct {
	team, sandbox, action, principal, source string
	json                                     bool
	// damaged counts the records met that are not as they were signed.
	damaged int
}

func (f *auditFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.team, "team", "", teamFlagUsage)
	flags.StringVar(&f.sandbox, "sandbox", "", "only this sandbox's events")
	flags.StringVar(&f.action, "action", "", "only this action, or a family such as egress")
	flags.StringVar(&f.principal, "principal", "", "only the events under keys of this `name`")
	flags.StringVar(&f.source, "source", "", "only what is the word of the host, the guest or the kernel")
	flags.BoolVar(&f.json, "json", false, "print each event whole, as a line of JSON with its index")
}

func (f *auditFlags) query() url.Values {
	return url.Values{"team": {f.team}, "sandbox": {f.sandbox}, "action": {f.action}, "principal": {f.principal}, "source": {f.source}}
}

func (a *app) auditTailCommand() *cobra.Command {
	var f auditFlags
	var count int
	var follow bool
	cmd := a.auditReader("tail", "Print the latest events", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		if count < 0 || count > control.MaxAuditPage {
			return fmt.Errorf("--lines is from 0 to %d; \"caisson audit query\" prints any number", control.MaxAuditPage)
		}
		query := f.query()
		query.Set("last", "true")
		query.Set("limit", strconv.Itoa(count))
		page, err := f.printPage(ctx, client, query)
		for query = f.query(); follow && err == nil; page, err = f.printPage(ctx, client, query) {
			if query.Set("from", fmt.Sprint(page.Next)); !page.More {
				time.Sleep(followPause)
			}
		}
		return f.conclude(err)
	})
	f.add(cmd.Flags())
	cmd.Flags().IntVarP(&count, "lines", "n", 20, "how many events")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on as events are added")
	return cmd
}

func (a *app) auditQueryCommand() *cobra.Command {
	var f auditFlags
	var since, until momentFlag
	var limit uint
	cmd := a.auditReader("query", "Print the events that match, oldest first", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		query := f.query()
		for name, moment := range map[string]momentFlag{"since": since, "until": until} {
			if moment != "" {
				query.Set(name, string(moment))
			}
		}
		for left := cmp.Or(limit, ^uint(0)); ; {
			query.Set("limit", fmt.Sprint(min(left, control.MaxAuditPage)))
			page, err := f.printPage(ctx, client, query)
			if left -= uint(len(page.Records)); err != nil || !page.More || left == 0 {
				return f.conclude(err)
			}
			query.Set("from", fmt.Sprint(page.Next))
		}
	})
	f.add(cmd.Flags())
	cmd.Flags().Var(&since, "since", "from this time, date, or duration ago")
	cmd.Flags().Var(&until, "until", "up to this time, date, or duration ago")
	cmd.Flags().UintVar(&limit, "limit", 0, "at most this many (default: all)")
	return cmd
}

func (f *auditFlags) conclude(err error) error {
	if err == nil && f.damaged > 0 {
		return fmt.Errorf("%d records are not as they were signed; \"caisson audit verify\" says more", f.damaged)
	}
	return err
}

func (f *auditFlags) printPage(ctx context.Context, client *apiclient.Client, query url.Values) (control.AuditPage, error) {
	page, err := client.AuditEvents(ctx, query)
	if err != nil {
		return page, err
	}
	out := bufio.NewWriter(os.Stdout) // it keeps the first error
	for _, encoded := range page.Records {
		var record struct {
			Index int64
			Flaw  audit.Flaw
			Event audit.Stored
		}
		if err := json.Unmarshal(encoded, &record); err != nil {
			return page, err
		}
		if record.Flaw == audit.Damaged {
			f.damaged++
		}
		switch e := record.Event; {
		case f.json:
			_, _ = out.Write(printableJSON(string(encoded) + "\n"))
		case record.Flaw != "":
			fmt.Fprintf(out, "%d (%s)\n", record.Index, printable(string(record.Flaw)))
		default:
			details := fmt.Sprintf("%.*s", shownDetails, e.Details)
			if len(details) < len(e.Details) {
				details += "…"
			}
			fmt.Fprintln(out, printable(fmt.Sprintf("%d %s %-6s %s %s %s %s", record.Index, e.Time.Local().Format(time.DateTime+".000"),
				cmp.Or(e.Source, "-"), cmp.Or(e.Principal, "-"), cmp.Or(e.Sandbox, "-"), e.Action, details)))
		}
	}
	return page, out.Flush()
}
