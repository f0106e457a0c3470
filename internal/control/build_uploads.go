package control

import (
	"context"
	"crypto/rand"
	"io"
	"maps"
	"regexp"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
)

const (
	uploadLife = time.Hour
	// maxUploads is how many tokens one principal may hold unused.
	maxUploads = 4096
	// parallelUploads is how many one team may send at once. The cache's cap does not count them until they are whole.
	parallelUploads = 4
)

var (
	filesHash = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

	errNotUploaded = fault.New(fault.Invalid, "its files were not uploaded, or have left the cache since: build again")
	errNoUpload    = fault.New(fault.Forbidden, "this upload's URL has been used, has expired, or is not one of this server's")
)

// upload is what a token stands for.
type upload struct {
	by      Principal
	hash    string
	expires time.Time
}

// uploadKey has the principal in it. The hash is a client's word, so none may plant files for another.
func uploadKey(by Principal, hash string) string {
	return image.Key("upload", Principal{Team: by.Team, Name: by.Name, Role: by.Role}, hash)
}

func uploadOwner(by Principal) string { return image.Key(by.Team, by.Name, by.Role) }

// uploadName is uploadKey for a cluster's archive.
func uploadName(by Principal, hash string) string {
	return UploadPrefix + uploadOwner(by) + "/" + image.Key(hash)
}

func uploaded(session *image.Session, by Principal, hash string) (image.Layer, error) {
	layer, ok := image.Recall[image.Layer](session, uploadKey(by, hash))
	if !ok || !session.Has(layer) {
		return layer, errNotUploaded
	}
	return layer, nil
}

// OfferUpload says whether the files of a COPY are here. Unless they are, or whether or not if the
// client wants to, one upload with the token takes them.
func (c *Control) OfferUpload(ctx context.Context, by Principal, templateID, hash string) (present bool, token string, err error) {
	_, named, _, err := c.changeableTemplate(ctx, by, templateID)
	if err != nil {
		return false, "", err
	}
	if !filesHash.MatchString(hash) {
		return false, "", fault.New(fault.Invalid, "a hash of files is up to 128 letters and digits")
	}
	if c.isFront() {
		return c.offerOnFront(ctx, OfferedUpload{Caller: *by.Caller(), Hash: hash, Template: named.ID})
	}
	t := &c.templates
	err = t.withSession(ctx, func(string) {}, func(_ context.Context, session *image.Session) error {
		_, missing := uploaded(session, by, hash)
		present = missing == nil
		return nil
	})
	if err != nil {
		return false, "", err
	}
	token = rand.Text()
	t.expect(token, upload{by, hash, time.Now().Add(uploadLife)})
	return present, token, nil
}

func (t *templates) expect(token string, offered upload) {
	t.mu.Lock()
	defer t.mu.Unlock()
	by, held, oldest := offered.by, 0, ""
	maps.DeleteFunc(t.uploads, func(_ string, u upload) bool { return time.Now().After(u.expires) })
	for other, u := range t.uploads {
		if u.by.Team == by.Team && u.by.Name == by.Name {
			if held++; oldest == "" || u.expires.Before(t.uploads[oldest].expires) {
				oldest = other
			}
		}
	}
	if held >= maxUploads { // most are never used, since their files were present
		delete(t.uploads, oldest)
	}
	t.uploads[token] = offered
}

// Upload takes a tar file, which may be compressed, from whoever has a token.
func (c *Control) Upload(ctx context.Context, token string, content io.Reader) error {
	t := &c.templates
	t.mu.Lock()
	u, known := t.uploads[token]
	delete(t.uploads, token)
	t.mu.Unlock()
	if !known || time.Now().After(u.expires) || u.by.Until().Err() != nil {
		return errNoUpload
	}
	if err := c.record(u.by.event("template.upload", audit.Details{"hash": u.hash})); err != nil {
		return err
	}
	return t.withSession(ctx, func(string) {}, func(ctx context.Context, session *image.Session) error {
		release, err := t.uploadTurn(ctx, u.by.Team)
		if err != nil {
			return err
		}
		defer release()
		layer, err := session.PutLayer("", content)
		if err != nil {
			return image.About("the upload", err)
		}
		if err := context.Cause(u.by.Until()); err != nil {
			return err
		}
		if c.isWorker() {
			return c.sendLayers(ctx, session, uploadName(u.by, u.hash), layer)
		}
		return image.Remember(session, uploadKey(u.by, u.hash), layer)
	})
}

// uploadTurn waits rather than refuses, since the SDKs send all of a build's files at once.
func (t *templates) uploadTurn(ctx context.Context, team string) (release func(), _ error) {
	found, _ := t.uploading.LoadOrStore(team, make(chan struct{}, parallelUploads))
	places := found.(chan struct{})
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
