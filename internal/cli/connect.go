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
	"github.com/caisson-sandbox/caisson/internal/cafile"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/linux"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
)

const (
	urlVariable = "CAISSON_URL"
	keyVariable = "CAISSON_API_KEY"
)

var (
	errNoServer   = errors.New("no server is running")
	errNeedsLinux = fmt.Errorf("a server and its sandboxes run only on Linux: run this there, or set %s and %s to use a server from here", urlVariable, keyVariable)
)

// findServer returns the server that the environment names, or else the one on
// the data directory, with the built-in key of that name.
func (a *app) findServer(key string, patience time.Duration) (*apiclient.Client, error) {
	client := &apiclient.Client{URL: os.Getenv(urlVariable), Key: os.Getenv(keyVariable)}
	var err error
	if client.URL != "" {
		if parsed, err := url.Parse(client.URL); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return nil, fmt.Errorf("%s must be like http://127.0.0.1:7766, not %q", urlVariable, client.URL)
		}
		if client.Key == "" {
			return nil, fmt.Errorf("%s is set, so %s must be too", urlVariable, keyVariable)
		}
		client.Transport, err = cafile.Trusting(http.DefaultTransport.(*http.Transport), os.Getenv(cafile.Variable))
		return client, err
	}
	if client.URL = a.dirs.ServerURL(patience); client.URL == "" {
		if _, err := os.Stat(home.ServiceData); err == nil && a.dirs.Data != home.ServiceData {
			return nil, fmt.Errorf("%w on %s: to reach this host's service, use \"sudo -u caisson caisson\", or set %s and %s", errNoServer, a.dirs.Data, urlVariable, keyVariable)
		}
		return nil, fmt.Errorf("%w on %s: start one with \"caisson serve\", or set %s and %s", errNoServer, a.dirs.Data, urlVariable, keyVariable)
	}
	client.Transport = a.dirs.ServerTransport()
	client.Key, err = a.dirs.ReadKey(key)
	return client, err
}

// serverUnless is findServer, unless the user has brought a policy, which a server would not take. Then there is none.
func (a *app) serverUnless(policyFile, key string) (*apiclient.Client, error) {
	switch url := os.Getenv(urlVariable); {
	case policyFile == "":
		return a.findServer(key, 0)
	case url != "":
		return nil, fmt.Errorf("the server at %s has its own policy: leave out --policy, or unset %s", url, urlVariable)
	}
	return nil, errNoServer
}

// withServer wraps a command that needs a server.
func (a *app) withServer(ctx context.Context, use func(context.Context, *apiclient.Client) error) error {
	client, err := a.findServer(control.AdminKey, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return use(ctx, client)
}

// withData wraps a command that needs only the data directory, and goes through its server if it has one.
func (a *app) withData(ctx context.Context, use func(context.Context, *apiclient.Client) error) error {
	if err := a.withServer(ctx, use); !errors.Is(err, errNoServer) {
		return err
	}
	if !linux.Supported {
		return errNeedsLinux
	}
	embedded, err := server.EmbedWithoutNode(ctx, server.Options{Dirs: a.dirs, Policy: policy.Default(), Log: newLog(slog.LevelWarn)})
	if err != nil {
		return err
	}
	return errors.Join(use(ctx, embedded.Client(control.AdminKey)), embedded.Close())
}

// core is a server or an embedded Caisson, as a command that runs sandboxes reaches it.
type core struct {
	// approver has another key where this user has two, since none approves its own request.
	client, approver *apiclient.Client
	release          func()
	// embedded is nil if there is a server.
	embedded *server.Embedded
}

// serverOrEmbedded embeds Caisson if there is no server to use.
func (a *app) serverOrEmbedded(ctx context.Context, host hostFlags) (core, error) {
	if client, err := a.serverUnless(host.policyFile, control.OperatorKey); !errors.Is(err, errNoServer) {
		var approver *apiclient.Client
		if os.Getenv(urlVariable) == "" {
			approver, _ = a.findServer(control.AdminKey, 0)
		}
		return core{client, approver, func() {}, nil}, err
	}
	options, err := a.options(host, slog.LevelWarn)
	if err != nil {
		return core{}, err
	}
	embedded, err := server.Embed(ctx, options)
	if err != nil {
		return core{}, err
	}
	return core{embedded.Client(control.OperatorKey), embedded.Client(control.AdminKey), func() {
		if err := embedded.Close(); err != nil {
			warn("%v", err)
		}
	}, embedded}, nil
}

// withoutSandboxes is serverOrEmbedded for work that needs nothing of the host.
func (a *app) withoutSandboxes(ctx context.Context, policyFile string, use func(*apiclient.Client) error) error {
	if client, err := a.serverUnless(policyFile, control.OperatorKey); err == nil {
		return use(client)
	} else if !errors.Is(err, errNoServer) {
		return err
	}
	rules, err := policy.Load(policyFile)
	if err != nil {
		return err
	}
	embedded, err := server.EmbedWithoutNode(ctx, server.Options{Dirs: a.dirs, Policy: rules, Version: version, Log: newLog(slog.LevelWarn)})
	if err != nil {
		return err
	}
	return errors.Join(use(embedded.Client(control.OperatorKey)), embedded.Close())
}

func newLog(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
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
	if !linux.Supported {
		return options, errNeedsLinux
	}
	options = server.Options{Dirs: a.dirs, Version: version, Progress: os.Stderr, Log: newLog(level)}
	if options.Waive, err = node.ParseWaiver(h.waive); err != nil {
		return options, err
	}
	options.Cgroups = cgroup.Claim()
	options.Cgroups.EnterScope()
	options.Policy, err = policy.Load(h.policyFile)
	return options, err
}
