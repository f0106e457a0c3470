package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/caisson-sandbox/caisson/internal/api/ports"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/node"
)

var (
	// olderSDKKey is the only form of key that E2B's older clients will send.
	olderSDKKey = regexp.MustCompile(`^e2b_[0-9a-f]+$`)
	headerSafe  = regexp.MustCompile(`^[!-~]{1,512}$`)
)

// Doors describe the listeners that callers use.
type Doors struct {
	Listen string
	// CertFile and KeyFile turn TLS on. InsecureHTTP allows listening beyond loopback without it.
	CertFile, KeyFile string
	InsecureHTTP      bool
	Ports             PortOptions
}

// Capacity describes how many sandboxes a machine holds.
type Capacity struct {
	PoolSize     int
	MaxSandboxes int
	QueueTimeout time.Duration
	// These two are on unless the operator has chosen PoolSize and QueueTimeout.
	PoolsFollowDemand bool
	BurstGrace        time.Duration
}

func (c Capacity) node(dirs home.Dirs) *node.Config {
	return &node.Config{
		SnapshotDir: dirs.Snapshots(), PoolSize: c.PoolSize, PoolsFollowDemand: c.PoolsFollowDemand,
		MaxSandboxes: c.MaxSandboxes, QueueTimeout: c.QueueTimeout, BurstGrace: c.BurstGrace,
	}
}

// ServeOptions describe a server.
type ServeOptions struct {
	Options
	Doors
	Capacity
	// Reloads has a signal for each time that the policy is to be read again.
	Reloads <-chan os.Signal
	// AgentKey, if set, becomes the secret of the built-in agent key.
	AgentKey string
}

// Serve runs a server until ctx ends. Its sandboxes then wait on disk for the next one.
func Serve(ctx context.Context, options ServeOptions) error {
	lock, err := options.Dirs.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	// Before any sandbox is touched, so that a port in use costs nothing.
	listener, err := options.listen(options.Log)
	if err != nil {
		return err
	}
	defer listener.Close()
	inbound, err := options.Ports.open(listener, options.Log)
	if err != nil {
		return err
	}
	defer inbound.close()
	requests, stopTelemetry := startTelemetry(options.Options)
	defer stopTelemetry()
	watchExpiry(requests.Metrics, "api", listener.certificate)
	watchExpiry(requests.Metrics, "ports", inbound.certificate)

	c, err := openCore(ctx, options.Options, options.Dirs.Database(), control.Config{
		OwnPorts: func() []uint16 { return inbound.ownPorts },
		Verifier: options.verifyServer,
		OnEvent:  requests.Metrics.Count,
		Node:     options.node(options.Dirs),
	})
	if err != nil {
		return err
	}
	var url string
	err = c.installKeys(ctx, options.AgentKey)
	if err == nil {
		err = errors.Join(c.control.Prewarm(), announcePorts(options.Dirs, inbound.ownPorts))
	}
	if err == nil {
		url, err = listener.announce(options.Dirs)
	}
	if err != nil {
		return errors.Join(err, c.close())
	}

	door := c.door(c.control.Authenticate)
	door.Domain, door.Observer = inbound.domain.String(), c.control.Observe()
	door.Metrics = requests.Metrics
	c.ports = c.control.OpenPorts(options.Ports.RequireToken)
	router := ports.NewRouter(door, c.ports, inbound.domain, options.Version)
	doors := []*http.Server{c.httpServer(requests.Around(router.Before(c.api(door), inbound.listener == nil)))}
	failed := make(chan error, 2)
	if inbound.listener != nil {
		apart := c.httpServer(requests.Around(router))
		doors = append(doors, apart)
		go func() { failed <- inbound.certificate.Serve(apart, inbound.listener, true) }()
	}
	go func(api *http.Server) { failed <- listener.serve(api) }(doors[0])
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go c.reloadOn(ctx, options.Reloads)
	c.tellSystemd(daemon.SdNotifyReady)
	options.Log.Info(`serving; eval "$(caisson env)" aims the E2B SDKs here, and "caisson console" signs a browser in`, "url", url, "domain", door.Domain, "data", options.Dirs.Data)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	c.tellSystemd(daemon.SdNotifyStopping)
	options.Log.Info("shutting down", "suspending", c.control.Stats().Running)
	return errors.Join(err, options.Dirs.Withdraw(), c.close(doors...))
}

// installKeys makes each built-in key match its file, and the file if there is none.
func (c *core) installKeys(ctx context.Context, agentKey string) error {
	if agentKey != "" && !headerSafe.MatchString(agentKey) {
		return errors.New("CAISSON_API_KEY must be up to 512 visible ASCII characters")
	}
	if agentKey != "" && !olderSDKKey.MatchString(agentKey) {
		c.options.Log.Warn("older E2B SDKs refuse CAISSON_API_KEY, which is not e2b_ and hex digits")
	}
	for name := range control.BuiltIn {
		stored, err := c.options.Dirs.ReadKey(name)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		secret := stored
		if name == control.AgentKey && agentKey != "" {
			secret = agentKey
		} else if stored == "" {
			secret = control.NewSecret()
		}
		if err := c.control.InstallKey(ctx, name, secret); err != nil {
			return fmt.Errorf("setting the %s key: %w", name, err)
		}
		if secret != stored {
			if err := c.options.Dirs.WriteKey(name, secret); err != nil {
				return err
			}
			c.options.Log.Info("stored a new key", "name", name, "file", c.options.Dirs.KeyFile(name))
		}
	}
	return nil
}

func (c *core) tellSystemd(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		c.options.Log.Warn("could not tell systemd", "state", state, "error", err)
	}
}
