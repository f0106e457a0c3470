// Command caisson-wasm is a sandbox of the Wasm tier, and that tier's compiler.
// Caisson starts it; it is not for running by hand.
package main

import (
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/wasmguest"
)

func main() {
	if err := wasmguest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
