package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/ports"
	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/cluster/front"
	"github.com/caisson-sandbox/caisson/internal/cluster/keyring"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/cluster/pods"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/kube"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

const (
	// openCalls is how long a front that is stopping waits for them.
	openCalls = 25 * time.Second
	// workersPort is the name of theirs in their Service.
	workersPort = "cluster"
)

// Link describes a process's end of the cluster's own connections.
type Link struct {
	ClusterListen string
	// ClusterTLS is a folder with ca.crt, tls.crt and tls.key.
	ClusterTLS string
}

// FrontOptions describe a front.
type FrontOptions struct {
	Options
	Doors
	Link
	// Advertise is where workers reach ClusterListen.
	Advertise string
	// KeyDir has the files root, admin and agent.
	KeyDir string
	// Workers are those of a Service of Kubernetes, or else these addresses.
	WorkerService string
	Workers       []string
	// PodNamespace and PodImage are those of the pod tier, or empty.
	PodNamespace, PodImage string
	// Linger is how long it goes on taking requests once it is no longer ready.
	Linger time.Duration
}

func (o FrontOptions) discovery() (func(context.Context) (map[string]string, error), error) {
	if o.WorkerService == "" {
		fixed := map[string]string{}
		for _, address := range o.Workers {
			fixed[address] = address
		}
		return func(context.Context) (map[string]string, error) { return fixed, nil }, nil
	}
	client, err := kube.InCluster()
	return func(ctx context.Context) (map[string]string, error) {
		return client.Endpoints(ctx, o.WorkerService, workersPort)
	}, err
}

// ServeFront runs a front until ctx ends.
func ServeFront(ctx context.Context, options FrontOptions) (err error) {
	options.Log = limitOutages(options.Log)
	config := front.Config{Address: options.Advertise, Log: options.Log}
	if config.Identity, err = link.LoadIdentity(options.ClusterTLS, link.Front, options.Log); err != nil {
		return fmt.Errorf("--cluster-tls: %w", err)
	}
	if config.Discover, err = options.discovery(); err != nil {
		return fmt.Errorf("--worker-service: %w", err)
	}
	if options.PodNamespace != "" {
		config.Pods = &pods.Namespace{Name: options.PodNamespace, Image: options.PodImage, BinDir: options.Dirs.Bin}
		if config.Pods.Kube, err = kube.InCluster(); err != nil {
			return fmt.Errorf("--pod-namespace: %w", err)
		}
	}
	requests, stopTelemetry := startTelemetry(options.Options)
	defer stopTelemetry()
	watchExpiry(requests.Metrics, "cluster", config.Identity.Certificate())
	c, f, err := openFront(ctx, options, config, requests.Metrics)
	if err != nil {
		return err
	}
	err = c.serveFront(ctx, options, f, requests)
	f.Close()
	return errors.Join(err, c.close())
}

func openFront(ctx context.Context, options FrontOptions, config front.Config, metrics *telemetry.Metrics) (_ *core, _ *front.Front, err error) {
	backing, err := OpenBacking(ctx, options.Log)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			backing.Store.Close()
		}
	}()
	if err := backing.Store.OpenToFronts(ctx); err != nil {
		return nil, nil, err
	}
	if err := vouchForRuntime(ctx, options.Options, backing.Catalogue); err != nil {
		return nil, nil, err
	}
	ring, err := keyring.Open(ctx, options.KeyDir, backing.Store)
	if err != nil {
		return nil, nil, err
	}
	keys := func(name string, generate func() ([]byte, error)) ([]byte, error) {
		return ring.Ensure(context.WithoutCancel(ctx), name, generate)
	}
	config.Store, config.Catalogue = backing.Store, backing.Catalogue
	if config.Key, err = keys("workers", func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil }); err != nil {
		return nil, nil, err
	}
	config.Audit, err = audit.OpenPostgres(ctx, backing.Store.DB(), audit.PostgresOptions{
		Options: audit.Options{
			Key:         func(generate func() ([]byte, error)) ([]byte, error) { return keys(control.AuditKey, generate) },
			SegmentSize: control.RetentionOf(options.Policy).SegmentSize(),
		},
		Put: backing.Bucket.Put, Log: options.Log,
		Get: func(ctx context.Context, key string) ([]byte, error) {
			data, err := backing.Bucket.Get(ctx, key)
			if errors.Is(err, bucket.ErrNotFound) {
				err = fs.ErrNotExist
			}
			return data, err
		},
	})
	if err != nil {
		return nil, nil, err
	}
	c, f := &core{options: options.Options, audit: config.Audit, stores: []*store.Store{backing.Store}}, front.New(config)
	err = c.openControl(ctx, control.Config{
		Store: backing.Store, Catalogue: backing.Catalogue, Front: f, Keys: keys, HasKey: func(string) bool { return true }, OnEvent: metrics.Count, OwnPorts: c.frontsPorts,
	})
	if err != nil {
		return nil, nil, errors.Join(err, c.audit.Close())
	}
	if err := c.installKeysFrom(ctx, options.KeyDir); err != nil {
		return nil, nil, errors.Join(err, c.close())
	}
	return c, f, nil
}

// vouchForRuntime lets a later release's workers run this one's gVisor, to restore what it saved. A worker's word would not
// do: one that has been broken into could then have the others run any program.
func vouchForRuntime(ctx context.Context, options Options, catalogue *archive.Catalogue) error {
	fingerprint, err := node.Fingerprint(options.Dirs.Bin)
	if err != nil {
		options.Log.Warn("this front cannot read gVisor's programs, so sandboxes will keep only their files across an upgrade of those", "error", err)
		return nil
	}
	return catalogue.Vouch(ctx, fingerprint)
}

func (c *core) frontsPorts() []uint16 {
	ports, _ := c.listening.Load().([]uint16)
	return ports
}

// installKeysFrom makes the built-in keys match the files of a folder that it does not write to.
func (c *core) installKeysFrom(ctx context.Context, dir string) error {
	for _, name := range []string{control.AdminKey, control.AgentKey} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		secret := strings.TrimSpace(string(content))
		if err == nil && (len(secret) < keyring.LeastAPIKey || !headerSafe.MatchString(secret)) {
			err = errors.New("it must be 16 to 512 visible ASCII characters, and for older SDKs e2b_ and hex digits")
		}
		if err == nil {
			err = c.control.InstallKey(ctx, name, secret)
		}
		if err != nil {
			return fmt.Errorf("setting the %s key from --keys: %w", name, err)
		}
	}
	return nil
}

func (c *core) serveFront(ctx context.Context, options FrontOptions, f *front.Front, requests telemetry.Requests) error {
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
	within, err := f.Identity.Listen(ctx, options.ClusterListen)
	if err != nil {
		return fmt.Errorf("%w; pass another --cluster-listen", err)
	}
	c.listening.Store(append(slices.Clone(inbound.ownPorts), portOf(within)))
	watchExpiry(requests.Metrics, "api", listener.certificate)
	watchExpiry(requests.Metrics, "ports", inbound.certificate)
	f.Start(c.control)

	door := c.door(c.control.Authenticate)
	door.Domain, door.Observer, door.Metrics = inbound.domain.String(), c.control.Observe(), requests.Metrics
	c.ports = c.control.OpenPorts(options.Ports.RequireToken)
	router := ports.NewRouter(door, c.ports, inbound.domain, options.Version)
	serverOf := func(api, ports bool, local http.Handler) *http.Server {
		return c.httpServer(requests.Around(f.Handler(front.Listener{
			Door:   link.Door{Domain: door.Domain, RequireToken: options.Ports.RequireToken, API: api, Ports: ports},
			Errors: door, Router: router, Local: local,
		})))
	}
	shared := inbound.listener == nil
	doors, service := []*http.Server{serverOf(true, shared, router.Before(c.api(door), shared))}, c.httpServer(f.Service())
	defer service.Close()
	failed := make(chan error, 3)
	if !shared {
		apart := serverOf(false, true, router)
		doors = append(doors, apart)
		go func() { failed <- inbound.certificate.Serve(apart, inbound.listener, true) }()
	}
	go func(api *http.Server) { failed <- listener.serve(api) }(doors[0])
	go func() { failed <- service.Serve(within) }()
	go c.followPolicyFile(ctx)
	options.Log.Info("serving as a front", "listen", listener.Addr(), "domain", door.Domain)

	select {
	case err = <-failed:
	case <-ctx.Done():
		options.Log.Info("shutting down")
		f.Leave()
		time.Sleep(options.Linger)
	}
	shutDown(openCalls, doors...)
	shutDown(time.Second, service)
	return err
}
