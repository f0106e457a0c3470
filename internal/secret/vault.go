package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"errors"
)

const sealVersion = 1

// KeyName is that of a deployment's key to its Vault.
const KeyName = "secrets"

// Vault seals what is stored, under a key that is kept apart from the database.
type Vault struct{ aead cipher.AEAD }

// NewVault takes a random key of any length.
func NewVault(key []byte) *Vault {
	derived := sha256.Sum256(key)
	block, _ := aes.NewCipher(derived[:]) // the size is one that AES takes
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return &Vault{aead}
}

// Seal encrypts a value. It opens only with the same context, so that one who
// can edit the database cannot move it to other hosts.
func (v *Vault) Seal(value []byte, context string) []byte {
	return v.aead.Seal([]byte{sealVersion}, nil, value, []byte(context))
}

// Open undoes Seal.
func (v *Vault) Open(sealed []byte, context string) ([]byte, error) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, errors.New("it was sealed by a newer Caisson, or is damaged")
	}
	value, err := v.aead.Open(nil, nil, sealed[1:], []byte(context))
	if err != nil {
		return nil, errors.New("it was sealed under another key than keys/secrets, or has been changed")
	}
	return value, nil
}
