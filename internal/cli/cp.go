package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// standardStream stands for stdin or stdout.
const standardStream = "-"

// omissions counts what a copy leaves out, and names the first few.
type omissions int

const maxNamedOmissions = 10

func (o *omissions) add(format string, args ...any) {
	if *o++; *o <= maxNamedOmissions {
		warn(format, args...)
	}
}

func (o *omissions) sumUp() {
	if *o > maxNamedOmissions {
		warn("%d more are left out", *o-maxNamedOmissions)
	}
}

func (a *app) cpCommand() *cobra.Command {
	var user string
	var most sizeFlag
	cmd := a.sdkCommand("cp {SOURCE ID:PATH | ID:PATH DESTINATION}", "Copy a file or a folder into a sandbox, or out of it", cobra.ExactArgs(2),
		func(ctx context.Context, sdk *client.Client, args []string) error {
			fromID, from := splitLocation(args[0])
			toID, to := splitLocation(args[1])
			if (fromID == "") == (toID == "") {
				return errors.New("one side must be ID:PATH and the other on this machine; put ./ before a name that has a colon")
			}
			if from == "" || to == "" {
				return errors.New("a path is empty")
			}
			if toID != "" {
				return copyIn(ctx, sdk.Sandbox(toID).Files().As(user), from, to)
			}
			sandbox := sdk.Sandbox(fromID)
			if most == 0 {
				info, err := sandbox.Info(ctx)
				if err != nil {
					return err
				}
				most = sizeFlag(policy.Size(info.DiskMiB) * policy.MiB)
			}
			return copyOut(ctx, sandbox.Files().As(user), from, to, policy.Size(most))
		})
	cmd.Long = `Copy a file or a folder into a sandbox, or out of it.

If the destination is a folder that exists, the copy goes inside it. FOLDER/. copies what is in
the folder, and - is stdin or stdout. Links and special files inside a folder are left out.`
	cmd.Example = `  caisson cp ./project $id:
  caisson cp $id:project/dist/. ./dist
  tar c . | caisson cp - $id:/tmp/all.tar`
	cmd.Flags().StringVarP(&user, "user", "u", "", "the `user` in the sandbox (default: the template's)")
	cmd.Flags().Var(&most, "max-size", "the most to copy out (default: the sandbox's disk limit)")
	return cmd
}

// splitLocation returns no ID for a path on this machine.
func splitLocation(text string) (id, name string) {
	id, name, found := strings.Cut(text, ":")
	if !found || id == "" || strings.ContainsAny(id, "/.") {
		return "", text
	}
	if name == "" {
		name = "~"
	}
	return id, name
}

// nameOfCopy is what a source is called inside a folder, or "." if its contents
// go there. It comes from what the user typed, never from a guest's answer.
func nameOfCopy(source string) string {
	name := path.Base(source)
	if name == ".." || name == "/" || strings.TrimRight(source, "/") == "~" {
		return "."
	}
	return name
}

// below joins a name to a guest's path, and keeps a leading ~ as it was meant.
func below(folder, name string) string {
	if name == "." {
		return folder
	}
	return strings.TrimSuffix(folder, "/") + "/" + name
}

// statFollowing describes what a path that the user named leads to.
func statFollowing(ctx context.Context, files client.Files, name string) (client.Entry, error) {
	entry, err := files.Stat(ctx, name)
	if err == nil && entry.Mode&fs.ModeSymlink != 0 && path.IsAbs(entry.Target) {
		return files.Stat(ctx, entry.Target)
	}
	return entry, err
}

func copyIn(ctx context.Context, files client.Files, source, destination string) error {
	if source == standardStream {
		return files.Write(ctx, destination, os.Stdin, client.WriteOptions{})
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	there, err := statFollowing(ctx, files, destination)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return err
	}
	if there.Mode.IsDir() || !info.IsDir() && strings.HasSuffix(destination, "/") {
		destination = below(destination, nameOfCopy(source))
	}
	return upload(source, info, destination,
		func(path string) error { return files.Mkdir(ctx, path) },
		func(path string, content io.Reader, mode fs.FileMode) error {
			return files.Write(ctx, path, content, client.WriteOptions{Executable: mode&0o100 != 0})
		})
}

// fileWriter stores one file in a sandbox or a volume.
type fileWriter func(path string, content io.Reader, mode fs.FileMode) error

// upload copies a file or a folder of this machine.
func upload(source string, info fs.FileInfo, destination string, mkdir func(path string) error, write fileWriter) error {
	if !info.IsDir() {
		return uploadFile(write, os.DirFS(filepath.Dir(source)), filepath.Base(source), destination)
	}

	// A link inside the folder could lead to any file of the host.
	root, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer root.Close()
	var omitted omissions
	defer omitted.sumUp()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			err = mkdir(below(destination, name))
		case entry.Type().IsRegular():
			err = uploadFile(write, root.FS(), name, below(destination, name))
		default:
			omitted.add("%s is a link or a special file, and is left out", filepath.Join(source, name))
		}
		if err != nil {
			return fmt.Errorf("copying %s: %w", filepath.Join(source, name), err)
		}
		return nil
	})
}

func uploadFile(write fileWriter, from fs.FS, name, destination string) error {
	file, err := from.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return write(destination, file, info.Mode())
}
