package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/image"
)

const imageForms = "in a registry, or an OCI layout or a file from docker save as PATH[:NAME]"

func reportOn(name string) func(line string) {
	return func(line string) { fmt.Fprintln(os.Stderr, printable("image "+name+": "+line)) }
}

// sendImage returns the reference by which a server knows an image, and first sends it one that is in a file.
func sendImage(ctx context.Context, client *apiclient.Client, name string) (reference string, _ error) {
	file, chosen, isFile := image.SplitPath(name)
	if !isFile {
		return name, nil
	}
	archive, err := image.OpenArchive(ctx, file, chosen)
	if err != nil {
		return "", err
	}
	defer archive.Close()
	imported, err := client.ImportImage(ctx, archive.Config)
	for i := 0; i < len(imported.Missing) && err == nil; i++ {
		reportOn(name)(fmt.Sprintf("reading new layer %d/%d", i+1, len(imported.Missing)))
		err = client.ImportLayer(ctx, imported.Missing[i], func(w io.Writer) error {
			content, err := archive.OpenLayer(image.Layer{Digest: imported.Missing[i]})
			if err != nil {
				return err
			}
			defer content.Close()
			_, err = io.Copy(w, content)
			return err
		})
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return imported.Reference, nil
}

func prefetch(ctx context.Context, client *apiclient.Client, name string) (control.Image, error) {
	reference, err := sendImage(ctx, client, name)
	if err != nil {
		return control.Image{}, err
	}
	return client.Prefetch(ctx, reference, reportOn(name))
}

func (a *app) prefetchCommand() *cobra.Command {
	var listFile, policyFile string
	var jobs int
	cmd := &cobra.Command{
		Use:   "prefetch [IMAGE...]",
		Short: "Fetch images now, so that sandboxes start from them at once",
		Long: "Fetch and flatten images, each " + imageForms + `.

It prints a line for each: its name, its size, and the reference that pins it. One that fails does
not stop the others.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			listed, err := readImageList(listFile)
			if names = append(names, listed...); err == nil && (len(names) == 0 || jobs < 1) {
				err = errors.New("name some images, as arguments or with --file, and at least 1 for --jobs")
			}
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			return a.withoutSandboxes(ctx, policyFile, func(client *apiclient.Client) error { return prefetchAll(ctx, client, names, jobs) })
		},
	}
	cmd.Flags().StringVarP(&listFile, "file", "f", "", "read more from a `file`, one to a line; - is standard input")
	cmd.Flags().IntVarP(&jobs, "jobs", "j", 4, "how many to fetch at once")
	cmd.Flags().StringVar(&policyFile, "policy", "", "the policy `file`, for its limits and network settings")
	return cmd
}

func readImageList(name string) (names []string, err error) {
	if name == "" {
		return nil, nil
	}
	file, err := openInput(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		line, _, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "\ufeff"), "#")
		if line = strings.TrimSpace(line); line != "" && !slices.Contains(names, line) {
			names = append(names, line)
		}
	}
	return names, lines.Err()
}

func prefetchAll(ctx context.Context, client *apiclient.Client, names []string, jobs int) error {
	var group errgroup.Group
	var failed atomic.Int64
	group.SetLimit(jobs)
	for _, name := range names {
		group.Go(func() error {
			ready, err := prefetch(ctx, client, name)
			if err == nil {
				fmt.Printf("%s\t%s\t%s\n", printable(name), humanize.Bytes(uint64(ready.Size)), printable(ready.Template))
			} else if failed.Add(1); ctx.Err() == nil {
				warn("%v", err)
			}
			return nil
		})
	}
	if _ = group.Wait(); failed.Load() > 0 {
		return fmt.Errorf("%d of %d images could not be fetched", failed.Load(), len(names))
	}
	return nil
}
