package client_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caisson-sandbox/caisson/client"
)

// tree is what a sandbox's files and a volume have in common.
type tree interface {
	Open(ctx context.Context, path string) (io.ReadCloser, error)
	Write(ctx context.Context, path string, content io.Reader, options client.WriteOptions) error
	Stat(ctx context.Context, path string) (client.Entry, error)
	List(ctx context.Context, path string) ([]client.Entry, error)
	Mkdir(ctx context.Context, path string) error
	Remove(ctx context.Context, path string) error
}

func checkTree(t *testing.T, files tree) {
	const name, size = "/tmp/new/a b&c=%2F+é", 8<<20 + 1
	ctx, sent, received := t.Context(), sha256.New(), sha256.New()
	must(t, files.Write(ctx, name, io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), client.WriteOptions{Executable: true}))
	content, err := files.Open(ctx, name)
	must(t, err)
	_, err = io.Copy(received, content)
	must(t, errors.Join(err, content.Close()))
	equal(t, string(received.Sum(nil)), string(sent.Sum(nil)))

	for range 2 {
		must(t, files.Mkdir(ctx, "/tmp/new/folder"))
		must(t, files.Write(ctx, "/tmp/new/empty", strings.NewReader(""), client.WriteOptions{}))
	}
	entries, err := files.List(ctx, "/tmp/new")
	must(t, err)
	var listed []string
	for _, entry := range entries {
		listed = append(listed, fmt.Sprint(entry.Mode, " ", entry.Name))
	}
	equal(t, strings.Join(listed, ", "), "-rwxr-xr-x a b&c=%2F+é, -rw-r--r-- empty, drwxr-xr-x folder")
	entry, err := files.Stat(ctx, name)
	must(t, err)
	equal(t, entry.Size == size && entry.Path == name && !entry.Modified.IsZero(), true)

	broke := errors.New("broke")
	err = files.Write(ctx, "/tmp/half", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broke)), client.WriteOptions{})
	matches(t, err)
	equal(t, errors.Is(err, broke), true)

	for range 2 {
		must(t, files.Remove(ctx, "/tmp/new"))
	}
	_, err = files.Open(ctx, name)
	matches(t, err, client.ErrNotFound)
}

func TestFiles(t *testing.T) {
	sandbox := create(t, client.CreateOptions{})
	ctx, files := t.Context(), sandbox.Files()
	checkTree(t, files)

	must(t, files.As("root").WriteFile(ctx, "/root/private", []byte("text")))
	must(t, files.As("root").Move(ctx, "/root/private", "/tmp/moved/file"))
	shell(t, sandbox, "ln -s /tmp/moved link")
	read, err := files.ReadFile(ctx, "link/file")
	must(t, err)
	entry, err := files.Stat(ctx, "link/file")
	must(t, err)
	equal(t, string(read)+entry.Owner, "textroot")
	entry, err = files.Stat(ctx, "link")
	must(t, err)
	equal(t, entry.Mode.Type() == fs.ModeSymlink && entry.Target == "/tmp/moved", true)
	_, err = files.Open(ctx, "/tmp")
	matches(t, err, client.ErrInvalid)

	shell(t, sandbox, "truncate -s 1G large")
	content, err := files.Open(ctx, "large")
	must(t, err)
	defer content.Close()
	must(t, sandbox.Kill(ctx))
	_, err = io.Copy(io.Discard, content)
	matches(t, err, client.ErrEnded)
}
