//go:build cluster

package bucket_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/bucket/buckettest"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestRealStorage(t *testing.T) {
	server, must, ctx := buckettest.Start(t), testmain.Must, t.Context()
	keysOf := func(b *bucket.Bucket, prefix string) (keys []string) {
		must(t, b.List(ctx, prefix, func(o bucket.Object) error {
			keys = append(keys, o.Key)
			return nil
		}))
		return keys
	}

	t.Run("objects are written, read and removed", func(t *testing.T) {
		b, key := server.Bucket(t), "a b/ü=+&.txt"
		must(t, b.Put(ctx, key, []byte("hello")))
		content, err := b.Get(ctx, key)
		size, headErr := b.Head(ctx, key)
		if must(t, errors.Join(err, headErr)); string(content) != "hello" || size != 5 || !slices.Equal(keysOf(b, "a b/"), []string{key}) {
			t.Errorf("got %q, %d, %q", content, size, keysOf(b, ""))
		}
		must(t, errors.Join(b.Delete(ctx, key), b.Delete(ctx, key)))
		_, err = b.Get(ctx, key)
		if _, headErr = b.Head(ctx, key); !errors.Is(err, bucket.ErrNotFound) || !errors.Is(headErr, bucket.ErrNotFound) {
			t.Errorf("got %v and %v", err, headErr)
		}
	})

	t.Run("a listing has all its pages", func(t *testing.T) {
		b := server.Bucket(t)
		var want []string
		for i := range 1010 {
			want = append(want, fmt.Sprintf("many/%04d", i))
			must(t, b.Put(ctx, want[i], nil))
		}
		if got := keysOf(b, "many/"); !slices.Equal(got, want) {
			t.Errorf("got %d keys", len(got))
		}
	})

	t.Run("the check tells strict storage from lax, and leaves nothing", func(t *testing.T) {
		for want, b := range map[bool]*bucket.Bucket{false: server.Bucket(t), true: server.StrictBucket(t)} {
			if strict, err := b.Strict(ctx); err != nil || strict != want || len(keysOf(b, "")) > 0 {
				t.Errorf("got %t, %v and %q, want %t", strict, err, keysOf(b, ""), want)
			}
		}
	})

	t.Run("the check says that a key is wrong", func(t *testing.T) {
		config := server.Config()
		config.SecretKey = "wrong"
		b, err := bucket.New(config)
		must(t, err)
		defer b.Close()
		if err := b.Check(ctx); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), "AWS_SECRET_ACCESS_KEY") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a pass is good for one method, key and size", func(t *testing.T) {
		b := server.Bucket(t)
		body := func(size int64) *io.SectionReader { return io.NewSectionReader(strings.NewReader("12345"), 0, size) }
		pass, err := b.PassToPut(ctx, "mine", 4)
		must(t, errors.Join(err, b.Courier.Upload(ctx, pass, body(4))))
		_, reading := b.Courier.Download(ctx, pass, io.Discard, 4)
		for _, err := range []error{
			reading, b.Courier.Upload(ctx, pass, body(5)),
			b.Courier.Upload(ctx, bucket.Pass{URL: strings.Replace(pass.URL, "/mine?", "/theirs?", 1)}, body(4)),
		} {
			if err == nil || !strings.Contains(err.Error(), "403") {
				t.Errorf("got %v, want a refusal", err)
			}
		}
	})
}
