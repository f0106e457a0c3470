package policy

import (
	"strings"
	"testing"
)

func TestBadMicroVMSettingsAreRefused(t *testing.T) {
	for settings, complaint := range map[string]string{
		"{monitor: firecracker, emulate: true}": "needs KVM",
		"{monitor: xen}":                        "auto, firecracker or qemu",
		"{qemu: bin/qemu}":                      "absolute path",
		"{slowness: 0}":                         "from 1 to 100",
	} {
		if _, err := Parse([]byte("version: 1\ntiers: {microvm: " + settings + "}")); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gave %v", settings, err)
		}
	}
}
