// Command caisson runs untrusted code in sandboxes: once, or as a server for E2B's SDKs.
package main

import (
	"os"

	"github.com/caisson-sandbox/caisson/internal/cli"
)

func main() { os.Exit(cli.Main()) }
