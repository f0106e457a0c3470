package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/server"
)

func (a *app) serveCommand() *cobra.Command {
	var host hostFlags
	var logs logFlags
	var serve server.ServeOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server that E2B's SDKs talk to",
		Long: `Run the server that E2B's SDKs talk to.

The first start makes an admin key and an agent key, in keys/ of the data directory.
CAISSON_API_KEY, if set, becomes the agent key. On SIGINT or SIGTERM the running sandboxes
are saved, and the next start resumes them. On SIGHUP the policy is read again.`,
		Args: cobra.NoArgs,
		RunE: logs.serving(func(ctx context.Context, log *slog.Logger) (err error) {
			if serve.Options, err = a.hostOptions(host, logs, log, serve.Capacity); err != nil {
				return err
			}
			reloads := make(chan os.Signal, 1)
			signal.Notify(reloads, unix.SIGHUP)
			serve.AgentKey, serve.Reloads = os.Getenv(keyVariable), reloads
			return server.Serve(ctx, serve)
		}),
	}
	host.add(cmd.Flags())
	logs.add(cmd.Flags())
	addDoorFlags(cmd.Flags(), &serve.Doors)
	addCapacityFlags(cmd.Flags(), &serve.Capacity)
	return cmd
}

// serving returns what runs a server with its log, until SIGINT or SIGTERM.
func (l *logFlags) serving(serve func(context.Context, *slog.Logger) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		log, err := l.open()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
		context.AfterFunc(ctx, stop) // a second one ends the process
		defer stop()
		if err = serve(ctx, log); err != nil && l.isJSON() {
			log.Error("the server has failed", "error", err)
			return exitStatus(1)
		}
		return err
	}
}

// hostOptions are those of a server that runs sandboxes.
func (a *app) hostOptions(host hostFlags, logs logFlags, log *slog.Logger, capacity server.Capacity) (options server.Options, err error) {
	if capacity.PoolSize < 0 || capacity.MaxSandboxes < 0 {
		return options, errors.New("--pool and --max-sandboxes cannot be negative")
	}
	if options, err = a.options(host, slog.LevelInfo); err != nil {
		return options, err
	}
	if options.Log = log; logs.isJSON() {
		options.Progress = slog.NewLogLogger(log.Handler(), slog.LevelInfo).Writer()
	}
	for _, limit := range node.CgroupLimits {
		if reason := options.Cgroups.Missing[limit.Controller]; reason != nil && options.Waive.Covers(limit.Name) {
			log.Warn("a limit is waived, and not enforced", "limit", limit.Name, "reason", reason)
		}
	}
	return options, nil
}

func addDoorFlags(flags *pflag.FlagSet, doors *server.Doors) {
	flags.StringVar(&doors.Listen, "listen", "127.0.0.1:7766", "the `address` to listen on")
	flags.StringVar(&doors.CertFile, "tls-cert", "", "a PEM `file` with the certificate and its chain, for TLS on --listen; a renewal needs no restart")
	flags.StringVar(&doors.KeyFile, "tls-key", "", "a PEM `file` with that certificate's key")
	flags.BoolVar(&doors.InsecureHTTP, "insecure-http", false, "allow listening beyond loopback without TLS")
	flags.StringVar(&doors.Ports.Domain, "ports-domain", "", "sandboxes' ports are at PORT-ID.`domain` (default: localhost, with the port that serves them)")
	flags.StringVar(&doors.Ports.Listen, "ports-listen", "", "serve sandboxes' ports at this `address`, and not at the API's")
	flags.StringVar(&doors.Ports.CertFile, "ports-cert", "", "a PEM `file` with the certificate for *.domain, for TLS on --ports-listen")
	flags.StringVar(&doors.Ports.KeyFile, "ports-key", "", "a PEM `file` with that certificate's key")
	flags.BoolVar(&doors.Ports.RequireToken, "ports-require-token", false, "demand the traffic token on every sandbox's ports")
}

func addCapacityFlags(flags *pflag.FlagSet, capacity *server.Capacity) {
	flags.IntVar(&capacity.PoolSize, "pool", 4, "how many sandboxes of each shape wait, ready to be handed out (default: 4, and then by demand and free memory)")
	flags.IntVar(&capacity.MaxSandboxes, "max-sandboxes", 0, "how many may run at once (default: one for each 64MiB of memory)")
	capacity.QueueTimeout = 20 * time.Second
	flags.Var((*durationFlag)(&capacity.QueueTimeout), "queue-timeout", "how long a caller waits for a sandbox before getting 429 (default: 20s, or 55s behind a burst)")
	capacity.PoolsFollowDemand, capacity.BurstGrace = true, 35*time.Second // E2B's SDKs give up after 60
	replacesDefault(flags.Lookup("pool"), func() { capacity.PoolsFollowDemand = false })
	replacesDefault(flags.Lookup("queue-timeout"), func() { capacity.BurstGrace = 0 })
}

// replacesDefault is for a flag whose default is more than a value, and is told in its usage.
func replacesDefault(flag *pflag.Flag, given func()) {
	flag.Value, flag.DefValue = notingValue{flag.Value, given}, ""
}

type notingValue struct {
	pflag.Value
	given func()
}

func (v notingValue) Set(text string) error {
	v.given()
	return v.Value.Set(text)
}
