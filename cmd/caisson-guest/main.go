// Command caisson-guest is PID 1 of every Linux sandbox.
package main

import (
	"fmt"
	"os"

	"github.com/caisson-sandbox/caisson/internal/guest"
)

func main() {
	fmt.Fprintln(os.Stderr, "caisson-guest:", guest.Run(os.Args[1:]))
	os.Exit(1)
}
