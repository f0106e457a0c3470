package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

// Claim finds the controllers that this process may use. On v2 it moves the
// process into a leaf, so call it before starting any other.
func Claim() *Parent {
	p := &Parent{Group{V2: cgroups.IsCgroup2UnifiedMode(), Dirs: map[Controller]string{}}, map[Controller]error{}}
	find := ownV1
	if p.V2 {
		dir, err := claimV2()
		find = func(c Controller) (string, error) {
			if err != nil || c == Freezer || c == CPUAcct {
				return dir, err
			}
			return dir, handDown(dir, c)
		}
	}
	for _, c := range controllers {
		if dir, err := find(c); err != nil {
			p.Missing[c] = err
		} else {
			p.Dirs[c] = dir
		}
	}
	return p
}

func ownV1(c Controller) (string, error) {
	own, err := cgroups.GetOwnCgroup(string(c))
	if err != nil {
		return "", err
	}
	mount, root, err := cgroups.FindCgroupMountpointAndRoot("", string(c))
	if err != nil {
		return "", err
	}
	// In a container the mount may show only the subtree that we are in.
	below, err := filepath.Rel(root, own)
	if err != nil || !filepath.IsLocal(below) {
		return "", fmt.Errorf("this process's %s cgroup is outside %s", c, mount)
	}
	dir := filepath.Join(mount, below)
	return dir, checkWritable(dir)
}

func checkWritable(dir string) error {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s is not delegated to this user (%w)", dir, err)
	}
	return nil
}

func claimV2() (string, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(unifiedMount, own[""])
	if filepath.Base(dir) == hostLeaf {
		return filepath.Dir(dir), checkWritable(filepath.Dir(dir))
	}
	if err := checkWritable(dir); err != nil {
		return "", err
	}
	// Only the machine's root cgroup lacks this file, and it may hold processes.
	if _, err := os.Stat(filepath.Join(dir, "cgroup.type")); errors.Is(err, os.ErrNotExist) {
		return dir, nil
	}
	pids, err := cgroups.GetPids(dir)
	if err != nil {
		return "", err
	}
	if !slices.Equal(pids, []int{os.Getpid()}) {
		return "", fmt.Errorf("%s is shared with other processes", dir)
	}
	if keptBySystemd(dir) {
		return "", fmt.Errorf("%s is a systemd unit without Delegate=yes", dir)
	}
	leaf := filepath.Join(dir, hostLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, cgroups.WriteFile(leaf, "cgroup.procs", strconv.Itoa(os.Getpid()))
}

func handDown(dir string, c Controller) error {
	for _, file := range []string{"cgroup.subtree_control", "cgroup.controllers"} {
		listed, err := cgroups.ReadFile(dir, file)
		if err != nil {
			return err
		}
		if !slices.Contains(strings.Fields(listed), string(c)) {
			continue
		}
		if file == "cgroup.subtree_control" {
			return nil
		}
		return cgroups.WriteFile(dir, "cgroup.subtree_control", "+"+string(c))
	}
	return fmt.Errorf("the %s controller is not delegated to %s", c, dir)
}
