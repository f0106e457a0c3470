// Package kube calls the API of the Kubernetes cluster that a pod runs in.
//
// A front makes a handful of calls. client-go would add hundreds of types that
// register themselves at every start of caisson run.
package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	patience   = 10 * time.Second
	maxAnswer  = 64 << 20
)

// Client acts as the pod's service account.
type Client struct {
	// Namespace is the pod's own.
	Namespace string

	url, tokenFile string
	http           *http.Client
}

// InCluster returns the client of this pod.
func InCluster() (*Client, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("this is not a pod of Kubernetes: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
	}
	return New("https://"+net.JoinHostPort(host, port), accountDir)
}

// New returns a client of the server at a URL, given a folder with ca.crt, namespace and token.
func New(url, dir string) (*Client, error) {
	authority, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	namespace, unknown := os.ReadFile(filepath.Join(dir, "namespace"))
	if err = errors.Join(err, unknown); err != nil {
		return nil, fmt.Errorf("reading the pod's service account: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, errors.New("the service account's ca.crt has no certificate")
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, IdleConnTimeout: time.Minute}
	return &Client{strings.TrimSpace(string(namespace)), url, filepath.Join(dir, "token"), &http.Client{Transport: transport, Timeout: patience}}, nil
}

// Refusal is an answer other than success.
type Refusal struct {
	Status  int    `json:"-"`
	Message string `json:"message"`
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("Kubernetes answered %d: %s", r.Status, r.Message)
}

// Do sends in, and decodes the answer into out. Either may be nil.
func (c *Client) Do(ctx context.Context, method, path string, in, out any) error {
	token, err := os.ReadFile(c.tokenFile) // each time, since it is rotated
	if err != nil {
		return fmt.Errorf("reading the pod's service account: %w", err)
	}
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + strings.TrimSpace(string(token))}, "Content-Type": {"application/json"}, "Accept": {"application/json"},
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	switch {
	case err != nil:
		return err
	case response.StatusCode/100 != 2:
		refusal := &Refusal{Status: response.StatusCode}
		_ = json.Unmarshal(answer, refusal) // the status says enough
		return refusal
	case out == nil:
		return nil
	}
	return json.Unmarshal(answer, out)
}
