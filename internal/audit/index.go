package audit

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxIndexed is how many of a sandbox's latest events an Index can find.
	maxIndexed = 100_000
	// Past these, the sandboxes that were asked about longest ago are forgotten.
	maxIndexedInAll = 1_000_000
	maxTrails       = 4096
)

// Index reads sandboxes' events back again and again. It goes through the log
// once for each sandbox, and from then on only through what has been added.
type Index struct {
	recorder *Recorder

	mu      sync.Mutex // guards the fields below, and each trail's used and weight
	trails  map[string]*trail
	weight  int
	lookups int64
}

// trail is where one sandbox's events are.
type trail struct {
	used   int64
	weight int

	mu      sync.Mutex // guards the fields below
	scanned int64
	marks   []mark
}

type mark struct {
	place
	unixMilli int64
}

// NewIndex returns an empty one.
func NewIndex(recorder *Recorder) *Index {
	return &Index{recorder: recorder, trails: map[string]*trail{}}
}

// Read passes a sandbox's events to visit until it returns false: those from a
// time on, or if backward those up to it, latest first. The zero time is no bound.
func (x *Index) Read(sandbox string, from time.Time, backward bool, visit func(Stored) bool) error {
	marks, err := x.marksOf(sandbox)
	if err != nil {
		return err
	}
	inOrder, bound := slices.All(marks), from.UnixMilli()
	if backward {
		inOrder = slices.Backward(marks)
	}
	for _, m := range inOrder {
		if !from.IsZero() && (backward && m.unixMilli > bound || !backward && m.unixMilli < bound) {
			continue
		}
		line := make([]byte, m.size)
		if _, err := x.recorder.file.ReadAt(line, m.offset); err != nil {
			return err
		}
		// A log that was cut and has grown again has other lines in these places.
		var event Stored
		if json.Unmarshal(line, &event) == nil && event.Sandbox == sandbox && !visit(event) {
			break
		}
	}
	return nil
}

func (x *Index) marksOf(sandbox string) ([]mark, error) {
	t := x.trailOf(sandbox)
	t.mu.Lock()
	defer t.mu.Unlock()
	info, err := x.recorder.file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() < t.scanned {
		t.scanned, t.marks = 0, nil // an operator has rotated the log
	}
	t.scanned, err = x.recorder.scanFrom(t.scanned, sandbox, func(event Stored, at place) {
		t.marks = append(t.marks[max(0, len(t.marks)+1-maxIndexed):], mark{at, event.Time.UnixMilli()})
	})
	x.weigh(sandbox, t, len(t.marks))
	return t.marks, err
}

func (x *Index) trailOf(sandbox string) *trail {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.trails[sandbox] == nil {
		x.trails[sandbox] = new(trail)
	}
	x.lookups++
	x.trails[sandbox].used = x.lookups
	return x.trails[sandbox]
}

func (x *Index) weigh(sandbox string, t *trail, weight int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.trails[sandbox] == t {
		x.weight, t.weight = x.weight+weight-t.weight, weight
	}
	for x.weight > maxIndexedInAll || len(x.trails) > maxTrails {
		oldest := slices.MinFunc(slices.Collect(maps.Keys(x.trails)), func(a, b string) int { return int(x.trails[a].used - x.trails[b].used) })
		x.weight -= x.trails[oldest].weight
		delete(x.trails, oldest)
	}
}
