package client_test

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/client"
)

func TestAPrivateAuthorityIsTrustedOnlyWhenNamed(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		http.Error(w, `{"message": "reached"}`, http.StatusForbidden)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	file := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	for _, c := range []struct{ option, variable, want string }{{"", "", "unknown authority"}, {file, "", "reached"}, {"", file, "reached"}} {
		t.Setenv("CAISSON_CA_FILE", c.variable)
		sdk, err := client.New(client.Options{URL: server.URL, APIKey: "key", CAFile: c.option, Retries: -1})
		must(t, err)
		if _, err := sdk.Create(t.Context(), client.CreateOptions{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %+v it gave %v", c, err)
		}
	}
}
