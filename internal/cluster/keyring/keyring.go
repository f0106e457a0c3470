// Package keyring keeps a cluster's keys in its database, sealed under a root key that only the fronts have.
package keyring

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// RootFile is the root key's, in a front's folder of keys.
	RootFile  = "root"
	leastRoot = 32
	// LeastAPIKey is the shortest secret that a front gives a built-in key.
	LeastAPIKey = 16
)

// Ring is a cluster's keys.
type Ring struct {
	store *store.Store
	vault *secret.Vault
}

// ReadRoot returns the root key in a folder.
func ReadRoot(dir string) ([]byte, error) {
	root, err := os.ReadFile(filepath.Join(dir, RootFile))
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's root key: %w", err)
	}
	if root = bytes.TrimSpace(root); len(root) < leastRoot {
		return nil, fmt.Errorf("the cluster's root key must be %d or more random characters", leastRoot)
	}
	return root, nil
}

// Open reads the root key in a folder, and checks that it is the key of this database. The first to open one sets that.
func Open(ctx context.Context, dir string, records *store.Store) (*Ring, error) {
	root, err := ReadRoot(dir)
	if err != nil {
		return nil, err
	}
	r := &Ring{records, secret.NewVault(root)}
	_, err = r.Ensure(ctx, "check", func() ([]byte, error) { return nil, nil })
	return r, err
}

// Ensure returns the key of a name, which is what generate makes if there is none.
func (r *Ring) Ensure(ctx context.Context, name string, generate func() ([]byte, error)) ([]byte, error) {
	made, err := generate()
	if err != nil {
		return nil, err
	}
	stored, err := r.store.Setting(ctx, "key "+name, base64.StdEncoding.EncodeToString(r.vault.Seal(made, name)))
	if err != nil {
		return nil, err
	}
	sealed, _ := base64.StdEncoding.DecodeString(stored) // Open refuses what is left
	key, err := r.vault.Open(sealed, name)
	if err != nil {
		return nil, errors.New("the database was set up with another root key than this one: restore the Secret that had it, since nothing else opens the secrets")
	}
	return key, nil
}
