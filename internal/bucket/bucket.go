// Package bucket speaks to S3-compatible object storage.
//
// A Bucket holds the credentials, and signs passes. A Courier holds none, and
// moves the bytes that a pass allows. When the storage is away or refuses, both
// return a fault.Unavailable that names no address, key or signature.
package bucket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const (
	// PassLifetime is how long after it was signed a request may begin.
	PassLifetime = 15 * time.Minute
	// maxSmall bounds what is read into memory.
	maxSmall = 16 << 20
)

// Bucket is the objects below one prefix of one bucket. Keys are given without the prefix.
type Bucket struct {
	Courier *Courier

	place       place
	credentials *credentials
	signer      *v4.Signer
	// strict is known once Check has passed.
	strict atomic.Pointer[bool]
}

// New reads a configuration. It does not reach the storage: Check does.
func New(config Config) (*Bucket, error) {
	p, err := parsePlace(config.URL, config.Region)
	if err != nil {
		return nil, err
	}
	b := &Bucket{Courier: NewCourier(), place: p, signer: v4.NewSigner(func(o *v4.SignerOptions) {
		// S3 escapes a path once, and acts on a checksum that is a header.
		o.DisableURIPathEscaping, o.DisableHeaderHoisting = true, true
	})}
	if b.credentials, err = newCredentials(config, p.region, b.Courier); err != nil {
		return nil, err
	}
	return b, nil
}

// Close drops idle connections.
func (b *Bucket) Close() { b.Courier.Close() }

// Put stores a small object, in place of any that has the key.
func (b *Bucket) Put(ctx context.Context, key string, content []byte) error {
	return b.request(ctx, http.MethodPut, b.place.locate(key), content, nil)
}

// Get returns a small object.
func (b *Bucket) Get(ctx context.Context, key string) (content []byte, _ error) {
	err := b.request(ctx, http.MethodGet, b.place.locate(key), nil, func(response *http.Response) (err error) {
		if content, err = io.ReadAll(io.LimitReader(response.Body, maxSmall+1)); len(content) > maxSmall {
			return fmt.Errorf("an object is larger than %d bytes", maxSmall)
		}
		return err
	})
	return content, err
}

// Head returns an object's size.
func (b *Bucket) Head(ctx context.Context, key string) (size int64, _ error) {
	err := b.request(ctx, http.MethodHead, b.place.locate(key), nil, func(response *http.Response) error {
		size = response.ContentLength
		return nil
	})
	return size, err
}

// Delete removes an object, if there is one.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	if err := b.request(ctx, http.MethodDelete, b.place.locate(key), nil, nil); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// Object is an entry of a listing.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time `xml:"LastModified"`
}

// List visits the objects whose keys start with a prefix, up to the first error.
func (b *Bucket) List(ctx context.Context, prefix string, visit func(Object) error) error {
	u, query := b.place.locate(""), url.Values{"list-type": {"2"}, "prefix": {b.place.prefix + prefix}}
	for {
		var page struct {
			Contents              []Object
			IsTruncated           bool
			NextContinuationToken string
		}
		u.RawQuery = query.Encode()
		if err := b.request(ctx, http.MethodGet, u, nil, func(response *http.Response) error { return decodeXML(response.Body, &page) }); err != nil {
			return err
		}
		for _, object := range page.Contents {
			object.Key = strings.TrimPrefix(object.Key, b.place.prefix)
			if err := visit(object); err != nil {
				return err
			}
		}
		if !page.IsTruncated {
			return nil
		}
		if page.NextContinuationToken == query.Get("continuation-token") {
			return unavailable("its listing does not advance")
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
}

func (b *Bucket) request(ctx context.Context, method string, u url.URL, content []byte, read func(*http.Response) error) error {
	keys, err := b.credentials.current(ctx)
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	request := &http.Request{Method: method, URL: &u, ContentLength: int64(len(content)), Header: http.Header{"X-Amz-Content-Sha256": {digest}}}
	if err := b.signer.SignHTTP(ctx, keys, request, digest, "s3", b.place.region, time.Now()); err != nil {
		return err
	}
	return b.Courier.exchange(ctx, call{method, Pass{request.URL.String(), request.Header}, section(content), read})
}

func section(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

// PassToGet signs a download.
func (b *Bucket) PassToGet(ctx context.Context, key string) (Pass, error) {
	return b.presign(ctx, http.MethodGet, key, 0, http.Header{})
}

// PassToPut signs an upload of any bytes of that size, which may be repeated.
func (b *Bucket) PassToPut(ctx context.Context, key string, size int64) (Pass, error) {
	return b.presign(ctx, http.MethodPut, key, size, http.Header{})
}

// PassToCreate signs one upload of the bytes with that SHA-256. It binds its holder only if the storage is Strict.
func (b *Bucket) PassToCreate(ctx context.Context, key string, size int64, digest []byte) (Pass, error) {
	return b.presign(ctx, http.MethodPut, key, size, http.Header{
		"X-Amz-Checksum-Sha256": {base64.StdEncoding.EncodeToString(digest)}, "If-None-Match": {"*"},
	})
}

func (b *Bucket) presign(ctx context.Context, method, key string, size int64, header http.Header) (Pass, error) {
	keys, err := b.credentials.current(ctx)
	if err != nil {
		return Pass{}, err
	}
	u := b.place.locate(key)
	u.RawQuery = "X-Amz-Expires=" + strconv.Itoa(int(PassLifetime.Seconds()))
	request := &http.Request{Method: method, URL: &u, ContentLength: size, Header: header}
	signed, _, err := b.signer.PresignHTTP(ctx, keys, request, "UNSIGNED-PAYLOAD", "s3", b.place.region, time.Now())
	return Pass{signed, header}, err
}
