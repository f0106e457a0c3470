package audit

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

// maxUnsealed is how many unsealed bytes a reader goes through. Past that it seals them first.
const maxUnsealed = 4 << 20

// Query selects events. A zero field selects all.
type Query struct {
	Sandbox string
	// Action is one, or a family such as "egress".
	Action       string
	Since, Until time.Time
	// From is the least index.
	From     int64
	Backward bool
	// Flawed has lines that are no events passed too.
	Flawed bool
	// Sealed leaves out what no checkpoint covers yet.
	Sealed bool
}

// filter is a query as places are tested against it.
type filter struct {
	Query
	since, until int64
	sandbox      uint64
}

func (q Query) filter() filter {
	want := filter{q, math.MinInt64, math.MaxInt64, sandboxHash(q.Sandbox)}
	if !q.Since.IsZero() {
		want.since = q.Since.UnixMilli()
	}
	if !q.Until.IsZero() {
		want.until = q.Until.UnixMilli()
	}
	return want
}

func (f filter) admits(at place) bool {
	return (f.Sandbox == "" || at.sandbox == f.sandbox) && at.unixMilli >= f.since && at.unixMilli <= f.until
}

// pass gives visit a line if it is wanted, and reports whether to go on.
func (f filter) pass(index int64, line []byte, visit func(Stored) bool) bool {
	if !bytes.Contains(line, []byte(f.Action)) {
		return true
	}
	event := parseLine(index, line)
	wanted := (f.Sandbox == "" || event.Sandbox == f.Sandbox) && (f.Action == "" || strings.HasPrefix(event.Action+".", f.Action+"."))
	return !wanted || event.Flaw != "" && !f.Flawed || visit(event)
}

// Scan passes each of a sandbox's events to visit, oldest first.
func (r *Recorder) Scan(sandbox string, visit func(Stored)) error { return scan(r, sandbox, visit) }

func scan(log Log, sandbox string, visit func(Stored)) error {
	_, err := log.Read(context.Background(), Query{Sandbox: sandbox}, func(event Stored) bool {
		if event.Sandbox == sandbox {
			visit(event)
		}
		return true
	})
	return err
}

// Read passes events to visit until it returns false. It returns the index that follows the last record there was.
func (r *Recorder) Read(ctx context.Context, query Query, visit func(Stored) bool) (end int64, err error) {
	v, err := r.dir.view()
	if err == nil && !query.Sealed && v.unsealedBytes() > maxUnsealed {
		v.close()
		_, _ = r.Seal(ctx) // it only saves time
		v, err = r.dir.view()
	}
	if err != nil {
		return 0, err
	}
	defer v.close()
	return v.read(ctx, query.filter(), visit)
}

// view is the log at one moment.
type view struct {
	dir  folder
	head head
	// tails are the head's segment's events, and if that has been closed the live file too.
	tails []*os.File
}

func (f folder) view() (*view, error) {
	for {
		h, err := f.readHead()
		if err != nil {
			return nil, err
		}
		v := &view{dir: f, head: h}
		live, err := os.Open(f.live())
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		if closed, err := os.Open(f.segment(h.First, eventsFile)); err == nil {
			v.tails = append(v.tails, closed)
		}
		if live != nil && len(v.tails) == 1 && isSameFile(live, v.tails[0]) {
			live.Close()
		} else if live != nil {
			v.tails = append(v.tails, live)
		}
		if now, err := f.readHead(); err != nil || now.First == h.First {
			return v, nil //nolint:nilerr // the head that was read stands
		}
		v.close()
	}
}

func isSameFile(a, b *os.File) bool {
	one, err := a.Stat()
	other, otherErr := b.Stat()
	return err == nil && otherErr == nil && os.SameFile(one, other)
}

func (v *view) close() {
	for _, file := range v.tails {
		file.Close()
	}
}

func (v *view) unsealedBytes() int64 {
	size := -v.head.Offset
	for _, file := range v.tails {
		if info, err := file.Stat(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// span is a segment's range of indexes.
type span struct{ first, end int64 }

// spans returns the segments that are kept, from the one that holds an index on.
func (v *view) spans(from int64) (spans []span, err error) {
	if v.head.Size == 0 {
		return nil, nil
	}
	var firsts []int64
	if from < v.head.First {
		if firsts, err = v.dir.segments(hashesFile); err != nil {
			return nil, err
		}
	}
	firsts = append(slices.DeleteFunc(firsts, func(first int64) bool { return first >= v.head.First }), v.head.First, v.head.Size)
	for i, first := range firsts[:len(firsts)-1] {
		if firsts[i+1] > from || first == v.head.First {
			spans = append(spans, span{first, firsts[i+1]})
		}
	}
	return spans, nil
}

// eachUnsealed passes the lines that follow the head.
func (v *view) eachUnsealed(visit func(index int64, file *os.File, offset int64, line []byte)) (end int64, err error) {
	end, offset := v.head.Size, v.head.Offset
	for _, file := range v.tails {
		lines := linesFrom(file, offset)
		for ; lines.Scan(); end++ {
			visit(end, file, offset, lines.Bytes())
			offset += int64(len(lines.Bytes())) + 1
		}
		if offset = 0; lines.Err() != nil {
			return end, lines.Err()
		}
	}
	return end, nil
}

func (v *view) read(ctx context.Context, want filter, visit func(Stored) bool) (end int64, err error) {
	spans, err := v.spans(want.From)
	if err != nil {
		return 0, err
	}
	more := true
	untilFalse := func(event Stored) bool {
		more = visit(event)
		return more
	}
	if end = v.head.Size; want.Backward {
		slices.Reverse(spans)
		end, err = v.readUnsealed(want, untilFalse)
	}
	for _, s := range spans {
		if more && err == nil && (s.first == v.head.First || v.dir.mayHold(s.first, want)) {
			err = v.readSegment(ctx, s, want, untilFalse)
		}
	}
	if more && err == nil && !want.Backward {
		end, err = v.readUnsealed(want, untilFalse)
	}
	return end, errors.Join(err, ctx.Err())
}

func (v *view) readUnsealed(want filter, visit func(Stored) bool) (int64, error) {
	if want.Sealed {
		return v.head.Size, nil
	}
	type found struct {
		index int64
		file  *os.File
		place
	}
	var all []found
	needle := []byte(want.Sandbox)
	end, err := v.eachUnsealed(func(index int64, file *os.File, offset int64, line []byte) {
		if index >= want.From && bytes.Contains(line, needle) {
			if at := placeOf(offset, line); want.admits(at) {
				all = append(all, found{index, file, at})
			}
		}
	})
	if want.Backward {
		slices.Reverse(all)
	}
	for _, one := range all {
		line := make([]byte, one.size)
		if err := readWhole(one.file, line, one.offset); err != nil || !want.pass(one.index, line, visit) {
			return end, err
		}
	}
	return end, err
}

// segment is one that is open for reading.
type segment struct {
	hashes        hashes
	index, events *os.File
	close         func()
}

func (v *view) open(first int64) (s segment, err error) {
	var own *os.File
	if s.hashes, err = v.dir.openHashes(first, os.O_RDONLY); err == nil {
		s.index, err = v.dir.openSegment(first, indexFile, os.O_RDONLY)
	}
	switch {
	case err != nil:
	case first != v.head.First:
		own, err = v.dir.openSegment(first, eventsFile, os.O_RDONLY)
		s.events = own
	case len(v.tails) == 0:
		err = damage("events.jsonl is missing")
	default:
		s.events = v.tails[0]
	}
	s.close = func() {
		s.hashes.Close()
		s.index.Close()
		own.Close()
	}
	if err != nil {
		s.close()
	}
	return s, err
}

func (v *view) readSegment(ctx context.Context, within span, want filter, visit func(Stored) bool) error {
	from := max(want.From, within.first)
	if from >= within.end {
		return nil
	}
	s, err := v.open(within.first)
	if err != nil {
		if within.first != v.head.First && !exists(v.dir.segment(within.first, hashesFile)) {
			return nil // it has just been pruned
		}
		return err
	}
	defer s.close()
	var failure error
	err = walkIndex(s.index, from-within.first, within.end-within.first, want.Backward, func(n int64, at place) bool {
		if !want.admits(at) {
			return true
		}
		line, intact, err := s.hashes.readLeaf(s.events, within.first+n, at)
		switch failure = errors.Join(err, ctx.Err()); {
		case failure != nil:
			return false
		case intact:
			return want.pass(within.first+n, line, visit)
		}
		return !want.Flawed || visit(Stored{Index: within.first + n, Flaw: Damaged})
	})
	return errors.Join(err, failure)
}
