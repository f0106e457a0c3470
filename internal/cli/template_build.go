package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const buildPoll = 50 * time.Millisecond

// buildFlags are the flags of caisson template build.
type buildFlags struct {
	host                hostFlags
	image, file, target string
	args                envFlag
	cpus, memory        string
	tags                []string
	start               e2b.BuildStart
}

func (a *app) buildCommand() *cobra.Command {
	f := buildFlags{args: envFlag{}}
	cmd := &cobra.Command{
		Use:   "build [NAME[:TAG] [FOLDER]]",
		Short: "Build a template from a Dockerfile or an image, or the built-in ones",
		Long: `Build a template from the Dockerfile in a folder, or from an image. It needs neither Docker nor
a server. Each RUN is a sandbox, with no network unless the policy or a flag allows it.

With no name, or with names of built-in templates, it builds those now, rather than when they
are first needed.`,
		Example: `  caisson template build app . --allow-packages
  caisson template build web --image node:22 --start-cmd 'node /srv/main.js' --ready-cmd 'test -e /tmp/up'
  caisson template build`,
		RunE: func(cmd *cobra.Command, args []string) error {
			hasSource := f.image+f.file != "" || len(f.args) > 0 || f.start.StartCmd+f.start.ReadyCmd != ""
			switch {
			case !hasSource && !slices.ContainsFunc(args, func(name string) bool { return template.Check(name) != nil }):
				return a.buildBuiltIn(cmd.Context(), args)
			case len(args) == 0 || len(args) > 2:
				return errors.New("give the template's NAME, and perhaps the FOLDER that has its Dockerfile")
			}
			return a.buildNamed(cmd.Context(), args[0], cmp.Or(args[1:]...), f)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", "", "make it of this `image`: one "+imageForms)
	flags.StringVarP(&f.file, "file", "f", "", "the `Dockerfile`; - is standard input (default: the one in FOLDER)")
	flags.Var(f.args, "build-arg", "set an ARG; without a value, pass on this shell's")
	flags.StringVar(&f.target, "target", "", "the `stage` to build (default: the last)")
	flags.StringSliceVar(&f.tags, "tag", nil, "give the build a `tag`, in place of default")
	flags.StringVar(&f.start.StartCmd, "start-cmd", "", "a `command` that is already running in every sandbox")
	flags.StringVar(&f.start.ReadyCmd, "ready-cmd", "", "a `command` that is tried until it succeeds, before the snapshot is taken")
	flags.BoolVar(&f.start.Force, "no-cache", false, "run every step again")
	flags.StringVar(&f.cpus, "cpus", "", "how many `cores` its steps and its sandboxes get (default: the profile's)")
	flags.StringVar(&f.memory, "memory", "", "the memory that they get, a `size` such as 2GiB (default: the profile's)")
	addGrantFlags(flags, &f.start.Grants)
	f.host.add(flags)
	return cmd
}

func (a *app) buildBuiltIn(ctx context.Context, names []string) error {
	if len(names) == 0 {
		names = template.Names()
	}
	ctx, stop := untilSignalled(ctx)
	defer stop()
	cache := template.Cache{Dir: a.dirs.Cache, Progress: os.Stderr}
	for _, name := range names {
		built, err := cache.Ensure(ctx, name)
		if err != nil {
			return err
		}
		fmt.Printf("%s is ready (%s)\n", name, humanize.Bytes(uint64(built.Image.Size)))
	}
	return nil
}

func (f buildFlags) request(name string) (request e2b.BuildRequest, err error) {
	request = e2b.BuildRequest{Name: name, Tags: f.tags}
	if f.cpus != "" {
		if request.CPUCount, err = policy.ParseCPUs(f.cpus); err != nil {
			return request, fmt.Errorf("--cpus: %w", err)
		}
	}
	if f.memory != "" {
		size, err := policy.ParseMemory(f.memory)
		if err != nil {
			return request, fmt.Errorf("--memory: %w", err)
		}
		request.MemoryMB = int32(size / policy.MiB)
	}
	return request, nil
}

// readDockerfile fills in the request, with a hash for its folder if it copies from that.
func (f *buildFlags) readDockerfile(dir string) error {
	if f.file == "" {
		f.file = filepath.Join(dir, "Dockerfile")
	}
	file, err := openInput(f.file)
	if err != nil {
		return fmt.Errorf("reading the Dockerfile: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, build.MaxDockerfile+1))
	if err != nil {
		return err
	}
	parsed, err := build.ParseDockerfile(string(text))
	if err != nil {
		return err
	}
	f.start.Dockerfile = &build.DockerfileRequest{Text: string(text), Args: f.args, Target: f.target}
	if parsed.UsesContext() {
		f.start.Dockerfile.Context = rand.Text()
	}
	return nil
}

func (a *app) buildNamed(ctx context.Context, name, dir string, f buildFlags) error {
	request, err := f.request(name)
	switch {
	case err != nil:
		return err
	case f.image != "" && (dir+f.file+f.target != "" || len(f.args) > 0):
		return errors.New("--image takes the place of a Dockerfile and its folder: to add to an image, write FROM in a Dockerfile")
	case f.image == "" && dir+f.file == "":
		return fmt.Errorf("say what to build %q from: the FOLDER that has its Dockerfile, or --image; the built-in templates are %s",
			name, strings.Join(template.Names(), " and "))
	}
	reached, err := a.serverOrEmbedded(ctx, f.host)
	if err != nil {
		return err
	}
	defer reached.release()
	ctx, stop := untilSignalled(ctx)
	defer stop()
	if dir = cmp.Or(dir, "."); f.image != "" {
		f.start.FromImage, err = sendImage(ctx, reached.client, f.image)
	} else {
		err = f.readDockerfile(dir)
	}
	if err != nil {
		return err
	}
	b, err := reached.client.RequestBuild(ctx, request)
	if file := f.start.Dockerfile; err == nil && file != nil && file.Context != "" {
		fmt.Fprintln(os.Stderr, "reading the folder", printable(dir))
		err = b.Upload(ctx, file.Context, func(w io.Writer) error { return build.WriteContext(w, dir, f.file) })
	}
	if err == nil {
		err = b.Start(ctx, f.start)
	}
	if err == nil {
		err = followBuild(ctx, b)
	}
	if err == nil {
		fmt.Printf("%s is ready\n", name)
	}
	return err
}

// followBuild prints a build's log until it ends. Giving up on it stops it.
func followBuild(ctx context.Context, b apiclient.TemplateBuild) error {
	for offset := 0; ; {
		status, err := b.Status(ctx, offset)
		if ctx.Err() != nil {
			ctx, cancel := cleanupContext()
			defer cancel()
			return cmp.Or(b.Cancel(ctx), errors.New("the build was cancelled"))
		}
		offset += len(status.LogEntries)
		for _, line := range status.LogEntries {
			if line.Level != "error" { // that is the reason, which comes last
				fmt.Fprintln(forGuestOutput(os.Stderr), line.Message)
			}
		}
		switch {
		case err != nil:
			return err
		case len(status.LogEntries) > 0:
		case status.Status == store.BuildReady:
			return nil
		case status.Reason != nil:
			return errors.New(status.Reason.Message)
		default:
			time.Sleep(buildPoll)
		}
	}
}
