package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const runtimeRecord = "runtime.json"

// Runtime is one build of a tier's programs. Saved memory restores under no other.
type Runtime struct {
	// Digest is the SHA-256 of the programs' names and digests.
	Digest  string `json:"digest"`
	Version string `json:"version"`
	// Programs holds the SHA-256 of each, by its path below the folder of them all.
	Programs map[string]string `json:"programs"`
}

// Installed is a runtime's programs, where an upgrade will replace them.
type Installed struct {
	Dir string
	// Companions are kept with the programs, and are no part of the runtime's digest.
	Programs, Companions []string
	Version              func() string
}

func (i Installed) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(i.Dir, name)
}

// KeepRuntime copies a runtime into the cache, so that it is still there for the
// machines that outlive an upgrade. It reads only a small record if that has been done.
func (c Cache) KeepRuntime(ctx context.Context, installed Installed) (runtime Runtime, dir string, err error) {
	stamps := sha256.New()
	for _, name := range slices.Concat(installed.Programs, installed.Companions) {
		info, err := os.Stat(installed.path(name))
		if err != nil {
			return runtime, "", err
		}
		fmt.Fprintln(stamps, installed.Dir, name, stampOf(info))
	}
	dir, err = c.Ensure(ctx, fmt.Sprintf("runtime-%.12x", stamps.Sum(nil)), installed.copyTo)
	if err != nil {
		return runtime, "", err
	}
	encoded, err := os.ReadFile(filepath.Join(dir, runtimeRecord))
	if err == nil {
		err = json.Unmarshal(encoded, &runtime)
	}
	if err != nil {
		_ = Discard(dir) // the next call makes it again
	}
	return runtime, dir, err
}

// Identify reads all of its programs.
func (i Installed) Identify() (Runtime, error) {
	return i.identify(func(*os.File, string) error { return nil })
}

// identify also gives each program, with its digest, to visit.
func (i Installed) identify(visit func(program *os.File, digest string) error) (Runtime, error) {
	runtime, all := Runtime{Version: i.Version(), Programs: map[string]string{}}, sha256.New()
	for _, name := range slices.Concat(i.Programs, i.Companions) {
		program, err := os.Open(i.path(name))
		if err != nil {
			return Runtime{}, err
		}
		digest, err := digestOf(program)
		if err == nil {
			err = visit(program, digest)
		}
		if program.Close(); err != nil {
			return Runtime{}, err
		}
		if runtime.Programs[name] = digest; slices.Contains(i.Programs, name) {
			if filepath.IsAbs(name) {
				name = filepath.Base(name) // so that a digest can be pinned for hosts that differ
			}
			fmt.Fprintf(all, "%s  %s\n", digest, name)
		}
	}
	runtime.Digest = fmt.Sprintf("%x", all.Sum(nil))
	return runtime, nil
}

// copyTo names each program by its digest. They are copies, and not links,
// since an upgrade may write over the installed files.
func (i Installed) copyTo(dir string) error {
	runtime, err := i.identify(func(program *os.File, digest string) error {
		_ = os.Remove(filepath.Join(dir, digest)) // two programs may be the same
		return copyFile(program, filepath.Join(dir, digest))
	})
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(runtime)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, runtimeRecord), encoded, 0o600)
}
