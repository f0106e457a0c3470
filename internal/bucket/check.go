package bucket

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// ProbesPrefix starts the keys that Check writes, and removes unless it is cut short.
const ProbesPrefix = "probes/"

// Check tries each kind of request on objects of its own, and says which fails.
func (b *Bucket) Check(ctx context.Context) error {
	key, content := ProbesPrefix+rand.Text(), []byte(rand.Text())
	var strict bool
	for _, step := range []struct {
		doing string
		do    func() error
	}{
		{"writing an object (s3:PutObject)", func() error { return b.Put(ctx, key, content) }},
		{"reading an object by a presigned URL (s3:GetObject)", func() error { return b.expect(ctx, key, content) }},
		{"writing an object by a presigned URL", func() (err error) {
			pass, err := b.PassToPut(ctx, key, int64(len(content)))
			if err == nil {
				err = b.Courier.Upload(ctx, pass, section(content))
			}
			if err == nil {
				strict, err = b.probeStrictness(ctx, key, content)
			}
			return err
		}},
		// Without this right, AWS answers 403 for an object that is missing.
		{"listing objects (s3:ListBucket)", func() error { return b.List(ctx, key, func(Object) error { return nil }) }},
		{"removing an object (s3:DeleteObject)", func() error { return errors.Join(b.Delete(ctx, key), b.Delete(ctx, key+"-checked")) }},
	} {
		if err := step.do(); err != nil {
			return fault.New(fault.Unavailable, "checking the bucket %s at %s, %s: %v", b.place.name, b.place.root.Host, step.doing, err)
		}
	}
	b.strict.Store(&strict)
	return nil
}

// Strict reports whether the storage holds the bearer of a PassToCreate to its terms.
// SeaweedFS takes any bytes, and MinIO a copy of another object, so what they are sent must be read back.
func (b *Bucket) Strict(ctx context.Context) (bool, error) {
	if b.strict.Load() == nil {
		if err := b.Check(ctx); err != nil {
			return false, errors.Join(unavailable("it fails its check; the server's log says how"), err)
		}
	}
	return *b.strict.Load(), nil
}

func (b *Bucket) expect(ctx context.Context, key string, content []byte) error {
	var read bytes.Buffer
	pass, err := b.PassToGet(ctx, key)
	if err == nil {
		_, err = b.Courier.Download(ctx, pass, &read, int64(len(content))+1)
	}
	if err == nil && !bytes.Equal(read.Bytes(), content) {
		return errors.New("it returns other bytes than it was given")
	}
	return err
}

// probeStrictness is given an object that exists.
func (b *Bucket) probeStrictness(ctx context.Context, existing string, content []byte) (bool, error) {
	digest := sha256.Sum256(content)
	pass, err := b.PassToCreate(ctx, existing+"-checked", int64(len(content)), digest[:])
	if err != nil {
		return false, err
	}
	// A storage that acts on this header, though it is not signed, makes a copy that no checksum covers.
	copying := Pass{pass.URL, pass.Header.Clone()}
	copying.Header.Set("X-Amz-Copy-Source", "/"+b.place.name+"/"+b.place.prefix+existing)
	answered := func(status int) func(error) bool {
		return func(err error) bool {
			failed, ok := errors.AsType[*failure](err)
			return ok && failed.status == status
		}
	}
	for _, probe := range []struct {
		pass    Pass
		body    []byte
		correct func(error) bool
	}{
		{pass, make([]byte, len(content)), func(err error) bool { return errors.Is(err, ErrMismatch) }},
		{copying, content, answered(http.StatusForbidden)},
		{pass, content, func(err error) bool { return err == nil }},
		{pass, content, answered(http.StatusPreconditionFailed)},
	} {
		err := b.Courier.exchange(ctx, call{method: http.MethodPut, pass: probe.pass, body: section(probe.body)})
		if failed, ok := errors.AsType[*failure](err); ok && failed.passing || ctx.Err() != nil {
			return false, err
		}
		if !probe.correct(err) {
			return false, nil
		}
	}
	return true, nil
}
