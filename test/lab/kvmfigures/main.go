// Command kvmfigures measures the microvm tier beside the figures that Firecracker publishes:
// kvmfigures CAISSON POLICY ROUNDS. It must be beside that caisson.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha512"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

const spinArgument = "spin"

func main() {
	if len(os.Args) == 2 && os.Args[1] == spinArgument {
		fmt.Println(spin())
	} else if err := measure(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "kvmfigures:", err)
		os.Exit(1)
	}
}

// spin returns the shortest of several times for work that needs only the CPU.
func spin() time.Duration {
	var times []time.Duration
	for block := make([]byte, 32<<10); len(times) < 5; {
		began := time.Now()
		for range 2048 {
			block[0] = sha512.Sum512(block)[0]
		}
		times = append(times, time.Since(began))
	}
	return slices.Min(times)
}

func measure(ctx context.Context, args []string) error {
	if len(args) != 3 {
		return errors.New("usage: kvmfigures CAISSON POLICY ROUNDS")
	}
	rounds, err := strconv.Atoi(args[2])
	if err != nil || rounds < 1 {
		return fmt.Errorf("%q is not a number of rounds", args[2])
	}
	inside, err := spinInside(ctx, args[0], args[1])
	if err != nil {
		return err
	}
	outside := spin()
	driver, done, err := openDriver(args[1])
	if err != nil {
		return err
	}
	defer done()
	if err := driver.Prepare(ctx); err != nil {
		return err
	}
	boots := make([]microvm.BareBoot, rounds)
	for i := range boots {
		if boots[i], err = driver.MeasureBoot(ctx); err != nil {
			return err
		}
	}
	slices.SortFunc(boots, func(a, b microvm.BareBoot) int { return cmp.Compare(a.Took, b.Took) })
	median := boots[rounds/2]

	var working sync.WaitGroup
	failures, began := make([]error, runtime.NumCPU()), time.Now()
	for cpu := range failures {
		working.Go(func() {
			for i := 0; i < rounds && failures[cpu] == nil; i++ {
				_, failures[cpu] = driver.MeasureBoot(ctx)
			}
		})
	}
	working.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	rate := float64(rounds*len(failures)) / time.Since(began).Seconds()

	const row = "%-26s %-20s %s\n"
	fmt.Printf(row, fmt.Sprintf("On %d CPUs", len(failures)), driver.Version(), "Firecracker publishes")
	fmt.Printf(row, "Boot to the first process", fmt.Sprintf("%d ms", median.Took.Milliseconds()), "125 ms")
	fmt.Printf(row, "Memory overhead", fmt.Sprintf("%.1f MiB", float64(median.Overhead)/(1<<20)), "5 MiB")
	fmt.Printf(row, "Boots a second", fmt.Sprintf("%.2f", rate), "150")
	fmt.Printf(row, "Share of the host's speed", fmt.Sprintf("%.0f%%", 100*outside.Seconds()/inside.Seconds()), "95%")
	return nil
}

func spinInside(ctx context.Context, caisson, policyFile string) (time.Duration, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	data, err := os.MkdirTemp("", "kvmfigures-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(data)
	command := exec.CommandContext(ctx, caisson, "run", "--data", data, "--policy", policyFile, "--profile", "standard", "--tier", policy.MicroVM,
		"--memory", "256MiB", "--in", self, "--", "sh", "-c", "install kvmfigures /tmp && /tmp/kvmfigures "+spinArgument)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return 0, fmt.Errorf("running in a sandbox: %w", err)
	}
	return time.ParseDuration(strings.TrimSpace(string(output)))
}

func openDriver(policyFile string) (_ *microvm.Driver, done func(), _ error) {
	rules, unreadable := policy.Load(policyFile)
	dirs, lost := home.Find("")
	base, err := footprint.OpenBase()
	if err := errors.Join(unreadable, lost, err); err != nil {
		return nil, nil, err
	}
	id := strings.ToLower(rand.Text()[:12])
	dir, err := base.Claim(id)
	if err != nil {
		return nil, nil, err
	}
	helper, err := shim.Start(dirs.Bin, dir, egress.Interface)
	if err != nil {
		return nil, nil, err
	}
	return microvm.New(isolation.Host{
		BinDir: dirs.Bin, CacheDir: dirs.Cache, EmptyDir: base.Empty(), NodeID: id,
		Shim: helper, Cgroups: new(cgroup.Parent), Settings: rules.Tiers, Progress: os.Stderr,
	}), helper.Close, nil
}
