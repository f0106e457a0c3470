package client_test

import (
	"bytes"
	"io"
	"os/exec"
	"slices"
	"testing"

	"github.com/caisson-sandbox/caisson/client"
)

func TestVolumes(t *testing.T) {
	ctx := t.Context()
	created, err := caisson.CreateVolume(ctx, client.VolumeOptions{Name: "shared"})
	must(t, err)
	_, err = caisson.CreateVolume(ctx, client.VolumeOptions{Name: "shared"})
	matches(t, err, client.ErrConflict)
	all, err := caisson.Volumes(ctx)
	must(t, err)
	equal(t, slices.Contains(all, created.Info()), true)
	volume, err := caisson.OpenVolume(ctx, "shared")
	must(t, err)
	checkTree(t, volume)

	writer := create(t, client.CreateOptions{Volumes: []client.Mount{{Volume: "shared", Path: "/data"}}})
	shell(t, writer, "printf kept >/data/file")
	mount := client.Mount{Volume: "shared", Path: "/mnt/in", ReadOnly: true}
	reader := create(t, client.CreateOptions{Volumes: []client.Mount{mount}})
	equal(t, shell(t, reader, "! touch /mnt/in/other && cat /mnt/in/file"), "kept")
	info, err := reader.Info(ctx)
	must(t, err)
	equal(t, slices.Equal(info.Volumes, []client.Mount{mount}), true)
	must(t, writer.Kill(ctx))
	must(t, reader.Kill(ctx))

	content, err := volume.Open(ctx, "/file")
	must(t, err)
	defer content.Close()
	read, err := io.ReadAll(content)
	must(t, err)
	equal(t, string(read), "kept")
	must(t, exec.Command(program, "volume", "set", "shared", "--size", "1MiB", "--data", shared.data).Run())
	matches(t, volume.Write(ctx, "/large", bytes.NewReader(make([]byte, 64<<20)), client.WriteOptions{}), client.ErrNoSpace)
	must(t, volume.Destroy(ctx))
	_, err = caisson.OpenVolume(ctx, "shared")
	matches(t, err, client.ErrNotFound)
}
