package cli

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

// input is a file or a folder of the host, and its name in the working folder.
type input struct {
	source, name string
	dir          bool
	executable   bool
}

// inputs are in the order that they must be made in.
type inputs struct {
	all    []input
	byName map[string]string
}

func (in *inputs) has(name string) bool { return in.byName[name] != "" }

// add takes a file, or a folder with all in it. A link is followed only if it
// was named itself: one inside a folder could lead to any file of the host.
func (in *inputs) add(source string, executable bool) error {
	source, err := filepath.Abs(source)
	if err != nil {
		return err
	}
	info, err := os.Stat(source)
	if err != nil {
		return fmt.Errorf("reading an input: %w", err)
	}
	name := filepath.Base(source)
	if other := in.byName[name]; other != "" {
		if other == source {
			return nil
		}
		return fmt.Errorf("%s and %s would both be %s in the sandbox", other, source, name)
	}
	if in.byName == nil {
		in.byName = map[string]string{}
	}
	in.byName[name] = source
	if !info.IsDir() {
		in.all = append(in.all, input{source, name, false, executable || info.Mode()&0o100 != 0})
		return nil
	}
	return fs.WalkDir(os.DirFS(source), ".", func(below string, entry fs.DirEntry, err error) error {
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return fmt.Errorf("reading the input %s: %w", source, err)
		}
		if below != "." && !info.IsDir() && !info.Mode().IsRegular() {
			warn("%s is a link or a special file, and is left out", filepath.Join(source, below))
			return nil
		}
		in.all = append(in.all, input{filepath.Join(source, below), filepath.Join(name, below), entry.IsDir(), info.Mode()&0o100 != 0})
		return nil
	})
}

func (in *inputs) copyTo(ctx context.Context, sandbox *apiclient.Sandbox) error {
	for _, one := range in.all {
		if err := one.copyTo(ctx, sandbox); err != nil {
			return fmt.Errorf("copying in %s: %w", one.source, err)
		}
	}
	return nil
}

func (one input) copyTo(ctx context.Context, sandbox *apiclient.Sandbox) error {
	// A name that starts with ~ must not be taken for the home.
	if one.dir {
		return sandbox.MakeDir(ctx, "./"+one.name)
	}
	file, err := os.Open(one.source)
	if err != nil {
		return err
	}
	defer file.Close()
	return sandbox.UploadInput(ctx, "./"+one.name, one.executable, file)
}
