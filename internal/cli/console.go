package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// browserPatience is how long the command stays, so that a browser has started before it ends.
const browserPatience = 500 * time.Millisecond

func (a *app) consoleCommand() *cobra.Command {
	var open bool
	cmd := a.serverCommand("console", "Print a one-time link that signs a browser in to the web console", 0,
		func(ctx context.Context, client *apiclient.Client, _ []string) error {
			link, err := client.SignInLink(ctx)
			if err != nil {
				return err
			}
			// After the #, so that no proxy and no log sees it.
			page := printable(strings.TrimSuffix(cmp.Or(link.URL, client.URL), "/") + control.ConsolePath + "#link=" + link.Code)
			fmt.Println(page)
			if term.IsTerminal(int(os.Stdout.Fd())) {
				warn("this link signs one browser in, until %s", link.ExpiresAt.Local().Format(time.TimeOnly))
			}
			if open && strings.HasPrefix(page, "http") {
				openBrowser(page)
				time.Sleep(browserPatience)
			}
			return nil
		})
	cmd.Long = `Print a link that signs one browser in to the web console, within five minutes. The session is
that of the data directory's admin key, or of $CAISSON_API_KEY if $CAISSON_URL is set.`
	cmd.Flags().BoolVar(&open, "open", false, "also open it in $BROWSER, or the desktop's; other accounts on this machine can see its arguments")
	return cmd
}
