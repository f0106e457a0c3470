// Package server assembles control, its node and the HTTP doors: as a server,
// inside a command that needs none, or as a front or a worker of a cluster.
package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/console"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Options are common to both ways of running.
type Options struct {
	Dirs    home.Dirs
	Policy  *policy.Policy
	Cgroups *cgroup.Parent
	Waive   node.Waiver
	Version string
	// Progress receives a line for each step of building a template.
	Progress io.Writer
	Log      *slog.Logger
}

type core struct {
	options Options
	audit   interface {
		audit.Log
		io.Closer
	}
	control *control.Control
	// ports is set in a server.
	ports *control.Ports
	// listening has a front's ports, from when it has them.
	listening atomic.Value

	mu     sync.Mutex // guards stores
	stores []*store.Store
}

// openCore fills in the rest of config. Without a database of its own, it keeps
// its records in memory, and opens the data directory's only for secrets.
func openCore(ctx context.Context, options Options, database string, config control.Config) (_ *core, err error) {
	if err := options.Dirs.CheckWhole(); err != nil {
		return nil, err
	}
	c := &core{options: options}
	c.audit, err = audit.Open(options.Dirs.Audit(), audit.Options{
		Key: func(generate func() ([]byte, error)) ([]byte, error) {
			return options.Dirs.EnsureKey(control.AuditKey, generate)
		},
		SegmentSize: control.RetentionOf(options.Policy).SegmentSize(),
	})
	if err != nil {
		return nil, err
	}
	config.Keys, config.HasKey = options.Dirs.EnsureKey, options.Dirs.HasKey
	config.HasServer = func() bool { return options.Dirs.ServerURL(0) != "" }
	if database == "" {
		config.Secrets = control.Once(func() (*store.Store, error) { return c.openStore(context.Background(), options.Dirs.Database()) })
	}
	if config.Store, err = c.openStore(ctx, database); err == nil {
		err = c.openControl(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(err, c.closeFiles())
	}
	return c, nil
}

// openControl fills in what is the same for every role.
func (c *core) openControl(ctx context.Context, config control.Config) (err error) {
	options := c.options
	config.Policy, config.Audit, config.Log, config.Progress = options.Policy, c.audit, options.Log, options.Progress
	config.DataDir, config.CacheDir, config.BinDir, config.CassetteDir = options.Dirs.Data, options.Dirs.Cache, options.Dirs.Bin, options.Dirs.Cassettes()
	if n := config.Node; n != nil {
		n.BinDir, n.CacheDir, n.Cgroups, n.Waive, n.Progress = options.Dirs.Bin, options.Dirs.Cache, options.Cgroups, options.Waive, options.Progress
	}
	if config.Secrets == nil {
		config.Secrets = func() (*store.Store, error) { return config.Store, nil }
	}
	c.control, err = control.Open(ctx, config)
	return err
}

func (c *core) openStore(ctx context.Context, path string) (*store.Store, error) {
	opened, err := store.Open(ctx, path)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.stores = append(c.stores, opened)
	}
	return opened, err
}

// close stops the node first, which ends the calls that the HTTP server would wait for.
func (c *core) close(doors ...*http.Server) error {
	c.control.Close()
	shutDown(time.Second, doors...)
	if c.ports != nil {
		c.ports.Close()
	}
	c.control.CloseAudit()
	return c.closeFiles()
}

func (c *core) closeFiles() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = c.audit.Close() // first, since a front's is in its database
	for _, opened := range c.stores {
		err = errors.Join(err, opened.Close())
	}
	return err
}

func (c *core) door(authenticate func(context.Context, string) (control.Principal, error)) httpio.Door {
	return httpio.Door{Control: c.control, Authenticate: authenticate, Log: c.options.Log}
}

// api has every route.
func (c *core) api(door httpio.Door) http.Handler {
	mux := http.NewServeMux()
	e2b.Register(mux, door)
	admin.Register(mux, door, c.options.Version)
	if door.Observer != nil {
		console.Register(mux, door)
	}
	return door.Seal(mux)
}

func (c *core) httpServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           httpio.Finishing(handler),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       httpio.IdleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(c.options.Log.Handler(), slog.LevelWarn),
	}
}

// shutDown waits for open calls, and cuts those that outlast its patience.
func shutDown(patience time.Duration, servers ...*http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var closing sync.WaitGroup
	for _, server := range servers {
		closing.Go(func() {
			if server.Shutdown(ctx) != nil {
				server.Close()
			}
		})
	}
	closing.Wait()
}
