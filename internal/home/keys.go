package home

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

// KeyFile holds the key of that name.
func (d Dirs) KeyFile(name string) string { return filepath.Join(d.Data, "keys", name) }

// ReadKey returns the secret of a built-in API key.
func (d Dirs) ReadKey(name string) (string, error) {
	secret, err := os.ReadFile(d.KeyFile(name))
	return strings.TrimSpace(string(secret)), err
}

// WriteKey stores the secret of a built-in API key.
func (d Dirs) WriteKey(name, secret string) error {
	if err := os.MkdirAll(filepath.Dir(d.KeyFile(name)), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(d.KeyFile(name), []byte(secret+"\n"), 0o600)
}

// EnsureKey returns a key, which it first generates if there is none. Processes
// that race all get the same one.
func (d Dirs) EnsureKey(name string, generate func() ([]byte, error)) ([]byte, error) {
	path := d.KeyFile(name)
	if key, err := os.ReadFile(path); !errors.Is(err, os.ErrNotExist) {
		return key, err
	}
	key, err := generate()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(key)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	// Unlike a rename, a link does not replace a key that another has just begun to use.
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	if err := durable.Sync(filepath.Dir(path)); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// HasKey reports false only if the key has surely not been made.
func (d Dirs) HasKey(name string) bool {
	_, err := os.Stat(d.KeyFile(name))
	return !errors.Is(err, os.ErrNotExist)
}
