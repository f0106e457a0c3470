package verify

import (
	"errors"
	"slices"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func replays(t *trial) {
	name, sent := unique(), get(hostIn(publicZone, allowedLabel))
	recording := t.newBox(wired, func(o *client.CreateOptions) { o.Metadata[control.ChoiceRecord] = name })
	recorded := t.reach(recording, sent)
	t.must(recording.Kill(t.ctx))

	replaying := t.newBox(wired, func(o *client.CreateOptions) { o.Metadata[control.ChoiceReplay] = name })
	replayed := t.send(replaying, sent)
	t.check(replayed.Text == recorded.Text && !replayed.arrived, "a recorded request got %s answer in a replay, and %s the endpoint",
		either(replayed.Text == recorded.Text, "the same", "another"), either(replayed.arrived, "reached", "did not reach"))
	got := t.send(replaying, get(sent.Host))
	t.check(!got.arrived, "a request that was not recorded: %v", got)
}

func savesAndForks(t *trial) {
	// One that ends with its process cannot be saved. If that is killed, this one stays frozen until its deadline.
	timeout := t.slowed(trialTimeout)
	lasting := func(o *client.CreateOptions) { o.Metadata, o.Timeout = nil, timeout }
	b, mark := t.newBox(plain, lasting), unique()
	t.start(b, "sh", "-c", "sleep 600; : "+mark)
	goesOn := func(what string, restored *client.Sandbox, err error) {
		var running []client.ProcessInfo
		if err == nil {
			running, err = restored.Processes(t.ctx)
		}
		t.require(err == nil || errors.Is(err, client.ErrInvalid), "%v", err)
		alive := slices.ContainsFunc(running, func(p client.ProcessInfo) bool { return slices.Contains(p.Args, "sleep 600; : "+mark) })
		if !alive && err == nil {
			err = errors.New("it has only the files")
		}
		t.check(alive, "carrying a running program over to %s: %s", what, outcome(err)).fix("Use the tier gvisor or microvm.")
	}

	var fork *client.Sandbox
	forks, err := b.Fork(t.ctx, client.ForkOptions{Timeout: timeout})
	if err == nil {
		fork = forks[0]
		t.own(fork.ID())
	}
	goesOn("a fork", fork, err)

	restored := new(box)
	snapshot, err := b.Snapshot(t.ctx, client.SnapshotOptions{})
	if err == nil {
		t.must(b.Kill(t.ctx))
		restored = t.newBox(plain, lasting, func(o *client.CreateOptions) { o.Template = snapshot.ID })
	}
	goesOn("a sandbox restored from a snapshot", restored.Sandbox, err)
}
