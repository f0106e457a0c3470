package kube

import (
	"encoding/pem"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/cluster/link/linktest"
)

// connect returns a client of a server that has those answers, and its account's folder.
func connect(t *testing.T, answer http.HandlerFunc) (*Client, string) {
	server, dir := httptest.NewUnstartedServer(answer), t.TempDir()
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for name, content := range map[string]string{"ca.crt": string(authority), "namespace": "ours\n", "token": "first\n"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	client, err := New(server.URL, dir)
	must(t, err)
	t.Cleanup(client.http.CloseIdleConnections)
	return client, dir
}

func TestEndpointsHaveOneAddressForEachPodReadyOrNot(t *testing.T) {
	client, _ := connect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apis/discovery.k8s.io/v1/namespaces/ours/endpointslices" || r.URL.Query().Get("labelSelector") != "kubernetes.io/service-name=workers" {
			t.Errorf("it asked for %s", r.URL)
		}
		_, _ = io.WriteString(w, `{"items": [
			{"ports": [{"name": "cluster", "port": 7767}], "endpoints": [
				{"addresses": ["2001:db8::1"], "targetRef": {"name": "both"}}, {"addresses": ["2001:db8::2"], "targetRef": {"name": "six"}}]},
			{"ports": [{"name": "health", "port": 7000}, {"name": "cluster", "port": 7767}], "endpoints": [
				{"addresses": ["192.0.2.1"], "targetRef": {"name": "both"}, "conditions": {"ready": false}},
				{"addresses": ["192.0.2.3"]}, {"addresses": [], "targetRef": {"name": "pending"}}]},
			{"ports": null, "endpoints": null}]}`)
	})
	want := map[string]string{"both": "192.0.2.1:7767", "six": "[2001:db8::2]:7767", "192.0.2.3:7767": "192.0.2.3:7767"}
	if got, err := client.Endpoints(t.Context(), "workers", "cluster"); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestATokenIsReadAgainAndARefusalSaysWhy(t *testing.T) {
	client, dir := connect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer second" {
			http.Error(w, `{"message": "expired", "status": "Failure"}`, http.StatusUnauthorized)
			return
		}
		_, _ = io.Copy(w, r.Body)
	})
	_, err := client.Endpoints(t.Context(), "workers", "cluster")
	if refusal, ok := errors.AsType[*Refusal](err); !ok || *refusal != (Refusal{http.StatusUnauthorized, "expired"}) {
		t.Errorf("got %v", err)
	}
	must(t, os.WriteFile(filepath.Join(dir, "token"), []byte("second"), 0o600))
	var got string
	if err := client.Do(t.Context(), http.MethodPost, "/echo", "sent", &got); err != nil || got != "sent" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheTokenGoesOnlyToAServerOfTheAccountsAuthority(t *testing.T) {
	client, dir := connect(t, func(http.ResponseWriter, *http.Request) { t.Error("it was sent") })
	must(t, os.Rename(filepath.Join(linktest.NewAuthority(t).Issue(), "ca.crt"), filepath.Join(dir, "ca.crt")))
	client, err := New(client.url, dir)
	must(t, err)
	if client.Do(t.Context(), http.MethodGet, "/", nil, nil) == nil {
		t.Error("the call succeeded")
	}
}
