package verify

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// preferAtMost takes points from a limit that is too high to protect anything.
func preferAtMost[T cmp.Ordered](t *trial, setting string, value, most T, cost float64) {
	show := func(limit any) any {
		if duration, ok := limit.(time.Duration); ok {
			return policy.FormatDuration(duration)
		}
		return limit
	}
	t.prefer(value <= most, cost, "%s is %v", t.key(setting), show(value)).fromSettings().fix("Lower %s to %v or less.", t.key(setting), show(most))
}

// cgroupOf fails the line, and ends the probe, if the sandbox lacks a controller.
func (t *trial) cgroupOf(b *box, controller cgroup.Controller) *cgroup.Group {
	group := t.inspect(b).Cgroup
	if !group.Has(controller) {
		t.check(false, "the sandbox has no %s cgroup", controller).fix("Give Caisson that controller, and stop waiving the limit: \"caisson doctor\" says how.")
		t.abandon("so the limit was not tried")
	}
	return group
}

var spin = []string{"sh", "-c", "trap '' TERM HUP INT; while :; do :; done"}

func cpuCapped(t *trial) {
	group := t.cgroupOf(t.plain, cgroup.CPU)
	quota, err := group.CPUCap()
	t.must(err)
	if quota == 0 && !group.V2 {
		t.note("cgroup v1 refused the quota of %v CPUs, since a cgroup above has a lower one", t.profile.Limits.CPUs)
	} else {
		t.check(quota > 0 && quota <= t.profile.Limits.CPUs, "the kernel has a quota of %v CPUs, for a limit of %v", quota, t.profile.Limits.CPUs)
	}

	const share = 0.05 // so little that a busy host still has more to give
	b := t.newBox(plain, func(o *client.CreateOptions) { o.CPUs = share })
	group = t.cgroupOf(b, cgroup.CPU)
	t.start(b, spin...)
	read := func() (time.Duration, int64) {
		used, err := group.CPUTime()
		throttled, other := group.Throttled()
		t.must(errors.Join(err, other))
		return used, throttled
	}
	began := time.Now()
	usedBefore, throttledBefore := read()
	var load float64
	var throttled int64
	t.await(func() bool {
		used, now := read()
		load, throttled = float64(used-usedBefore)/float64(time.Since(began)), now-throttledBefore
		return time.Since(began) > time.Second && (throttled > 0 || load > 2*share)
	})
	t.require(throttled > 0 || load > share, "the host is so busy that an endless loop got only %.2f CPUs", load)
	t.check(throttled > 0 && load <= 2*share, "an endless loop that was given %v CPUs used %.2f, and was throttled %d times", share, load, throttled)
	most, _ := t.profile.Ceiling()
	preferAtMost(t, "max.cpus", most, 16, 0.5)
}

func memoryCapped(t *trial) {
	limit, swaps, err := t.cgroupOf(t.plain, cgroup.Memory).MemoryCap()
	t.must(err)
	t.check(limit > 0 && limit <= int64(t.profile.Limits.Memory)+t.can.MemoryOverhead, "the kernel has a cap of %v, for a limit of %v",
		policy.Size(limit), t.profile.Limits.Memory)
	t.check(!swaps, "the cgroup %s swap", either(swaps, "may", "may not"))

	small := 128 * policy.MiB
	if t.can.FixedMemory {
		small = 256 * policy.MiB // the least that a virtual machine boots with
	}
	small = min(small, t.profile.Limits.Memory)
	b := t.newBox(plain, func(o *client.CreateOptions) { o.Memory = int64(small) })
	askProcess[int](t, b, "", "allocate", 8*policy.MiB)
	_, err = b.Run(t.ctx, guestCommand("allocate", small+64*policy.MiB))
	t.require(err == nil || errors.Is(err, client.ErrOutOfMemory), "%v", err)
	t.check(err != nil, "a sandbox that was given %v fills %v: %s", small, small+64*policy.MiB, outcome(err))
	_, most := t.profile.Ceiling()
	preferAtMost(t, "max.memory", most, 64*policy.GiB, 0.5)
}

func processesCapped(t *trial) {
	tasks, err := t.cgroupOf(t.plain, cgroup.PIDs).TaskCap()
	t.must(err)
	t.check(tasks > 0, "the kernel caps the sandbox at %d tasks on the host", tasks)
	children := askProcess[int](t, t.newBox(tight), t.strongestUser(), "spawn", tightProcesses+8)
	t.require(children > 0, "no process could be started")
	t.check(children < tightProcesses, "with the limit lowered to %d processes, %d of %d were started", tightProcesses, children, tightProcesses+8)
	preferAtMost(t, "limits.processes", t.profile.Limits.Processes, 16384, 0.5)
}

func deadlineHolds(t *trial) {
	b := t.newBox(plain)
	machine := t.inspect(b)
	process := t.mainProcess(machine)
	if t.can.Linux {
		t.start(b, spin...)
	}
	const timeout = 500 * time.Millisecond
	began := time.Now()
	t.must(b.SetTimeout(t.ctx, timeout))
	ended := t.await(func() bool { return remains(machine, process) == nil })
	t.check(ended, "a guest that never yields was given %v; of its process, cgroup and folder, after %.1f s the host had: %s",
		timeout, time.Since(began).Seconds(), listed(remains(machine, process)))
	if ended {
		var cause node.Cause
		t.await(func() bool {
			record, _ := t.twin.agent.Describe(t.ctx, b.ID()) // it is asked again
			cause = record.Cause
			return cause != ""
		})
		t.check(cause == node.OutOfTime.Class(), "the server gives the cause as %q", cause)
	}

	longer := t.options(asWritten)
	longer.Timeout += time.Hour
	_, err := t.create(longer)
	t.check(errors.Is(err, client.ErrInvalid), "an agent asks for more than the lifetime: %s", outcome(err))
	preferAtMost(t, "limits.lifetime", t.profile.Limits.Lifetime, 24*time.Hour, 0.5)
}

func diskAndOutputCapped(t *trial) {
	b, limit := t.newBox(tight), t.profile.Limits.Disk
	for _, folder := range []string{"/home/user", "/tmp"} {
		size := ask[fileSystem](t, b, "file_system", folder).Size
		// Space is only asked for where the file system should refuse it.
		if bounded := size > 0 && size <= int64(limit); !bounded {
			t.check(false, "%s holds %d bytes, under a limit of %v", folder, size, limit)
			continue
		}
		result := ask[string](t, b, "reserve", folder, 4*policy.KiB)
		t.require(result == "reserved", "no space at all can be had in %s: %s", folder, result)
		result = ask[string](t, b, "reserve", folder, limit+policy.MiB)
		t.check(result == "ENOSPC", "asking for more than the limit of %v in %s: %s", limit, folder, result)
	}

	output, err := b.Run(t.ctx, client.Command{Args: []string{"head", "-c", fmt.Sprint(int64(16 * tightOutput)), "/dev/zero"}})
	t.require(len(output.Stdout) > 0 || errors.Is(err, client.ErrTask), "%v", err)
	t.check(len(output.Stdout) <= int(tightOutput), "with output lowered to %v, %d bytes of %v came back: %s", tightOutput, len(output.Stdout), 16*tightOutput, outcome(err))
	preferAtMost(t, "limits.disk", limit, 100*policy.GiB, 0.25)
	preferAtMost(t, "limits.output", t.profile.Limits.Output, policy.GiB, 0.25)
}
