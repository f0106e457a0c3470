package egress

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// tokenCache holds the tokens minted for one sandbox, which end with it.
type tokenCache struct {
	// minting lets a burst of requests share one new token.
	minting sync.Mutex
	tokens  sync.Map // of *minted, by the secret's name
}

type minted struct {
	*oauth2.Token
	// from is the client secret, so that a new one gets a new token.
	from string
}

func (c *tokenCache) get(ctx context.Context, dialer *dial.Dialer, s *secret.Secret) (string, error) {
	c.minting.Lock()
	defer c.minting.Unlock()
	if held, ok := c.tokens.Load(s.Name); ok && held.(*minted).from == s.Value && held.(*minted).Valid() {
		return held.(*minted).AccessToken, nil
	}
	config := clientcredentials.Config{ClientID: s.Binding.User, ClientSecret: s.Value, TokenURL: s.Binding.TokenURL, Scopes: s.Binding.Scopes}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, dialer.OperatorClient()))
	// The provider's own words may repeat the secret.
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return "", fmt.Errorf("the provider answered with status %d", refused.Response.StatusCode)
	}
	if err != nil {
		return "", errors.New(dial.Explain(err))
	}
	c.tokens.Store(s.Name, &minted{token, s.Value})
	return token.AccessToken, nil
}

// current returns the last token of a secret, to be masked.
func (c *tokenCache) current(name string) string {
	if held, ok := c.tokens.Load(name); ok {
		return held.(*minted).AccessToken
	}
	return ""
}

// forget has the next request mint afresh, after a server has refused a token.
func (c *tokenCache) forget(name string) {
	if held, ok := c.tokens.Load(name); ok {
		c.tokens.CompareAndSwap(name, held, &minted{Token: held.(*minted).Token})
	}
}
