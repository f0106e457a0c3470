package front

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
)

var (
	errNoWorker = fault.New(fault.Unavailable, "no worker of the cluster is taking sandboxes: call again shortly, or have the operator look at the workers")
	errNoMatch  = fault.New(fault.Unavailable, "no worker that is taking sandboxes has the tier and the CPU features that this one was saved with: "+
		"call again when one is, or resume it from its files alone with memory: false")
)

// want is what a worker is chosen for.
type want struct {
	control.Need
	// saved is set for a sandbox that starts from the archive. With anyMemory, it may do without what it saved of that.
	saved     *node.Needs
	anyMemory bool
}

// savedAs adds what a name in the archive demands. One that is missing demands nothing, and its worker says so.
func (f *Front) savedAs(ctx context.Context, wanted *want, name string) error {
	about, err := f.Catalogue.About(ctx, name)
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	if saved := new(node.Needs); err == nil && json.Unmarshal(about, saved) == nil {
		wanted.saved = saved
	}
	return err
}

func (w want) suits(can node.Capabilities) bool {
	if w.saved == nil {
		return true
	}
	tier := can.Tiers[w.saved.Tier]
	lacks := func(feature string) bool { return !slices.Contains(tier.CPUFeatures, feature) }
	return w.saved.RunsOn(can) && (w.anyMemory || w.saved.FilesOnly || !slices.ContainsFunc(w.saved.CPUFeatures, lacks))
}

// A bid is how well a worker would do. Its fields count in their order.
type bid struct {
	hasRoom, ready bool
	// warmth is 2 with a machine waiting, and 1 if the template is at least prepared.
	warmth int
	// affinity ranks the workers in one order for all work that shares a cache. It is zero once half of one is taken.
	affinity uint64
	// spare is the share of its capacity that is free.
	spare float64
}

func bidOf(status link.Status, placed map[string]int, wanted want) (b bid) {
	room := status.Load.Room
	for _, count := range placed {
		room -= count
	}
	b.hasRoom, b.ready, b.spare = room > 0, status.Load.Ready, float64(room)/float64(max(status.Load.Capacity, 1))
	for _, pool := range status.Load.Pools {
		if pool.Template == wanted.Template && pool.Version == wanted.Version && pool.Tier == wanted.Tier && pool.Profile == wanted.Profile && !pool.Failed && !pool.Preparing {
			if b.warmth = max(b.warmth, 1); pool.Ready > placed[wanted.Template] {
				b.warmth = 2
			}
		}
	}
	if status.Load.Queued > 0 && b.warmth == 1 {
		b.warmth = 0 // so that a template which is in demand spreads
	}
	return b
}

func (b bid) compare(other bid) int {
	rank := func(b bid) (rank int) {
		for _, has := range []bool{b.hasRoom, b.ready} {
			if rank *= 2; has {
				rank++
			}
		}
		return rank
	}
	return cmp.Or(cmp.Compare(rank(b), rank(other)), cmp.Compare(b.warmth, other.warmth), cmp.Compare(b.affinity, other.affinity), cmp.Compare(b.spare, other.spare))
}

// bid returns an error if the worker cannot have the sandbox at all.
func (w *Worker) bid(wanted want) (bid, error) {
	status, answering := w.Status()
	switch {
	case !answering || !status.Taking:
		return bid{}, errNoWorker
	case !wanted.suits(status.Load.Capabilities):
		return bid{}, errNoMatch
	case wanted.Volumes && !status.Load.Volumes:
		return bid{}, control.ErrNoVolumes
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	b := bidOf(status, w.placed, wanted)
	if wanted.Affinity != "" && b.spare > 0.5 && status.Load.Queued == 0 {
		sum := sha256.Sum256([]byte(w.Name + " " + wanted.Affinity))
		b.affinity = binary.BigEndian.Uint64(sum[:])
	}
	return b, nil
}

// isMismatch reports whether a worker would take some sandboxes, and not this one.
func isMismatch(err error) bool {
	return errors.Is(err, errNoMatch) || errors.Is(err, control.ErrNoVolumes)
}

// place chooses a worker. If none has room it is the least full, where the caller queues as on one machine.
func (f *Front) place(wanted want) (best *Worker, _ error) {
	var highest bid
	refusal := errNoWorker
	all := f.Workers()
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] }) // so that fronts break ties differently
	for _, w := range all {
		switch b, err := w.bid(wanted); {
		case isMismatch(err):
			refusal = err
		case err == nil && (best == nil || b.compare(highest) > 0):
			best, highest = w, b
		}
	}
	if best == nil {
		return nil, refusal
	}
	best.mu.Lock()
	defer best.mu.Unlock()
	best.placed[wanted.Template]++
	return best, nil
}
