package template

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	stepPrefix = "==> " // marks a line of progress in a recipe's output
	tailLines  = 12     // how much of a failed build's output goes into the error
)

// A job is one run of a recipe.
type job struct {
	recipe      *recipe
	parentLayer string // tar file of the root to start from, or empty
	work        string // an empty directory, where the run leaves its results
	log         string
	step        func(text string)
}

func (j job) image() string { return filepath.Join(j.work, "image.erofs") }
func (j job) layer() string { return filepath.Join(j.work, "layer.tar") }

// A tool is something that a build needs from the host.
type tool struct {
	command []string // a program to find; with arguments, a command that must also succeed
	pkg     string   // the Debian and Ubuntu package that has it
}

var commonTools = []tool{
	{command: []string{"tar"}, pkg: "tar"},
	{command: []string{"mount"}, pkg: "mount"},
	{command: []string{"unshare"}, pkg: "util-linux"},
}

// checkTools names, all at once, the packages that would bring the tools that are missing.
func checkTools(ctx context.Context, tools []tool) error {
	var missing []string
	for _, t := range tools {
		path, err := exec.LookPath(t.command[0])
		if err == nil && len(t.command) > 1 {
			err = exec.CommandContext(ctx, path, t.command[1:]...).Run()
		}
		if err != nil {
			missing = append(missing, t.pkg)
		}
	}
	if len(missing) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("this host lacks %s: run `make setup`, or `sudo apt-get install %s`",
		strings.Join(missing, " and "), strings.Join(missing, " "))
}

// runRecipe runs recipes/build.sh for the job.
func runRecipe(ctx context.Context, j job) error {
	if err := checkTools(ctx, slices.Concat(commonTools, j.recipe.tools, namespaceTools())); err != nil {
		return err
	}
	if err := os.CopyFS(j.work, recipeFiles); err != nil {
		return err
	}
	script, fromImage := "build.sh", j.lacksDebianTools()
	if fromImage {
		script = "from-image.sh"
	}
	if fromImage && j.recipe.parent == nil {
		var err error
		if j.parentLayer, err = j.fetchBase(ctx); err != nil {
			return err
		}
	}
	// Private, because a mirror's address may hold a password.
	log, err := os.OpenFile(j.log, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	keepLayer := ""
	if j.recipe.isParent() {
		keepLayer = "1"
	}
	output := &buildOutput{step: j.step}
	err = runAsRoot(ctx, io.MultiWriter(log, output),
		"env", "PARENT_LAYER="+j.parentLayer, "KEEP_LAYER="+keepLayer,
		"bash", filepath.Join(j.work, "recipes", script), j.recipe.name, j.work)
	if err != nil && ctx.Err() == nil && len(output.tail) > 0 {
		return fmt.Errorf("%w; the log is %s, and ends:\n%s", err, j.log, strings.Join(output.tail, "\n"))
	}
	if err == nil && fromImage {
		return j.pack(ctx)
	}
	return err
}

// removeWork removes a work directory. An ordinary user's holds files of subordinate IDs, which only
// the root of a user namespace can remove.
func removeWork(dir string) error {
	err := os.RemoveAll(dir)
	if err != nil && os.Geteuid() != 0 {
		err = runAsRoot(context.Background(), io.Discard, "rm", "-rf", "--one-file-system", dir)
	}
	if err != nil {
		return fmt.Errorf("remove the work directory %s: %w", dir, err)
	}
	return nil
}

// buildOutput passes on the progress lines in a recipe's output, and keeps the last of the others.
type buildOutput struct {
	step    func(text string)
	partial []byte
	tail    []string
}

func (o *buildOutput) Write(p []byte) (int, error) {
	o.partial = append(o.partial, p...)
	for {
		line, rest, complete := bytes.Cut(o.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		o.partial = rest
		if text, ok := strings.CutPrefix(string(line), stepPrefix); ok {
			o.step(text)
			continue
		}
		o.tail = append(o.tail[max(0, len(o.tail)-tailLines+1):], string(line))
	}
}
