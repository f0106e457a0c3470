package guest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	systemBundle = "/etc/ssl/certs/ca-certificates.crt"
	// addedBundle is where update-ca-certificates finds them again, if it rewrites the other.
	addedBundle = "/usr/local/share/ca-certificates/caisson.crt"
)

// trustVariables reach the clients that bring a bundle of their own.
var trustVariables = map[string]string{
	"SSL_CERT_FILE": systemBundle, "REQUESTS_CA_BUNDLE": systemBundle, "PIP_CERT": systemBundle, "AWS_CA_BUNDLE": systemBundle,
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": systemBundle, "NODE_EXTRA_CA_CERTS": addedBundle,
}

// openSettingsRoot returns the root as the agent alone has it: writable, even
// once the guest's own mount of it is not.
func openSettingsRoot(scratch string) (*os.Root, error) {
	if err := unix.Mount("/", scratch, "", unix.MS_BIND, ""); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(scratch)
	return root, errors.Join(err, unix.Unmount(scratch, unix.MNT_DETACH))
}

func (a *agent) writeSetting(name string, content []byte) error {
	name = strings.TrimPrefix(name, "/")
	if err := a.settingsRoot.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return a.settingsRoot.WriteFile(name, content, 0o644)
}

// configure writes the files of a Setup, and adds the certificates that the image lacks.
func (a *agent) configure(setup wire.Setup) error {
	for name, content := range setup.Files {
		if err := a.writeSetting(name, []byte(content)); err != nil {
			return err
		}
	}
	if setup.Trust == "" {
		return nil
	}
	bundle, err := os.ReadFile(systemBundle)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	added := missingCertificates(bundle, []byte(setup.Trust))
	a.setEnv(trustVariables)
	return errors.Join(a.writeSetting(addedBundle, added), a.writeSetting(systemBundle, append(append(bundle, '\n'), added...)))
}

func missingCertificates(bundle, wanted []byte) (missing []byte) {
	end := []byte("-----END CERTIFICATE-----\n")
	have := map[string]bool{}
	for certificate := range bytes.SplitAfterSeq(bundle, end) {
		have[string(bytes.TrimSpace(certificate))] = true
	}
	for certificate := range bytes.SplitAfterSeq(wanted, end) {
		if !have[string(bytes.TrimSpace(certificate))] {
			missing = append(missing, certificate...)
		}
	}
	return missing
}
