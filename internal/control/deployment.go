package control

import (
	"bytes"
	"context"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/authority"
	"github.com/caisson-sandbox/caisson/internal/mirror"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// Once is sync.OnceValues, but tries again after a failure.
func Once[T any](open func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var value T
	var opened bool
	return func() (_ T, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !opened {
			value, err = open()
			opened = err == nil
		}
		return value, err
	}
}

// VaultKey names the key that is made when the first value is sealed.
const VaultKey = secret.KeyName

func (c *Control) openVault() (*secret.Vault, error) {
	key, err := c.keys(VaultKey, func() ([]byte, error) { return []byte(randomHex(32)), nil })
	return secret.NewVault(bytes.TrimSpace(key)), err
}

// AuthorityKey names the authority that guests trust.
const AuthorityKey = "authority.pem"

func (c *Control) authorityFile() ([]byte, error) { return c.keys(AuthorityKey, authority.Generate) }

func (c *Control) openAuthority() (*authority.Authority, error) {
	encoded, err := c.authorityFile()
	if err != nil {
		return nil, err
	}
	return authority.Parse(encoded)
}

// trust is what guests accept: the gateway where it opens their TLS, and
// what the host accepts where it does not.
func (c *Control) trust() (string, error) {
	issuer, err := c.authority()
	if err != nil {
		return "", err
	}
	return string(append(c.dialer.Trusted(), issuer.Certificate()...)), nil
}

func (c *Control) findMirrors() mirror.Set {
	set := mirror.Find(context.Background(), c.policy().Outside.Mirrors)
	for _, tool := range set.Missing {
		c.log.Info("this host names no package mirror for a tool; network.mirrors in the policy can", "tool", tool)
	}
	return set
}
