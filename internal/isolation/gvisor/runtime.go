package gvisor

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// Runtime identifies the gVisor build, the way that this driver calls it, and
// the CPU features that a snapshot's memory may rely on.
func (d *Driver) Runtime() string {
	sum := sha256.New()
	for _, program := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		// Hashing them would take longer than the rest of a one-shot run.
		if info, err := os.Stat(filepath.Join(d.BinDir, program)); err == nil {
			fmt.Fprintln(sum, info.Size(), info.ModTime().UnixNano())
		}
	}
	fmt.Fprintln(sum, d.Flags(isolation.Shape{}), cpuFeatures())
	_ = json.NewEncoder(sum).Encode(d.Spec(isolation.Shape{})) // a hash takes any write
	return fmt.Sprintf("%s-%x", Tier, sum.Sum(nil)[:8])
}

func cpuFeatures() string {
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer cpuinfo.Close()
	for lines := bufio.NewScanner(cpuinfo); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, "flags") || strings.HasPrefix(line, "Features") {
			return line
		}
	}
	return ""
}
