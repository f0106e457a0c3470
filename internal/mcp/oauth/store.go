package oauth

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

const loginVersion = 1

// login is all that is kept for one server.
type login struct {
	Version int `json:"version"`
	// Resource is what the tokens are for. The client's identity is good at Issuer alone.
	Resource string `json:"resource"`
	Issuer   string `json:"issuer"`
	TokenURL string `json:"tokenURL"`
	identity
	// Machine marks one that gets its tokens by client credentials.
	Machine bool     `json:"machine,omitempty"`
	Scopes  []string `json:"scopes,omitempty"`

	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	RenewAt      time.Time `json:"renewAt,omitzero"`
}

func (l login) isDue() bool { return !l.RenewAt.IsZero() && time.Now().After(l.RenewAt) }

// Store keeps the operator's logins in a data directory, sealed under the key of its secrets.
type Store struct {
	dir   string
	vault func() (*secret.Vault, error)
}

// NewStore touches nothing yet.
func NewStore(dirs home.Dirs) *Store {
	return &Store{filepath.Join(dirs.Data, "logins"), sync.OnceValues(func() (*secret.Vault, error) {
		key, err := dirs.EnsureKey(secret.KeyName, func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil })
		return secret.NewVault(bytes.TrimSpace(key)), err
	})}
}

func (s *Store) file(server string) string {
	return filepath.Join(s.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(server))))
}

// lock keeps other processes from a login. An issuer that sees a refresh token twice revokes it all.
func (s *Store) lock(ctx context.Context, server string) (unlock func(), err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	held := flock.New(s.file(server) + ".lock")
	_, err = held.TryLockContext(ctx, 20*time.Millisecond)
	return func() { held.Close() }, err
}

// load returns the zero login if there is none.
func (s *Store) load(server string) (found login, err error) {
	sealed, err := os.ReadFile(s.file(server))
	if errors.Is(err, os.ErrNotExist) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	vault, err := s.vault()
	if err != nil {
		return found, err
	}
	plain, err := vault.Open(sealed, "login "+server)
	if err == nil && (json.Unmarshal(plain, &found) != nil || found.Version != loginVersion) {
		err = errors.New("it was stored by a newer Caisson")
	}
	if err != nil {
		return login{}, fmt.Errorf("%w, since the stored login cannot be read: %w", ErrLoginNeeded, err)
	}
	return found, nil
}

func (s *Store) save(server string, kept login) error {
	vault, err := s.vault()
	if err != nil {
		return err
	}
	kept.Version = loginVersion
	plain, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.file(server), vault.Seal(plain, "login "+server), 0o600)
}
