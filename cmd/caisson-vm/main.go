// Command caisson-vm is both ends of a microVM: on the host it confines the
// monitor, and in the guest it is the first process. It is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/jail"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/supervisor"
)

func main() {
	run := jail.Main
	if os.Args[0] == supervisor.Path {
		run = supervisor.Main
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "caisson-vm:", err)
		os.Exit(1)
	}
}
