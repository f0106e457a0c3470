package control

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// signersRest is how many times as long as a read of the signers took must pass before the next. Anyone can cause one.
	signersRest  = 4
	signersBatch = 1000
)

// signers are the tokens of every sandbox, as a front last read them. It searches these itself,
// since a worker that was asked about a signature could use it, or claim it.
type signers struct {
	known atomic.Pointer[signersRead]
	// turn is held for a read, and for the rest before it.
	turn chan struct{}
}

type signersRead struct {
	byID        map[string]signer
	began, next time.Time
}

type signer struct {
	// version changes with the holders.
	version string
	holders []holder
}

func (r *signersRead) find(shown *signature) string {
	for id, one := range r.byID {
		if slices.ContainsFunc(one.holders, shown.isBy) {
			return id
		}
	}
	return ""
}

// SignerOf returns on a front the ID of the running or paused sandbox that has signed a URL, or nothing. It lets no one in.
func (c *Control) SignerOf(ctx context.Context, url SignedURL) (string, error) {
	shown, invalid := parseSignature(url)
	if invalid != nil {
		return "", nil //nolint:nilerr // EnterSigned says what is wrong
	}
	arrived := time.Now()
	if id := c.signers.known.Load().find(shown); id != "" {
		return id, nil
	}
	fresh, err := c.signersSince(ctx, arrived)
	if err != nil {
		return "", err
	}
	return fresh.find(shown), nil
}

// signersSince shares one read among all who wait for it.
func (c *Control) signersSince(ctx context.Context, since time.Time) (*signersRead, error) {
	select {
	case c.signers.turn <- struct{}{}:
		defer func() { <-c.signers.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	last := c.signers.known.Load()
	if last.began.After(since) {
		return last, nil
	}
	time.Sleep(time.Until(last.next))

	began := time.Now()
	byID, err := c.readSigners(context.WithoutCancel(ctx), last.byID)
	if err != nil {
		return nil, err
	}
	fresh := &signersRead{byID, began, time.Now().Add(min(signersRest*time.Since(began), time.Second))}
	c.signers.known.Store(fresh)
	return fresh, nil
}

func (c *Control) readSigners(ctx context.Context, last map[string]signer) (map[string]signer, error) {
	versions, err := c.store.Holders(ctx)
	if err != nil {
		return nil, err
	}
	all := make(map[string]signer, len(versions))
	var changed []string
	for id, version := range versions {
		if known, has := last[id]; has && known.version == version {
			all[id] = known
		} else {
			changed = append(changed, id)
		}
	}
	for ids := range slices.Chunk(changed, signersBatch) {
		records, err := c.store.Sandboxes(ctx, ids)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			all[record.ID] = signer{versions[record.ID], c.holdersOf(record)}
		}
	}
	return all, nil
}

func (s *signers) open() {
	s.turn = make(chan struct{}, 1)
	s.known.Store(new(signersRead))
}
