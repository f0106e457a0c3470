// Package recent keeps the latest output of sandboxes' cells and commands, in a bounded amount of memory.
// Nothing of it is written to disk.
package recent

import (
	"bytes"
	"container/list"
	"slices"
	"sync"
	"time"
)

const (
	// MaxText is how much of the end of a call's text is kept. After a cut, about half of it is left.
	MaxText = 64 << 10
	// MaxResult is the largest result or error that is kept, and MaxSandbox all that one sandbox can hold.
	MaxResult  = 1 << 20
	MaxSandbox = 4 << 20
	// MaxAge is how long a call is kept after its last output.
	MaxAge = 24 * time.Hour

	maxCall  = MaxSandbox / 2
	maxParts = 256
	// The overheads charge for the bookkeeping, so that many tiny calls are bounded too.
	callOverhead = 512
	partOverhead = 64
)

// Kind is what a part holds.
type Kind string

// The first two are text, and the others JSON.
const (
	Stdout Kind = "stdout"
	Stderr Kind = "stderr"
	Result Kind = "result"
	Raised Kind = "error"
)

// IsText reports whether parts of this kind can be joined and cut.
func (k Kind) IsText() bool { return k == Stdout || k == Stderr }

// Part is a run of one kind of output.
type Part struct {
	Kind Kind
	Data []byte
}

// Output is what is left of one call's.
type Output struct {
	Call  string
	Parts []Part
	// Dropped is how many bytes are not kept.
	Dropped int64
}

// Store is ready to use when zero.
type Store struct {
	mu        sync.Mutex // guards all below, and every Call
	sandboxes map[string]*sandbox
	// byAge holds each *Call that has output, the longest silent first.
	byAge    list.List
	size     int64
	revision int64
}

type sandbox struct {
	byAge list.List
	size  int64
}

// Call collects the output of one cell or command. A nil one keeps nothing.
type Call struct {
	store   *Store
	sandbox string
	budget  int64

	output Output
	// text is how much of the parts is text, and charged what the store has counted for the call.
	text, charged      int64
	revision           int64
	at                 time.Time
	inStore, inSandbox *list.Element
}

// Begin returns a call, which costs the store nothing until it has output. Budget is the size of the whole store.
func (s *Store) Begin(sandbox, call string, budget int64) *Call {
	if budget == 0 {
		return nil
	}
	return &Call{store: s, sandbox: sandbox, budget: budget, output: Output{Call: call}}
}

// Add keeps a copy of some output.
func (c *Call) Add(kind Kind, data []byte) {
	if c == nil || len(data) == 0 {
		return
	}
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	switch parts := c.output.Parts; {
	case !kind.IsText() && len(data) > MaxResult:
		c.output.Dropped += int64(len(data))
	case kind.IsText() && len(parts) > 0 && parts[len(parts)-1].Kind == kind:
		parts[len(parts)-1].Data = append(parts[len(parts)-1].Data, data...)
	default:
		c.output.Parts = append(parts, Part{kind, bytes.Clone(data)})
	}
	if kind.IsText() {
		c.text += int64(len(data))
	}
	if c.text > MaxText {
		c.cutText(c.text - MaxText/2)
	}
	size := c.size()
	for ; size > min(maxCall, c.budget) && len(c.output.Parts) > 0 || len(c.output.Parts) > maxParts; size = c.size() {
		c.dropPart(0)
	}
	s.touch(c, size)
}

func (c *Call) size() int64 {
	size := int64(callOverhead)
	for _, part := range c.output.Parts {
		size += int64(cap(part.Data)) + partOverhead
	}
	return size
}

func (c *Call) dropPart(i int) {
	part := c.output.Parts[i]
	if c.output.Dropped += int64(len(part.Data)); part.Kind.IsText() {
		c.text -= int64(len(part.Data))
	}
	c.output.Parts = slices.Delete(c.output.Parts, i, i+1)
}

// cutText drops the oldest text, and the rest of the word that the cut falls in: half a credential would not be found and masked.
func (c *Call) cutText(excess int64) {
	for i := 0; excess > 0 && i < len(c.output.Parts); {
		part := &c.output.Parts[i]
		switch size := int64(len(part.Data)); {
		case !part.Kind.IsText():
			i++
		case size <= excess:
			excess -= size
			c.dropPart(i)
		default:
			near := part.Data[excess:min(size, excess+MaxText/8)]
			border := bytes.IndexByte(near, '\n')
			if border < 0 {
				border = bytes.IndexByte(near, ' ')
			}
			excess += int64(border + 1)
			part.Data = part.Data[:copy(part.Data, part.Data[excess:])] // in place, so that a flood allocates nothing
			c.text, c.output.Dropped = c.text-excess, c.output.Dropped+excess
			return
		}
	}
}

// touch makes a call the newest, and room for it.
func (s *Store) touch(c *Call, size int64) {
	if s.sandboxes == nil {
		s.sandboxes = map[string]*sandbox{}
	}
	owner := s.sandboxes[c.sandbox]
	if owner == nil {
		owner = new(sandbox)
		s.sandboxes[c.sandbox] = owner
	}
	if c.inStore == nil {
		c.inStore, c.inSandbox = s.byAge.PushBack(c), owner.byAge.PushBack(c)
	}
	s.byAge.MoveToBack(c.inStore)
	owner.byAge.MoveToBack(c.inSandbox)
	now := time.Now()
	s.revision = max(s.revision+1, now.UnixMicro()) // so that it also rises across a restart
	s.size, owner.size = s.size+size-c.charged, owner.size+size-c.charged
	c.charged, c.revision, c.at = size, s.revision, now
	for owner.size > MaxSandbox {
		s.evict(owner.byAge.Front().Value.(*Call))
	}
	s.trim(c.budget, now)
}

// Trim drops what is too old, and the oldest of the rest until the store fits in a budget.
func (s *Store) Trim(budget int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trim(budget, time.Now())
}

func (s *Store) trim(budget int64, now time.Time) {
	for s.byAge.Len() > 0 {
		oldest := s.byAge.Front().Value.(*Call)
		if s.size <= budget && now.Sub(oldest.at) < MaxAge {
			return
		}
		s.evict(oldest)
	}
}

// evict leaves a call that still runs able to come back, with what follows.
func (s *Store) evict(c *Call) {
	owner := s.sandboxes[c.sandbox]
	s.byAge.Remove(c.inStore)
	if owner.byAge.Remove(c.inSandbox); owner.byAge.Len() == 0 {
		delete(s.sandboxes, c.sandbox)
	}
	s.size, owner.size = s.size-c.charged, owner.size-c.charged
	for _, part := range c.output.Parts {
		c.output.Dropped += int64(len(part.Data))
	}
	c.output.Parts, c.text, c.charged, c.inStore, c.inSandbox = nil, 0, 0, nil, nil
}

// Since returns copies of a sandbox's outputs that have changed after a revision, and the revision to ask with next.
func (s *Store) Since(sandbox string, revision int64) (changed []Output, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next = revision
	if owner := s.sandboxes[sandbox]; owner != nil {
		for at := owner.byAge.Back(); at != nil && at.Value.(*Call).revision > revision; at = at.Prev() {
			output := at.Value.(*Call).output
			output.Parts = slices.Clone(output.Parts)
			for i, part := range output.Parts {
				output.Parts[i].Data = bytes.Clone(part.Data)
			}
			changed, next = append(changed, output), max(next, at.Value.(*Call).revision)
		}
	}
	slices.Reverse(changed)
	return changed, next
}
