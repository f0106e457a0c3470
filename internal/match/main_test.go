package match

import (
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }
