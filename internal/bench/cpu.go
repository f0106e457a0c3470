package bench

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

const (
	hostJob    = "CPU-bound Python, on the host"
	sandboxJob = "CPU-bound Python"

	cpuJob, cpuAnswer = "print(sum(i * i % 7 for i in range(10_000_000)))", "19999999\n"
	cpuShare          = 2

	guestPython = "/usr/bin/python3"
	// listPython prints what it takes to start that, its loader last.
	listPython = guestPython + ` -S -c 'import sys; print(*(getattr(m, "__file__", "") for m in sys.modules.values()))'
echo ` + guestPython + `; ldd ` + guestPython + ` | grep -o '=> /[^ ]*' | cut -c4-; ldd ` + guestPython + ` | grep -o '^\s*/[^ ]*'`
)

func cpuMeasures() []Measure {
	return []Measure{
		{Name: hostJob, Unit: "ms", Note: "the template's own Python and libraries"},
		Measure{Name: sandboxJob, Unit: "ms"}.atMostTimes(1.05, hostJob),
	}
}

func (r *run) measureCPU(ctx context.Context) (err error) {
	sdk, err := r.pooled.sdk()
	if err != nil {
		return err
	}
	sandbox, err := sdk.Create(ctx, client.CreateOptions{Timeout: time.Hour})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(ctx)) }()
	root := filepath.Join(r.work, "python")
	python, err := copyPython(ctx, sandbox, root)
	if err != nil {
		return err
	}
	args := []string{"-S", "-c", cpuJob}
	return r.inRounds(r.share(cpuShare), func() error {
		return errors.Join(r.timed(ctx, hostJob, func() error {
			cmd := exec.CommandContext(ctx, python[0], append(python[1:], args...)...)
			cmd.Env = []string{"PYTHONHOME=" + filepath.Join(root, "usr"), "PYTHONUTF8=1"}
			output, err := cmd.CombinedOutput()
			return expect(cpuAnswer)(string(output), err)
		}), r.timed(ctx, sandboxJob, func() error {
			output, err := sandbox.Run(ctx, client.Command{Args: append([]string{guestPython}, args...)})
			return expect(cpuAnswer)(string(output.Stdout), err)
		}))
	})
}

// copyPython takes it from a sandbox of the built-in template that has run nothing else, and returns its command on the host.
func copyPython(ctx context.Context, sandbox *client.Sandbox, root string) ([]string, error) {
	listed, err := sandbox.Run(ctx, client.Shell(listPython))
	if err != nil {
		return nil, err
	}
	var copied string
	var folders []string
	for name := range strings.FieldsSeq(string(listed.Stdout)) {
		content, err := sandbox.Files().ReadFile(ctx, name)
		if err != nil {
			return nil, err
		}
		copied = filepath.Join(root, filepath.Join("/", name))
		if err := errors.Join(os.MkdirAll(filepath.Dir(copied), 0o700), os.WriteFile(copied, content, 0o700)); err != nil {
			return nil, err
		}
		folders = append(folders, filepath.Dir(copied))
	}
	return []string{copied, "--library-path", strings.Join(folders, ":"), filepath.Join(root, guestPython)}, nil
}
