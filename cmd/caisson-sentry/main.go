// Command caisson-sentry is gVisor's kernel with Caisson's trace sink and late
// patching. It is installed as gvisor_sentry, and runsc starts it.
package main

import (
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor/latepatch"
	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor/sink"
)

func main() {
	sink.Install()
	latepatch.Install()
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}
