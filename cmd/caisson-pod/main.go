// Command caisson-pod is the first process of a sandbox's pod. It is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/launcher"
)

func main() {
	fmt.Fprintln(os.Stderr, "caisson-pod:", launcher.Main(os.Args[1:]))
	os.Exit(1)
}
