package node

import (
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

type failer = testmain.Failer

var must = testmain.Must
