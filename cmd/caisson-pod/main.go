// Command caisson-pod is the first process of a sandbox's pod. It is not for running by hand.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/launcher"
)

// The main thread's namespaces are what the node takes for the pod's, so it must not be the one that moves to the sandbox's.
func init() { runtime.LockOSThread() }

func main() {
	fmt.Fprintln(os.Stderr, "caisson-pod:", launcher.Main(os.Args[1:]))
	os.Exit(1)
}
