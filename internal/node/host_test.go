package node

import (
	"errors"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
)

func TestALimitThatCannotBeEnforcedMustBeWaivedByName(t *testing.T) {
	reason := errors.New("no cgroup is delegated")
	host := &cgroup.Parent{Missing: map[cgroup.Controller]error{cgroup.Memory: reason, cgroup.PIDs: reason, cgroup.Freezer: reason}}
	for given, needed := range map[string]string{
		"": "memory,processes", "cpu": "memory,processes", "memory": "processes", "processes memory": "", "all": "",
	} {
		waiver, err := ParseWaiver(strings.Fields(given))
		must(t, err)
		err = waiver.check(host)
		if needed == "" {
			must(t, err)
		} else if !errors.Is(err, reason) || !strings.Contains(err.Error(), "--waive="+needed+" ") {
			t.Errorf("waiving %q gave %v, want it to ask for %s", given, err, needed)
		}
	}
	must(t, Waiver(nil).check(&cgroup.Parent{}))
}

func TestOnlyCgroupLimitsCanBeWaived(t *testing.T) {
	for _, name := range []string{"disk", "pids", "ALL", ""} {
		if _, err := ParseWaiver([]string{"cpu", name}); err == nil || !strings.Contains(err.Error(), "all, cpu, memory, processes") {
			t.Errorf("%q gave %v", name, err)
		}
	}
}
