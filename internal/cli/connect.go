package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
)

const (
	urlVariable = "CAISSON_URL"
	keyVariable = "CAISSON_API_KEY"
)

var errNoServer = errors.New("no server is running")

// findServer returns the server that the environment names, or else the one on
// the data directory, with the built-in key of a role.
func (a *app) findServer(role control.Role, patience time.Duration) (*apiclient.Client, error) {
	client := &apiclient.Client{URL: os.Getenv(urlVariable), Key: os.Getenv(keyVariable), Transport: http.DefaultTransport}
	if client.URL != "" {
		if parsed, err := url.Parse(client.URL); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return nil, fmt.Errorf("%s must be like http://127.0.0.1:7766, not %q", urlVariable, client.URL)
		}
		if client.Key == "" {
			return nil, fmt.Errorf("%s is set, so %s must be too", urlVariable, keyVariable)
		}
		return client, nil
	}
	if client.URL = a.dirs.ServerURL(patience); client.URL == "" {
		return nil, fmt.Errorf("%w on %s: start one with \"caisson serve\", or set %s and %s", errNoServer, a.dirs.Data, urlVariable, keyVariable)
	}
	client.Transport = &http.Transport{} // never through a proxy
	var err error
	client.Key, err = a.dirs.ReadKey(string(role))
	return client, err
}

// withServer wraps a command that needs a server.
func (a *app) withServer(ctx context.Context, use func(context.Context, *apiclient.Client) error) error {
	client, err := a.findServer(control.Admin, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return use(ctx, client)
}

// hostFlags are those of the commands that run sandboxes in this process.
type hostFlags struct {
	policyFile string
	waive      []string
}

func (h *hostFlags) addWaive(flags *pflag.FlagSet) {
	flags.StringSliceVar(&h.waive, "waive", strings.FieldsFunc(os.Getenv("CAISSON_WAIVE"), func(r rune) bool { return r == ',' }),
		"`limits` to do without where this host cannot enforce them: cpu, memory, processes or all (also $CAISSON_WAIVE)")
}

func (h *hostFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&h.policyFile, "policy", "", "the policy `file` (default: the built-in profiles)")
	h.addWaive(flags)
}

// options may start the program again in a cgroup of its own, so call it
// before anything is read or done.
func (a *app) options(h hostFlags, level slog.Level) (options server.Options, err error) {
	options = server.Options{
		Dirs: a.dirs, Version: version, Progress: os.Stderr,
		Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})),
	}
	if options.Waive, err = node.ParseWaiver(h.waive); err != nil {
		return options, err
	}
	options.Cgroups = cgroup.Claim()
	options.Cgroups.EnterScope()
	options.Policy, err = policy.Load(h.policyFile)
	return options, err
}
