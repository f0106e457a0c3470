package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"os"
	"path/filepath"

	"golang.org/x/mod/sumdb/tlog"
)

// Trust is what a log is held to. With no key, the log's own word is taken for it.
type Trust struct {
	Key string `json:"key,omitempty"`
	// Checkpoint is an earlier one, which was kept elsewhere.
	Checkpoint string `json:"checkpoint,omitempty"`
}

// Verdict is what verifying a log found.
type Verdict struct {
	// Problems has the first in each segment, and those of the whole. A good log has none.
	Problems []string `json:"problems"`
	Checkpoint
	// PrunedBefore is the index of the oldest record that is kept.
	PrunedBefore int64 `json:"prunedBefore"`
	// AdoptedBefore is the index before which records were not signed as they were written.
	AdoptedBefore int64 `json:"adoptedBefore,omitempty"`
	// Unsealed records follow the checkpoint.
	Unsealed int64 `json:"unsealed"`
	// OutsideSize is that of the checkpoint that was given.
	OutsideSize int64 `json:"outsideSize,omitempty"`
}

// VerifyLog reads all of the log in dir, and changes nothing. The log may be in use.
func VerifyLog(ctx context.Context, dir string, trust Trust) (Verdict, error) {
	for {
		c := newChecker()
		err := c.absorb(c.check(ctx, folder(dir), trust))
		kept, _ := folder(dir).segments(hashesFile)
		if prunedMeanwhile := len(kept) > 0 && c.oldest != nil && kept[0] > *c.oldest; err != nil || len(c.Problems) == 0 || !prunedMeanwhile {
			return c.Verdict, err
		}
	}
}

type checker struct {
	Verdict
	view   *view
	oldest *int64
	edge   *edge
	// outside has a size below zero if none was given, and outsideRoot is the log's root at that size.
	outside     tlog.Tree
	outsideRoot *tlog.Hash
	// prunable is the index before which a record of the log lets all be missing.
	prunable int64
}

func newChecker() *checker {
	return &checker{Verdict: Verdict{Problems: []string{}}, outside: tlog.Tree{N: -1}}
}

const rewritten = "the records do not give the root that was signed: they have been rewritten together with their hashes"

// absorb lists damage as a problem, and returns any other error.
func (c *checker) absorb(err error) error {
	if found, ok := errors.AsType[*Damage](err); ok {
		c.Problems = append(c.Problems, found.What)
		return nil
	}
	return err
}

func (c *checker) problem(format string, args ...any) {
	c.Problems = append(c.Problems, fmt.Sprintf(format, args...))
}

func (c *checker) check(ctx context.Context, dir folder, trust Trust) (err error) {
	if c.view, err = dir.view(); err != nil {
		return err
	}
	defer c.view.close()
	h := c.view.head
	signed, err := c.checkSignatures(h.checkpoint(), "head.json", trust)
	if err != nil {
		return err
	}
	spans, err := c.view.spans(0)
	if err != nil {
		return err
	}
	c.edge = new(edge)
	if len(spans) > 0 {
		c.PrunedBefore, c.oldest = spans[0].first, &spans[0].first
	}
	for _, s := range spans {
		if err := c.absorb(c.checkSegment(ctx, s)); err != nil {
			return err
		}
	}
	if len(c.Problems) > 0 {
		return nil
	}
	if c.edge.tree() != signed {
		return damage(rewritten)
	}
	c.watchOutside()
	end, err := c.view.eachUnsealed(func(_ int64, _ *os.File, _ int64, line []byte) {
		c.edge.push(nil, tlog.RecordHash(line))
		c.watchOutside()
	})
	c.Unsealed = end - h.Size
	c.checkWhole(end)
	return err
}

// checkSignatures returns the tree that the log's checkpoint, which is kept in where, has signed.
func (c *checker) checkSignatures(own Checkpoint, where string, trust Trust) (signed tlog.Tree, err error) {
	if c.Checkpoint = own; own == (Checkpoint{}) {
		return signed, damage("the log has no checkpoint: nothing in it is signed")
	}
	if trust.Key != "" && trust.Key != own.Key {
		return signed, damage("the log is signed with the key %.200q, not %.200q", own.Key, trust.Key)
	}
	signed, ok := openCheckpoint(own.Note, own.Key)
	if !ok || signed.N != own.Size {
		return signed, damage("the checkpoint in %s is not signed with the log's key", where)
	}
	if trust.Checkpoint != "" {
		if c.outside, ok = openCheckpoint(trust.Checkpoint, own.Key); !ok {
			return signed, damage("the outside checkpoint is not signed with the log's key: it is another log's, or one of the two has been replaced")
		}
		c.OutsideSize = c.outside.N
	}
	return signed, nil
}

func (c *checker) watchOutside() {
	if c.edge.size == c.outside.N {
		c.outsideRoot = new(c.edge.tree().Hash)
	}
}

func (c *checker) checkWhole(end int64) {
	if c.PrunedBefore > c.prunable {
		c.problem("%s removed, and no record of pruning accounts for that", recordsWere(c.prunable, c.PrunedBefore))
	}
	switch {
	case c.outside.N <= 0:
	case c.outside.N > end:
		c.problem("the tail has been cut: the outside checkpoint covers %d records, and the log has %d", c.outside.N, end)
	case c.outsideRoot == nil:
		c.problem("the outside checkpoint covers %d records, and all before %d have been pruned: it takes a later one", c.outside.N, c.PrunedBefore)
	case *c.outsideRoot != c.outside.Hash:
		c.problem("the first %d records are not those that the outside checkpoint covers: the log has been cut or rewritten, and signed again", c.outside.N)
	}
}

func recordsWere(from, to int64) string {
	if to == from+1 {
		return fmt.Sprintf("record %d was", from)
	}
	return fmt.Sprintf("records %d to %d were", from, to-1)
}

func (c *checker) checkSegment(ctx context.Context, within span) error {
	s, err := c.view.open(within.first)
	if err != nil {
		return err
	}
	defer s.close()
	start, err := s.hashes.edgeAt(within.first)
	if err != nil {
		return err
	}
	if c.edge.size == within.first && c.edge.tree() != start.tree() {
		c.problem("%s does not continue the tree of the segment before it", filepath.Base(s.hashes.Name()))
	}
	c.edge = start
	c.watchOutside()

	stream := func(file *os.File, offset int64) io.Reader {
		return bufio.NewReaderSize(io.NewSectionReader(file, offset, math.MaxInt64-offset), 64<<10)
	}
	lines, all := linesFrom(s.events, 0), newSummary()
	storedHashes, storedPlaces := stream(s.hashes.File, s.hashes.offsetOf(0, within.first)), stream(s.index, 0)
	var offset int64
	var computed []byte
	stored := make([]byte, 64*tlog.HashSize)
	for n := within.first; n < within.end; n++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		where := func() string { return fmt.Sprintf("%s, line %d", filepath.Base(s.events.Name()), n-within.first+1) }
		if !lines.Scan() {
			return errors.Join(lines.Err(), damage("%s: %s cut from the end", where(), recordsWere(n, within.end)))
		}
		line := lines.Bytes()
		computed = c.edge.push(computed[:0], tlog.RecordHash(line))
		if _, err := io.ReadFull(storedHashes, stored[:(1+bits.TrailingZeros64(^uint64(n)))*tlog.HashSize]); err != nil {
			return damage("%s ends before record %d", filepath.Base(s.hashes.Name()), n)
		}
		if !bytes.HasPrefix(stored, computed[:tlog.HashSize]) {
			return explain(where(), s.hashes, within, n, lines)
		}
		if !bytes.HasPrefix(stored, computed) {
			return damage("%s has been changed at record %d, or before it together with the events", filepath.Base(s.hashes.Name()), n)
		}
		// An export leaves out what the index hides.
		at := placeOf(offset, line)
		if _, err := io.ReadFull(storedPlaces, stored[:placeSize]); err != nil || decodePlace(stored) != at {
			return damage("%s is wrong about record %d", filepath.Base(s.index.Name()), n)
		}
		all.add(at)
		offset = at.end()
		c.watchOutside()
		c.watchOwn(n, line)
	}
	if within.first == c.view.head.First {
		if offset != c.view.head.Offset {
			return damage("head.json is wrong about where record %d starts", within.end)
		}
		return nil
	}
	if lines.Scan() {
		return damage("%s goes on after record %d: lines were added, or the next segment's hashes removed", filepath.Base(s.events.Name()), within.end-1)
	}
	if summary, _ := os.ReadFile(c.view.dir.segment(within.first, summaryFile)); !bytes.Equal(summary, all.encode()) {
		return damage("%s is missing or wrong", filepath.Base(c.view.dir.segment(within.first, summaryFile)))
	}
	return nil
}

// watchOwn reads what the log says of itself.
func (c *checker) watchOwn(index int64, line []byte) {
	if !bytes.Contains(line, []byte(`"audit.`)) {
		return
	}
	var details struct{ Before int64 }
	switch event := parseLine(index, line); {
	case event.Action == pruneAction && json.Unmarshal(event.Details, &details) == nil:
		c.prunable = max(c.prunable, details.Before)
	case event.Action == adoptAction:
		c.AdoptedBefore = index
	}
}

// explain says what became of record n, in whose place lines has another.
func explain(where string, h hashes, within span, n int64, lines *bufio.Scanner) error {
	known, err := h.leaves(max(within.first, n-searchWindow), min(within.end, n+searchWindow))
	if err != nil {
		return err
	}
	found, isRecord := known[tlog.RecordHash(lines.Bytes())]
	comesLater := false
	for i := 0; i < searchWindow && !comesLater && lines.Scan(); i++ {
		later, ok := known[tlog.RecordHash(lines.Bytes())]
		comesLater = ok && later == n
	}
	switch {
	case isRecord && found < n:
		return damage("%s: record %d is repeated", where, found)
	case isRecord && comesLater:
		return damage("%s: records were reordered: %d is in the place of %d", where, found, n)
	case isRecord:
		return damage("%s: %s removed", where, recordsWere(n, found))
	case comesLater:
		return damage("%s: a line was inserted before record %d", where, n)
	}
	return damage("%s: record %d was edited or replaced", where, n)
}
