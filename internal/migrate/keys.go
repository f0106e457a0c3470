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
	"strings"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/cluster/keyring"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

func newKey() []byte { return []byte(rand.Text() + rand.Text()) }

// planKeyFiles sees to it that the fronts, which give the built-in keys the secrets in their files, leave them as they are.
func (m *migration) planKeyFiles() error {
	if isWithin(m.KeyDir, m.From.Data) {
		return errors.New("--keys must be outside the data directory, in which nothing is changed")
	}
	m.keyFiles = map[string]string{}
	switch _, err := keyring.ReadRoot(m.KeyDir); {
	case errors.Is(err, fs.ErrNotExist):
		m.keyFiles[keyring.RootFile] = string(newKey())
	case err != nil:
		return err
	}
	for _, name := range []string{control.AdminKey, control.AgentKey} {
		own, err := m.From.ReadKey(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		path := filepath.Join(m.KeyDir, name)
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
	for _, name := range []string{control.VaultKey, control.AuthorityKey, control.WebhookKey, control.AuditKey} {
		if key, err := os.ReadFile(m.From.KeyFile(name)); err == nil {
			keys[name] = key
		} else if !errors.Is(err, fs.ErrNotExist) { // each is made when it is first needed
			return err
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

// isWithin follows the links of as much of a path as exists.
func isWithin(path, folder string) bool {
	top, err := os.Stat(folder)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path) // one that has no such form cannot be written either
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, top) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
		path = filepath.Dir(path)
	}
}
