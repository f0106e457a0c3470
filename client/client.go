// Package client is the Go SDK for Caisson, a server that runs untrusted code
// in sandboxes.
//
// [New] finds a server, and [Client.Create] gives a [Sandbox], in which to run
// commands and cells and to read and write files. All types are safe for
// concurrent use. The zero value of each option is its default. Options may
// gain fields, so name those that you set.
//
// # Whose failure it is
//
// An error that matches [ErrTask] is the result of the code in the sandbox: an
// exit status, an exception, or a limit that it reached. One that matches
// [ErrCaisson] says nothing about that code, which may be tried again in a new
// sandbox. No error matches both. The rest are mistakes in the call, such as
// [ErrNotFound], or the context's own error.
//
// # Trust
//
// Output, results, file names and the messages of errors may have been written
// by hostile code. Escape them before they reach a terminal or a page, and do
// not use a name from a sandbox as a path on the host.
package client

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cafile"
)

const defaultRetries = 4

// Options say how to reach a server.
type Options struct {
	// URL is like http://127.0.0.1:7766. The default is $CAISSON_URL, or else
	// $E2B_API_URL, which "caisson env" prints.
	URL string
	// APIKey defaults to $CAISSON_API_KEY, or to $E2B_API_KEY if the URL came
	// from $E2B_API_URL: a key is never sent to the other variable's server.
	APIKey string
	// Transport makes the requests. The default honours $HTTPS_PROXY.
	Transport http.RoundTripper
	// CAFile holds the PEM certificates of a private authority, for the default
	// transport to trust beside the host's. The default is $CAISSON_CA_FILE.
	CAFile string
	// Retries is how many more times a call is tried while the server is busy
	// or cannot be reached. The default is 4, and a negative number is none. A
	// call that may have taken effect is repeated only if that is harmless, so
	// no command or cell runs twice.
	Retries int
}

// Client is a server and a key. It holds nothing that must be closed.
type Client struct {
	url, key  string
	transport http.RoundTripper
	retries   int
}

// Each running command holds a connection, so more are kept than is usual.
var defaultTransport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
	TLSHandshakeTimeout: 10 * time.Second,
	IdleConnTimeout:     30 * time.Second,
	MaxIdleConnsPerHost: 64,
	DisableCompression:  true,
	ForceAttemptHTTP2:   true,
}

// New checks the options, and makes no request.
func New(options Options) (*Client, error) {
	address, keyVariable := cmp.Or(options.URL, os.Getenv("CAISSON_URL")), "CAISSON_API_KEY"
	if address == "" {
		address, keyVariable = os.Getenv("E2B_API_URL"), "E2B_API_KEY"
	}
	if address == "" {
		return nil, errors.New(`no server is named: set CAISSON_URL and CAISSON_API_KEY, or run eval "$(caisson env)"`)
	}
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("the server's URL must be like http://127.0.0.1:7766, not %q", address)
	}
	c := &Client{
		url: strings.TrimSuffix(address, "/"), key: cmp.Or(options.APIKey, os.Getenv(keyVariable)),
		transport: options.Transport, retries: max(cmp.Or(options.Retries, defaultRetries), 0),
	}
	if c.key == "" {
		return nil, fmt.Errorf("there is no API key for %s: set %s", address, keyVariable)
	}
	if c.transport == nil {
		transport, err := cafile.Trusting(defaultTransport, cmp.Or(options.CAFile, os.Getenv(cafile.Variable)))
		if err != nil {
			return nil, err
		}
		c.transport = transport
	}
	return c, nil
}
