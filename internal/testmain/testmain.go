// Package testmain is the TestMain of Caisson's packages. Only tests import it.
package testmain

import (
	"flag"
	"os"
	"testing"

	"go.uber.org/goleak"
	_ "pgregory.net/rapid" // its flags
)

// Run runs a package's tests, and fails if they leave a goroutine behind.
//
// Properties are checked from a fixed seed, so that a failure belongs to the
// change that shows it. To explore, set RAPID_SEED=0 and raise RAPID_CHECKS.
func Run(m *testing.M) {
	// Flags are parsed later, so the command line overrides these.
	_ = flag.Set("rapid.nofailfile", "true")
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "7766")
	}
	goleak.VerifyTestMain(m)
}

// Failer is a *testing.T or a *rapid.T.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends a test at an error.
func Must(t Failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}
