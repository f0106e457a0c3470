// Command caisson-runsc is runsc with a file server for volumes. Caisson starts
// it; it is not for running by hand.
package main

import (
	"gvisor.dev/gvisor/runsc/cli/maincli"
	_ "gvisor.dev/gvisor/runsc/coretagprime" // as runsc's own main does
	"gvisor.dev/gvisor/runsc/gofer/fs/extension"

	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor/gofer"
)

func main() {
	extension.Register(new(gofer.Extension))
	maincli.Main()
}
