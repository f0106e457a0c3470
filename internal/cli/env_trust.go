package cli

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/cafile"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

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
