package container

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// TimeBareRuns returns how long each of so many "runc run" of /bin/true takes, with
// the spec that "runc spec" writes and a template's image as the root. It needs root.
func TimeBareRuns(binDir, imagePath string, count int) (times []time.Duration, _ error) {
	bundle, err := os.MkdirTemp("", "caisson-runc-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(bundle)
	runc := func(args ...string) error {
		command := exec.Command(filepath.Join(binDir, program), append([]string{"--root=" + filepath.Join(bundle, "state")}, args...)...)
		command.Dir = bundle
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("runc %s: %w: %s", args[0], err, output)
		}
		return nil
	}
	rootfs := filepath.Join(bundle, "rootfs")
	if err := errors.Join(os.Mkdir(rootfs, 0o755), runc("spec"), runTrue(filepath.Join(bundle, "config.json"))); err != nil {
		return nil, err
	}
	image, err := openImage(imagePath)
	if err != nil {
		return nil, err
	}
	defer image.close()
	namespace, err := inNewNamespace(unix.CLONE_NEWNS, func() error {
		if err := moveMount(image.pin, rootfs); err != nil {
			return err
		}
		for range count {
			began := time.Now()
			if err := runc("run", "caisson-"+rand.Text()); err != nil {
				return err
			}
			times = append(times, time.Since(began))
		}
		return nil
	})
	namespace.Close()
	return times, err
}

func runTrue(specPath string) error {
	var spec specs.Spec
	encoded, err := os.ReadFile(specPath)
	if err == nil {
		err = json.Unmarshal(encoded, &spec)
	}
	if err != nil {
		return err
	}
	spec.Process.Terminal, spec.Process.Args = false, []string{"/bin/true"}
	if encoded, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(specPath, encoded, 0o600)
}
