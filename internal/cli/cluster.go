package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
)

func (a *app) clusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Run one of the two roles of a cluster, as the Helm chart does, or ask about one"}
	cmd.AddCommand(a.frontCommand(), a.workerCommand(), a.workersCommand(), a.webhookKeyCommand())
	return cmd
}

func addLinkFlags(flags *pflag.FlagSet, link *server.Link) {
	flags.StringVar(&link.ClusterListen, "cluster-listen", ":7767", "the `address` that the other role connects to")
	flags.StringVar(&link.ClusterTLS, "cluster-tls", "", "a `folder` with ca.crt, tls.crt and tls.key, for mutual TLS with the other role")
	_ = cobra.MarkFlagRequired(flags, "cluster-tls") // it exists
}

func (a *app) frontCommand() *cobra.Command {
	var policyFile string
	var logs logFlags
	front := server.FrontOptions{Linger: 5 * time.Second}
	cmd := &cobra.Command{
		Use:   "front",
		Short: "Serve the API, and pass each sandbox's calls to its worker",
		Long: `Serve the API, and pass each sandbox's calls to its worker.

A front keeps nothing and needs no privilege. It takes PostgreSQL from CAISSON_DATABASE_URL, and
the storage from CAISSON_STORAGE_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It reads the
policy again when its file changes.`,
		Args: cobra.NoArgs,
		RunE: logs.serving(func(ctx context.Context, log *slog.Logger) (err error) {
			front.Options, front.Advertise = server.Options{Dirs: a.dirs, Version: version, Log: log}, cmp.Or(front.Advertise, front.ClusterListen)
			if err := checkPeerAddresses(&front); err != nil {
				return err
			}
			if front.Policy, err = policy.Load(policyFile); err != nil {
				return err
			}
			return server.ServeFront(ctx, front)
		}),
	}
	flags := cmd.Flags()
	logs.add(flags)
	addDoorFlags(flags, &front.Doors)
	addLinkFlags(flags, &front.Link)
	flags.StringVar(&policyFile, "policy", "", "the policy `file`, which the workers must have too (default: the built-in profiles)")
	flags.StringVar(&front.Advertise, "advertise", "", "the `address` at which workers reach this front's --cluster-listen (default: that)")
	flags.StringVar(&front.KeyDir, "keys", "", "a `folder` with the files root, which seals the cluster's keys, and admin and agent, which are API keys")
	flags.StringVar(&front.WorkerService, "worker-service", "", "the `name` of the workers' headless Service, in this pod's namespace")
	flags.StringSliceVar(&front.Workers, "workers", nil, "the workers' `addresses`, outside Kubernetes")
	flags.StringVar(&front.PodNamespace, "pod-namespace", "", "the `namespace` of the pod tier's pods, which must hold nothing else")
	flags.StringVar(&front.PodImage, "pod-image", "", "the `image` of the pod tier's pods, which is this front's own")
	flags.Var((*durationFlag)(&front.Linger), "linger", "how long it takes requests after SIGTERM, while load balancers learn that it is leaving")
	_ = cmd.MarkFlagRequired("keys") // it exists
	cmd.MarkFlagsRequiredTogether("pod-namespace", "pod-image")
	cmd.MarkFlagsOneRequired("worker-service", "workers")
	cmd.MarkFlagsMutuallyExclusive("worker-service", "workers")
	return cmd
}

func checkPeerAddresses(front *server.FrontOptions) error {
	host, port, err := net.SplitHostPort(front.Advertise)
	if ip, _ := netip.ParseAddr(host); err != nil || host == "" || ip.IsUnspecified() {
		return errors.New("--advertise must be the HOST:PORT at which workers reach this very front, such as its pod's address")
	}
	front.Advertise = net.JoinHostPort(host, port) // the chart brackets an address of either family
	for _, address := range front.Workers {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("--workers: %q is not HOST:PORT", address)
		}
	}
	return nil
}

func (a *app) workerCommand() *cobra.Command {
	var host hostFlags
	var logs logFlags
	worker := server.WorkerOptions{DrainTimeout: 2 * time.Minute}
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Hold pools and sandboxes for the fronts",
		Long: `Hold pools and sandboxes for the fronts.

A worker has no credentials for Kubernetes, the database or the storage, and its data directory
is scratch. It waits for a front to find it. On SIGINT or SIGTERM it moves its sandboxes to
other workers. It reads the policy again when its file changes.`,
		Args: cobra.NoArgs,
		RunE: logs.serving(func(ctx context.Context, log *slog.Logger) (err error) {
			if worker.Options, err = a.hostOptions(host, logs, log, worker.Capacity); err != nil {
				return err
			}
			return server.ServeWorker(ctx, worker)
		}),
	}
	flags := cmd.Flags()
	host.add(flags)
	logs.add(flags)
	addCapacityFlags(flags, &worker.Capacity)
	addLinkFlags(flags, &worker.Link)
	flags.StringVar(&worker.HealthListen, "health-listen", ":7768", "the `address` of /healthz, /readyz and /metrics, in plain HTTP")
	flags.StringVar(&worker.VolumeDir, "volumes", "", "a `folder` that all workers share, for volumes (default: the cluster has none)")
	flags.Var((*durationFlag)(&worker.DrainTimeout), "drain-timeout", "how long open calls, and sandboxes that cannot be saved, may hold up a drain")
	return cmd
}
