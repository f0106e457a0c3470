package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// oldestGVisor is the commit time of the oldest gVisor that may run. Raise it when a
// release of gVisor fixes an escape; snapshots of older ones then resume from disk only.
const oldestGVisor = "20261203234649"

var (
	runtimeDigest  = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	runtimeVersion = regexp.MustCompile(`^[a-z-]*\d+\.\d+\S*$`)
	// commitTime is part of a Go module's version, which is all that gVisor has.
	commitTime = regexp.MustCompile(`[.-](\d{14})-[0-9a-f]{12}`)
)

// Runtimes is the policy's runtimes key. The zero value refuses only what Caisson itself does.
type Runtimes struct {
	// pinned, unless it is nil, lists the only digests that may run.
	pinned []string
	// refused lists digests and versions.
	refused []string
}

func (r *Runtimes) reader() reader {
	return fields(map[string]reader{
		"pin": list(&r.pinned, parseRuntimeDigest),
		"refuse": list(&r.refused, func(text string) (string, error) {
			if runtimeVersion.MatchString(text) {
				return text, nil
			}
			return parseRuntimeDigest(text)
		}),
	})
}

func parseRuntimeDigest(text string) (string, error) {
	if text = strings.ToLower(text); !runtimeDigest.MatchString(text) {
		return "", fmt.Errorf("%.100q does not name a runtime as \"caisson doctor\" prints it: sha256: and 64 hex digits", text)
	}
	return text, nil
}

// Check says whether a build of a tier's runtime may run.
func (r Runtimes) Check(tier, version, digest string) error {
	digest = "sha256:" + digest
	var reason string
	switch built := commitTime.FindStringSubmatch(version); {
	case tier == GVisor && built == nil:
		reason = "it does not say which release it was built from; use the one that make build makes"
	case tier == GVisor && built[1] < oldestGVisor:
		reason = "it is older than the oldest release that Caisson holds to be safe"
	case slices.Contains(r.refused, digest) || slices.Contains(r.refused, version):
		reason = "it is in runtimes.refuse of the policy"
	case r.pinned != nil && !slices.Contains(r.pinned, digest):
		reason = "it is not in runtimes.pin of the policy"
	default:
		return nil
	}
	return fault.New(fault.Unavailable, "the %s runtime %s (%s) is refused: %s", tier, version, digest, reason)
}
