package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/control"
)

func TestAPolicyIsRefusedWithTheAddressOfTheServerThatHasItsOwn(t *testing.T) {
	t.Setenv(urlVariable, "http://127.0.0.1:7766")
	_, err := new(app).serverUnless("policy.yaml", control.AdminKey)
	if want := "the server at http://127.0.0.1:7766 has its own policy"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	t.Setenv(urlVariable, "")
	if _, err := new(app).serverUnless("policy.yaml", control.AdminKey); !errors.Is(err, errNoServer) {
		t.Errorf("with no server named, got %v", err)
	}
}
