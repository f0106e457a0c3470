package doctor

import (
	"slices"
	"testing"
)

func TestHostileCodeIsNeverSentToAContainer(t *testing.T) {
	for _, c := range []struct {
		sound map[string]bool
		want  []string
	}{
		{map[string]bool{"container": true, "gvisor": true, "microvm": true}, []string{"use container", "use gvisor", "use microvm"}},
		{map[string]bool{"gvisor": true}, []string{"use gvisor, since container is not available", "use gvisor", "use gvisor, since microvm is not available"}},
		{map[string]bool{"container": true, "wasm": true}, []string{"use container", "no tier here is fit for it", "no tier here is fit for it"}},
	} {
		var got []string
		for _, finding := range recommend(c.sound) {
			got = append(got, finding.Detail)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v gave %q", c.sound, got)
		}
	}
}
