package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

func (a *app) secretCommand() *cobra.Command {
	list := a.dataCommand("ls", "List the secrets, without their values", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		secrets, err := client.Secrets(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "PLACE", "HOSTS", "VERSION", "UPDATED"}}
		for _, s := range secrets {
			place, hosts := describeBinding(s)
			rows = append(rows, []string{s.Name, place, hosts, fmt.Sprint(s.Version), s.UpdatedAt.Local().Format(time.DateTime)})
		}
		return printTable(rows)
	})
	remove := a.dataCommand("rm NAME", "Remove a secret", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		return client.DeleteSecret(ctx, args[0])
	})
	list.Aliases, remove.Aliases = []string{"list"}, []string{"delete"}
	return group("secret", "Manage the secrets that the broker adds to sandboxes' requests", a.secretSetCommand(), list, remove)
}

func describeBinding(s control.SecretInfo) (place, hosts string) {
	if s.Binding == nil {
		return "a caller's header rules", "any that the caller names"
	}
	place, hosts = strings.TrimSpace(string(s.Binding.Place)+" "+s.Binding.Field+s.Binding.User), "those of the rules that name it"
	if len(s.Binding.Hosts) > 0 {
		hosts = strings.Trim(fmt.Sprint(s.Binding.Hosts), "[]")
	}
	return place, hosts
}

func (a *app) secretSetCommand() *cobra.Command {
	var binding secret.Binding
	var hosts []string
	var fromEnv string
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Store a secret, which can never be read back",
		Long: `Store a secret, which can never be read back. Its value is read from stdin, or asked for.

A rule of the policy that has "secret: NAME" then adds it to requests: as a bearer token,
unless a flag names another place. Sandboxes get only a handle, in the variable NAME.`,
		Example: `  caisson secret set example-token --host api.example.com < token.txt
  caisson secret set git-token --host git.example.com --basic x-access-token --from-env GIT_TOKEN`,
		Aliases: []string{"add", "create"},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give just the secret's name; its value is read from stdin, so that it stays out of the shell's history")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := completeBinding(cmd, &binding, hosts); err != nil {
				return err
			}
			request := admin.SecretRequest{Binding: binding}
			if request.Value, err = readSecret(args[0], fromEnv); err != nil {
				return err
			}
			return a.withData(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error {
				stored, err := client.SetSecret(ctx, args[0], request)
				if err == nil {
					fmt.Printf("Stored %s, version %d. A rule with \"secret: %[1]s\" uses it, and sandboxes find its handle in $%[3]s.\n",
						stored.Name, stored.Version, binding.Variables(stored.Name)[0])
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&hosts, "host", nil, "the only `hosts` that it may go to (default: those of the rules that name it)")
	flags.StringVar(&fromEnv, "from-env", "", "take the value from this `variable`")
	flags.StringVar(&binding.Env, "env", "", "the guest's `variable` for the handle (default: the name in capitals)")
	flags.StringVar(&binding.Field, string(secret.Header), "", "send it in the header of this `name`")
	flags.StringVar(&binding.Prefix, "prefix", "", "with --header, the `text` before the value")
	flags.StringVar(&binding.Field, string(secret.Query), "", "send it in the query parameter of this `name`")
	flags.StringVar(&binding.User, string(secret.Basic), "", "send it as the password of this `user` in Basic auth, as git does")
	flags.StringVar(&binding.User, string(secret.Postgres), "", "log in to PostgreSQL as this `user`")
	flags.StringVar(&binding.User, string(secret.SigV4), "", "sign for AWS with this access key `ID`; a second line of the value is a session token")
	flags.StringVar(&binding.Region, "region", "", "with --sigv4, the `region` (default: the one that the client signs for)")
	flags.StringVar(&binding.Service, "service", "", "with --sigv4, the `service` (default: the one that the client signs for)")
	flags.StringVar(&binding.User, string(secret.OAuth), "", "mint OAuth client-credentials tokens with this client `ID`")
	flags.StringVar(&binding.TokenURL, "token-url", "", "with --oauth, the provider's token `URL`")
	flags.StringSliceVar(&binding.Scopes, "scope", nil, "with --oauth, the `scopes` to ask for")
	return cmd
}

func completeBinding(cmd *cobra.Command, binding *secret.Binding, hosts []string) error {
	binding.Place = secret.Bearer
	for _, place := range []secret.Place{secret.Header, secret.Query, secret.Basic, secret.Postgres, secret.SigV4, secret.OAuth} {
		if !cmd.Flags().Changed(string(place)) {
			continue
		}
		if binding.Place != secret.Bearer {
			return fmt.Errorf("a secret has one place: give --%s or --%s, not both", binding.Place, place)
		}
		binding.Place = place
	}
	for flag, place := range map[string]secret.Place{
		"prefix": secret.Header, "region": secret.SigV4, "service": secret.SigV4, "token-url": secret.OAuth, "scope": secret.OAuth,
	} {
		if cmd.Flags().Changed(flag) && binding.Place != place {
			return fmt.Errorf("--%s goes with --%s", flag, place)
		}
	}
	for _, host := range hosts {
		pattern, err := netaddr.ParsePattern(host)
		if err != nil {
			return fmt.Errorf("--host: %w", err)
		}
		binding.Hosts = append(binding.Hosts, pattern)
	}
	return nil
}

func readSecret(name, variable string) (string, error) {
	if variable != "" {
		if os.Getenv(variable) == "" {
			return "", fmt.Errorf("%s is not set here", variable)
		}
		return os.Getenv(variable), nil
	}
	var value []byte
	var err error
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		fmt.Fprintf(os.Stderr, "The value of %s: ", printable(name))
		value, err = term.ReadPassword(fd)
		fmt.Fprintln(os.Stderr)
	} else {
		value, err = io.ReadAll(io.LimitReader(os.Stdin, 2*secret.MaxValue))
	}
	// Editors and shells add these, and no credential has them.
	text := strings.TrimPrefix(strings.ReplaceAll(string(value), "\r\n", "\n"), "\uFEFF")
	if err == nil && (!utf8.ValidString(text) || strings.Contains(text, "\x00")) {
		err = errors.New("the value is not UTF-8 text; was its file saved as UTF-16?")
	}
	return strings.TrimRight(text, "\r\n"), err
}
