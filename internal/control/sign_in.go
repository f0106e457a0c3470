package control

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/oidc"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// signIn holds the sign-ins that are under way.
type signIn struct {
	links links
	party oidc.Party
}

// links has, by the hash of each one-time code, the credential that it stands for. Its methods are as the store's.
type links interface {
	AddLink(ctx context.Context, hash, key string, expires time.Time, most int) error
	TakeLink(ctx context.Context, hash string) (key string, _ error)
}

// shareSignIn lets any front finish what another has begun.
func (c *Control) shareSignIn() (err error) {
	c.signIn.links = c.store
	c.signIn.party.Key, err = c.keys("sign-in", func() ([]byte, error) { return []byte(randomHex(32)), nil })
	return err
}

// ownLinks are a single machine's, and are not worth storing: a restart only makes a person start again.
type ownLinks struct {
	mu     sync.Mutex // guards byHash
	byHash map[string]link
}

type link struct {
	key     string
	expires time.Time
}

func (o *ownLinks) AddLink(_ context.Context, hash, key string, expires time.Time, most int) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.byHash, func(_ string, l link) bool { return time.Now().After(l.expires) })
	unused := 0
	for _, l := range o.byHash {
		if l.key == key {
			unused++
		}
	}
	if unused >= most {
		return store.ErrNotFound
	}
	if o.byHash == nil {
		o.byHash = map[string]link{}
	}
	o.byHash[hash] = link{key, expires}
	return nil
}

func (o *ownLinks) TakeLink(_ context.Context, hash string) (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := o.byHash[hash]
	if delete(o.byHash, hash); time.Now().After(found.expires) {
		return "", store.ErrNotFound
	}
	return found.key, nil
}
