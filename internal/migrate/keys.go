package migrate

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/cluster/keyring"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/durable"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

var (
	// deploymentKeys go into the database, and apiKeys into the fronts' folder.
	deploymentKeys = []string{control.VaultKey, control.AuthorityKey, control.WebhookKey, control.AuditKey}
	apiKeys        = []string{control.AdminKey, control.AgentKey}
)

func newKey() []byte { return []byte(rand.Text() + rand.Text()) }

// readKeys tells a key that has yet to be needed from one that is lost, in whose place the cluster would make another for good.
func (s *source) readKeys(ctx context.Context) error {
	s.keys = map[string][]byte{}
	for _, name := range slices.Concat(deploymentKeys, apiKeys) {
		path := s.dirs.KeyFile(name)
		if key, err := os.ReadFile(path); err == nil {
			s.keys[name] = key
		} else if exists(path) { // it may be a link to a store of secrets that is not mounted
			return fmt.Errorf("the machine has a key that cannot be read: %w", err)
		}
	}
	secrets, err := s.records.Count(ctx, "secrets")
	if _, made := s.keys[control.VaultKey]; secrets > 0 && !made {
		return fmt.Errorf("%s is missing, and nothing else opens the machine's secrets (%d): restore it, or start the server and delete them", s.dirs.KeyFile(control.VaultKey), secrets)
	}
	return err
}

// planKeyFiles sees to it that the fronts, which give the built-in keys the secrets in their files, leave them as they are.
func (m *migration) planKeyFiles() error {
	switch {
	case m.KeyDir == "":
		return errors.New("--keys must name a folder")
	case isWithin(m.KeyDir, m.From.Data):
		return errors.New("--keys must be outside the data directory, in which nothing is changed")
	case isWithin(m.KeyDir, m.VolumeDir):
		return errors.New("--keys must be outside --volumes, which every worker can read")
	}
	m.keyFiles = map[string]string{}
	switch _, err := keyring.ReadRoot(m.KeyDir); {
	case errors.Is(err, fs.ErrNotExist):
		m.keyFiles[keyring.RootFile] = string(newKey())
	case err != nil:
		return err
	}
	for _, name := range apiKeys {
		own, path := string(bytes.TrimSpace(m.from.keys[name])), filepath.Join(m.KeyDir, name)
		content, err := os.ReadFile(path)
		switch given := strings.TrimSpace(string(content)); {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case len(own) < keyring.LeastAPIKey:
			if err != nil {
				m.keyFiles[name] = control.NewSecret()
			}
			m.note("the machine's %s key is missing or shorter than the %d characters that a front takes, so its clients need the one in %s", name, keyring.LeastAPIKey, path)
		case err != nil:
			m.keyFiles[name] = own
		case given != own:
			return fmt.Errorf("%s is not the machine's %s key, which it would revoke with all its tokens: remove it, and this writes the right one", path, name)
		}
	}
	return nil
}

func (m *migration) moveKeys(ctx context.Context) error {
	if err := os.MkdirAll(m.KeyDir, 0o700); err != nil {
		return err
	}
	for name, content := range m.keyFiles {
		if err := renameio.WriteFile(filepath.Join(m.KeyDir, name), []byte(content), 0o600, renameio.WithTempDir(m.KeyDir)); err != nil {
			return err
		}
	}
	// The records are about to depend on root, whose name must outlast a crash.
	if err := durable.Sync(m.KeyDir); err != nil {
		return err
	}
	ring, err := keyring.Open(ctx, m.KeyDir, m.store)
	if err != nil {
		return err
	}
	// It must not become the cluster's own, which every worker is given.
	tokenKey, err := m.from.records.Setting(ctx, control.TokenKeySetting, string(newKey()))
	if err != nil {
		return err
	}
	keys := map[string][]byte{control.VolumeKey: []byte(tokenKey), control.VaultKey: newKey()}
	for _, name := range deploymentKeys {
		if key, made := m.from.keys[name]; made {
			keys[name] = key
		}
	}
	for name, key := range keys {
		stored, err := ring.Ensure(ctx, name, func() ([]byte, error) { return key, nil })
		if err != nil || !bytes.Equal(stored, key) {
			return errors.Join(fmt.Errorf("the key %s is not in the database as it was written", name), err)
		}
	}
	vault := secret.NewVault(bytes.TrimSpace(keys[control.VaultKey]))
	for i := range m.from.sandboxes {
		record := &m.from.sandboxes[i]
		record.TokenKey = base64.StdEncoding.EncodeToString(vault.Seal([]byte(tokenKey), control.TokenKeyContext(record.ID)))
	}
	// No file of a front's could replace the operator's key, and no call revokes it.
	return m.from.records.Disown(ctx, m.from.sandboxes, control.OperatorKey)
}
