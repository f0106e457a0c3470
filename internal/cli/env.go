package cli

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/cafile"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// envPatience lets "caisson serve &" be followed at once by "caisson env".
const envPatience = 3 * time.Second

func (a *app) envCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "env",
		Short:   "Print the export lines that aim E2B's SDKs at the server",
		Example: `  eval "$(caisson env)"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.findServer(control.AgentKey, envPatience)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), 30*time.Second)
			defer cancel()
			status, err := client.Status(ctx)
			if err != nil {
				return err
			}
			if status.Caller.Role != control.Agent {
				return fmt.Errorf("%s is an %s key, and only an agent key is for an agent's environment", keyVariable, status.Caller.Role)
			}
			url := strings.TrimSuffix(client.URL, "/")
			_, authority, _ := strings.Cut(url, "://")
			trust, err := a.trustVariables()
			if err != nil {
				return err
			}
			for _, pair := range append([][2]string{
				{"E2B_API_URL", url}, {"E2B_SANDBOX_URL", url}, {"E2B_VOLUME_API_URL", url},
				// So that nothing that a client derives from it leads to E2B's own service.
				{"E2B_DOMAIN", strings.Replace(authority, "127.0.0.1", "localhost", 1)},
				{"E2B_API_KEY", client.Key},
			}, trust...) {
				fmt.Printf("export %s=%s\n", pair[0], shellQuote(pair[1]))
			}
			return nil
		},
	}
}

// trustVariables has each SDK trust the private authority that this command was given, if any.
func (a *app) trustVariables() ([][2]string, error) {
	file := os.Getenv(cafile.Variable)
	if file == "" {
		if os.Getenv(urlVariable) == "" && a.dirs.Announced().PrivateCA {
			warn("this host does not trust the server's certificate, and nor will the SDKs: set %s to its authority's file, and run this again", cafile.Variable)
		}
		return nil, nil
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	trusting, err := dial.New(policy.Outside{Proxy: "none", CAFile: file})
	if err != nil {
		return nil, fmt.Errorf("%s must name a file of PEM certificates: %w", cafile.Variable, err)
	}
	// SSL_CERT_FILE takes the place of the host's authorities, so it has those too.
	all := trusting.Trusted()
	bundle := filepath.Join(a.dirs.Cache, "trust", fmt.Sprintf("%.8x.pem", sha256.Sum256(all)))
	if err := os.MkdirAll(filepath.Dir(bundle), 0o755); err != nil {
		return nil, err
	}
	return [][2]string{{cafile.Variable, file}, {"NODE_EXTRA_CA_CERTS", bundle}, {"SSL_CERT_FILE", bundle}}, renameio.WriteFile(bundle, all, 0o644)
}

func shellQuote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
