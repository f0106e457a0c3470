package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// OfferedUpload is what a token stands for, in a form that passes between processes.
type OfferedUpload struct {
	Token  string `json:"token,omitempty"`
	Caller Caller `json:"caller"`
	Hash   string `json:"hash"`
	// Template is the ID of the one that it was asked for under.
	Template string `json:"template"`
}

// Name returns that of its files in the archive.
func (u OfferedUpload) Name() string { return uploadName(u.Caller.Principal, u.Hash) }

func (c *Control) offerOnFront(ctx context.Context, offer OfferedUpload) (present bool, token string, _ error) {
	encoded, err := json.Marshal(offer)
	if err != nil {
		return false, "", err
	}
	token = rand.Text()
	row := store.Upload{TokenHash: image.Key(token), Owner: uploadOwner(offer.Caller.Principal), Name: strings.TrimPrefix(offer.Name(), UploadPrefix), Offer: encoded}
	if err := c.store.AddUpload(ctx, row, maxUploads); err != nil {
		return false, "", err
	}
	present, err = c.isArchived(ctx, offer.Name())
	return present, token, err
}

// TakeUpload uses up a token on a front.
func (c *Control) TakeUpload(ctx context.Context, token string) (offer OfferedUpload, _ error) {
	encoded, err := c.store.TakeUpload(ctx, image.Key(token), uploadLife)
	if errors.Is(err, store.ErrNotFound) {
		return offer, errNoUpload
	}
	if err == nil {
		err = json.Unmarshal(encoded, &offer)
	}
	if offer.Token = token; err != nil || offer.Caller.Credential == "" {
		return offer, err
	}
	standings, err := c.Standings(ctx, []string{offer.Caller.Credential})
	if err == nil && standings[offer.Caller.Credential].Team == "" {
		err = errNoUpload
	}
	return offer, err
}
