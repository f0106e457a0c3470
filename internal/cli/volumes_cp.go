package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (a *app) volumeCopyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp {SOURCE NAME:PATH | NAME:PATH DESTINATION}",
		Short: "Copy a file or a folder into a volume, or out of it",
		Long: `Copy a file or a folder into a volume, or out of it.

If the destination is a folder that exists, the copy goes inside it. FOLDER/. copies what is in
the folder, and - is stdin or stdout. Links and special files inside a folder are left out.`,
		Example: `  caisson volume cp ./corpus data:/
  caisson volume cp data:/results ./out`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			fromVolume, from := splitVolumeLocation(args[0])
			toVolume, to := splitVolumeLocation(args[1])
			if (fromVolume == "") == (toVolume == "") {
				return errors.New("one side must be NAME:PATH and the other on this machine; put ./ before a name that has a colon")
			}
			if from == "" || to == "" {
				return errors.New("a path is empty")
			}
			server, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			files, err := server.VolumeFiles(ctx, fromVolume+toVolume)
			if err != nil {
				return err
			}
			if toVolume != "" {
				return copyIntoVolume(ctx, files, from, to)
			}
			described, err := server.Volume(ctx, fromVolume)
			if err != nil {
				return err
			}
			// A sandbox that writes meanwhile could otherwise keep the copy going for ever.
			most := described.Quota
			if used := described.Used; used != nil {
				most = policy.Quota{Size: max(most.Size, used.Size), Files: max(most.Files, used.Files)}
			}
			return copyOutOfVolume(ctx, files, from, to, most.Size+policy.Size(most.Files)*entryCost)
		},
	}
}

// splitVolumeLocation returns no name for a path on this machine.
func splitVolumeLocation(text string) (name, path string) {
	name, path, found := strings.Cut(text, ":")
	if !found || name == "" || strings.ContainsAny(name, "/.") {
		return "", text
	}
	return name, "/" + path
}

func volumeMode(entry control.VolumeEntry) fs.FileMode {
	return fs.FileMode(entry.Mode).Perm() | map[string]fs.FileMode{"directory": fs.ModeDir, "symlink": fs.ModeSymlink}[entry.Type]
}

// volumeTree is a guestTree, since guests wrote what is in a volume.
type volumeTree struct{ apiclient.VolumeFiles }

func (v volumeTree) List(ctx context.Context, path string) ([]client.Entry, error) {
	listed, err := v.VolumeFiles.List(ctx, path)
	entries := make([]client.Entry, len(listed))
	for i, entry := range listed {
		entries[i] = client.Entry{Name: entry.Name, Mode: volumeMode(entry)}
	}
	return entries, err
}

func copyOutOfVolume(ctx context.Context, files apiclient.VolumeFiles, source, destination string, most policy.Size) error {
	if destination == standardStream {
		content, err := files.Open(ctx, source)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(forGuestOutput(os.Stdout), content)
		return err
	}
	entry, err := files.Stat(ctx, source)
	if err != nil {
		return err
	}
	mode := volumeMode(entry)
	if mode&fs.ModeSymlink != 0 {
		return fmt.Errorf("%s is a link to %s: name that", source, entry.Target)
	}
	return extract(ctx, volumeTree{files}, source, mode, destination, most)
}

func copyIntoVolume(ctx context.Context, files apiclient.VolumeFiles, source, destination string) error {
	if source == standardStream {
		return files.Write(ctx, destination, os.Stdin, 0o644)
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	there, err := files.Stat(ctx, destination)
	if err != nil && !apiclient.IsStatus(err, http.StatusNotFound) {
		return err
	}
	if volumeMode(there).IsDir() || !info.IsDir() && strings.HasSuffix(destination, "/") {
		destination = below(destination, nameOfCopy(source))
	}
	return upload(source, info, destination,
		func(path string) error { return files.MakeDir(ctx, path) },
		func(path string, content io.Reader, mode fs.FileMode) error {
			return files.Write(ctx, path, content, mode)
		})
}
