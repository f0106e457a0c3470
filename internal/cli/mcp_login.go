package cli

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/mcp/oauth"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (a *app) mcpLoginCommand() *cobra.Command {
	config := oauth.Config{Anew: true}
	var keyFile, policyFile string
	var noBrowser bool
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Log in to a remote MCP server, for the gateway",
		Long: `Log in to a remote MCP server with OAuth, for the gateway.

It finds the server's identity provider, registers there unless you pass --client-id, and
sends you to its login page. A client's secret is read from $` + clientSecretVariable + `.
The tokens are sealed in the data directory, where the gateway finds and renews them.`,
		Example: `  caisson mcp login https://mcp.example.com/mcp
  ` + clientSecretVariable + `=… caisson mcp login https://mcp.example.com/mcp --client-id robot --client-credentials`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if config.URL, config.Store = args[0], oauth.NewStore(a.dirs); config.ClientID != "" {
				config.ClientSecret = os.Getenv(clientSecretVariable)
			}
			if config.ClientKey, err = readClientKey(keyFile); err != nil {
				return fmt.Errorf("--client-key: %w", err)
			}
			if config.HTTP, err = loginClient(policyFile, config); err != nil {
				return err
			}
			config.Browse = func(page string) {
				warn("log in at this page:\n\n%s\n", page)
				if !noBrowser {
					openBrowser(page)
				}
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			return logIn(ctx, config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.ClientID, "client-id", "", "the `ID` of a client that you have registered at the identity provider")
	flags.StringVar(&keyFile, "client-key", "", "a PEM `file` with that client's private key, in place of a secret")
	flags.StringVar(&config.MetadataURL, "client-metadata", "", "the `URL` of your client ID metadata document, for a provider that takes one")
	flags.BoolVar(&config.ClientCredentials, "client-credentials", false, "log in as the client itself, with no person")
	flags.StringVar(&config.Issuer, "issuer", "", "refuse any identity provider but the one at this `URL`")
	flags.StringSliceVar(&config.Scopes, "scope", nil, "the `scopes` to ask for (default: those that the server names)")
	flags.IntVar(&config.CallbackPort, "port", 0, "the `port` in the redirect to http://127.0.0.1:PORT/callback (default: any)")
	flags.BoolVar(&noBrowser, "no-browser", false, "only print the login page's address")
	flags.StringVar(&policyFile, "policy", "", "the policy `file`, for its proxy and certificates")
	return cmd
}

// loginClient lets only the hosts that the user has named be private ones. The rest come from the server's documents.
func loginClient(policyFile string, config oauth.Config) (*http.Client, error) {
	rules, err := policy.Load(policyFile)
	if err != nil {
		return nil, err
	}
	dialer, err := dial.New(rules.Outside)
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: dialer.Login(config.URL, config.Issuer)}, nil
}

func logIn(ctx context.Context, config oauth.Config) error {
	authorized, err := oauth.NewClient(config)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	web := &http.Client{Transport: failFast{authorized, fail}}
	transport := &mcp.StreamableClientTransport{Endpoint: config.URL, HTTPClient: web, DisableStandaloneSSE: true, MaxRetries: -1}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "caisson", Version: version}, nil).Connect(ctx, transport, nil)
	if err == nil {
		defer session.Close()
		// Some servers ask for a token only now.
		if offered := session.InitializeResult().Capabilities; offered != nil && offered.Tools != nil {
			_, err = session.ListTools(ctx, nil)
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && !authorized.HasToken():
		return fmt.Errorf("%s asks for no login, and does not answer as an MCP server on streamable HTTP: %w", config.URL, err)
	case err != nil:
		return fmt.Errorf("the login is stored, but the server does not answer with it: %w", err)
	case authorized.HasToken():
		fmt.Println("Logged in to", printable(config.URL))
	default:
		fmt.Println(printable(config.URL), "asks for no login")
	}
	return nil
}

// failFast ends a login at its first failure. The SDK would try another revision, and ask the person again.
type failFast struct {
	next http.RoundTripper
	fail context.CancelCauseFunc
}

func (f failFast) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil {
		f.fail(err)
	}
	return response, err
}

func readClientKey(file string) (crypto.Signer, error) {
	if file == "" {
		return nil, nil
	}
	encoded, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(encoded); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, errors.New(`it has no PRIVATE KEY in PKCS #8, such as "openssl pkey" writes`)
}

// openBrowser does nothing on a machine that has none.
func openBrowser(page string) {
	program := strings.Fields(os.Getenv("BROWSER"))
	if len(program) == 0 {
		program = []string{"xdg-open"}
	}
	go func() { _ = exec.Command(program[0], append(program[1:], page)...).Run() }()
}

func (a *app) mcpLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logout URL",
		Short: "Forget the login to a remote MCP server",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			authorized, err := oauth.NewClient(oauth.Config{URL: args[0], HTTP: new(http.Client), Store: oauth.NewStore(a.dirs)})
			if err != nil {
				return err
			}
			found, err := authorized.Forget(cmd.Context())
			if err == nil && !found {
				return fmt.Errorf("there is no login to %s", args[0])
			}
			return err
		},
	}
}
