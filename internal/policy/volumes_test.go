package policy

import (
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func parseVolumes(text string) (Volumes, error) {
	p, err := Parse([]byte("version: 1\nvolumes: " + text))
	if err != nil {
		return Volumes{}, err
	}
	return p.Volumes, nil
}

func TestAVolumesDefaultIsWithinItsCeiling(t *testing.T) {
	for text, want := range map[string]struct{ quota, most Quota }{
		"{}":                                 {Quota{10 * GiB, 1_000_000}, Quota{100 * GiB, 10_000_000}},
		"{max: {size: 1GiB}}":                {Quota{GiB, 1_000_000}, Quota{GiB, 10_000_000}},
		"{limits: {size: 1TiB, files: 500}}": {Quota{TiB, 500}, Quota{TiB, 10_000_000}},
	} {
		volumes, err := parseVolumes(text)
		if err != nil || volumes.Default() != want.quota || volumes.Check(want.most) != nil {
			t.Errorf("%s: the default is %+v: %v", text, volumes.Default(), err)
		}
		for _, over := range []Quota{{Size: want.most.Size + 1}, {Files: want.most.Files + 1}} {
			if !fault.Is(volumes.Check(over), fault.Forbidden) {
				t.Errorf("%s allows %+v", text, over)
			}
		}
	}
	for text, want := range map[string]string{
		"{limits: {size: 2GiB}, max: {size: 1GiB}}": "within max", "{limits: {files: 0}}": "outside the range", "{size: 1GiB}": "unknown key",
	} {
		if _, err := parseVolumes(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAnEmptyListOfProfilesMountsNothing(t *testing.T) {
	for text, want := range map[string]bool{"{}": true, "{profiles: [strict]}": true, "{profiles: [standard]}": false, "{profiles: []}": false, "{profiles: }": false} {
		volumes, err := parseVolumes(text)
		if err != nil || (volumes.CheckMount(Profile{Name: Strict}) == nil) != want {
			t.Errorf("%s: %v", text, err)
		}
	}
}
