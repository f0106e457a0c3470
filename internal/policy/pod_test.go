package policy

import (
	"strings"
	"testing"
)

func TestBadPodSettingsAreRefused(t *testing.T) {
	for settings, complaint := range map[string]string{
		"{runtime_class: Kata/../x}": "not the name of a Kubernetes object",
		"{per_worker: 0}":            "not from 1 to 4096",
		"{start_timeout: 2h}":        "not from 1s to 1h",
		"{privileged: true}":         "unknown key",
	} {
		if _, err := Parse([]byte("version: 1\ntiers: {pod: " + settings + "}")); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gave %v", settings, err)
		}
	}
}

func TestTheLargestLimitsComeFromAnyProfile(t *testing.T) {
	most := parse(t, "version: 1\nprofiles: {wide: {max: {cpus: 16}}, deep: {limits: {disk: 50GiB}}}").Largest()
	if most.CPUs != 16 || most.Memory != 8*GiB || most.Disk != 50*GiB {
		t.Errorf("got %+v", most)
	}
}
