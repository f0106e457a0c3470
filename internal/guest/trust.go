package guest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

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

// inSettingsRoot resolves a path's links, since an os.Root refuses absolute ones.
func inSettingsRoot(name string) string {
	name = path.Join("/", name)
	if resolved, err := filepath.EvalSymlinks(name); err == nil || name == "/" {
		return path.Join(".", resolved)
	}
	return path.Join(inSettingsRoot(path.Dir(name)), path.Base(name))
}

func (a *agent) writeSetting(name string, content []byte) error {
	name = inSettingsRoot(name)
	if _, err := a.settingsRoot.Readlink(name); err == nil {
		_ = a.settingsRoot.Remove(name) // it dangles
	}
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
	if a.isFirst(&a.trusting) {
		a.setEnv(trustVariables)
	}
	bundle, err := os.ReadFile(systemBundle)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	added := missingCertificates(bundle, []byte(setup.Trust))
	// A guest that has booted from saved files has both bundles already.
	if err := a.extendBundle(addedBundle, added); err != nil || len(added) == 0 {
		return err
	}
	return a.writeSetting(systemBundle, append(append(bundle, '\n'), added...))
}

// extendBundle adds the certificates that a bundle lacks, and makes one that is missing.
func (a *agent) extendBundle(name string, wanted []byte) error {
	bundle, err := os.ReadFile(name)
	missing := missingCertificates(bundle, wanted)
	if err == nil && len(missing) == 0 {
		return nil
	}
	return a.writeSetting(name, append(bundle, missing...))
}

func missingCertificates(bundle, wanted []byte) (missing []byte) {
	end := []byte("-----END CERTIFICATE-----\n")
	have := map[string]bool{}
	for certificate := range bytes.SplitAfterSeq(bundle, end) {
		have[string(bytes.TrimSpace(certificate))] = true
	}
	for certificate := range bytes.SplitAfterSeq(wanted, end) {
		if certificate = bytes.TrimSpace(certificate); len(certificate) > 0 && !have[string(certificate)] {
			missing = append(append(missing, certificate...), '\n')
		}
	}
	return missing
}
