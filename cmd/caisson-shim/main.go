// Command caisson-shim starts a node's runtimes, and is its watchdog. Caisson
// starts it; it is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/shim"
)

func main() {
	if err := shim.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "caisson-shim:", err)
		os.Exit(1)
	}
}
