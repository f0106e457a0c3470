package node

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/cgroups"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
)

// fakeCgroup writes the files of one in MiB. A limit of zero is none.
func fakeCgroup(t *testing.T, dir string, v2 bool, limit, charged, cache int64) {
	files := map[string]string{
		"memory.limit_in_bytes": fmt.Sprint(limit << 20), "memory.usage_in_bytes": fmt.Sprint(charged << 20),
		"memory.stat": fmt.Sprintf("inactive_file 0\ntotal_inactive_file %d\n", cache<<20),
	}
	unlimited, file := "9223372036854771712", "memory.limit_in_bytes"
	if v2 {
		files = map[string]string{
			"memory.max": fmt.Sprint(limit << 20), "memory.current": fmt.Sprint(charged << 20), "memory.stat": fmt.Sprintf("inactive_file %d\n", cache<<20),
		}
		unlimited, file = "max", "memory.max"
	}
	if files["cgroup.procs"] = ""; limit == 0 {
		files[file] = unlimited
	}
	must(t, os.MkdirAll(dir, 0o700))
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}

func TestCapacityAndPressureFollowTheTightestLimitAbove(t *testing.T) {
	cgroups.TestMode = true
	t.Cleanup(func() { cgroups.TestMode = false })
	machine := hostMemory{}
	for _, v2 := range []bool{false, true} {
		for _, c := range []struct {
			pod, container, charged, cache int64
			capacity                       int
			short, low                     bool
		}{
			{0, 0, 1000, 0, machine.defaultMaxSandboxes(), false, false},
			{2048, 1024, 700, 0, 16, false, false},
			{1024, 0, 800, 0, 16, true, false},
			{1024, 2048, 900, 0, 16, true, true},
			{0, 1024, 1020, 600, 16, false, false},
			{0, 200, 50, 0, 4, false, false},
		} {
			pod := t.TempDir()
			container := filepath.Join(pod, "container")
			fakeCgroup(t, pod, v2, c.pod, c.charged, c.cache)
			fakeCgroup(t, container, v2, c.container, c.charged, c.cache)
			m := findHostMemory(&cgroup.Parent{Group: cgroup.Group{V2: v2, Dirs: map[cgroup.Controller]string{cgroup.Memory: container}}})
			if m.defaultMaxSandboxes() != c.capacity || m.isShort() != (c.short || machine.isShort()) || m.isLow() != (c.low || machine.isLow()) {
				t.Errorf("v2 %t, %+v: got %d, short %t, low %t", v2, c, m.defaultMaxSandboxes(), m.isShort(), m.isLow())
			}
		}
	}
}
