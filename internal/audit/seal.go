package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const (
	// minBudget is how many bytes of others' records a writer seals with its own.
	minBudget = 512 << 10
	// maxBatch is how many are sealed under one hold of the lock.
	maxBatch     = 16 << 20
	lockPatience = 200 * time.Millisecond

	adoptAction = "audit.adopt"
)

// Seal brings every record so far under a checkpoint, and returns that.
func (r *Recorder) Seal(ctx context.Context) (Checkpoint, error) {
	r.mu.Lock()
	err := r.endOutage()
	r.mu.Unlock()
	if err == nil {
		_, err = r.seal(ctx, math.MaxInt64, false)
	}
	if err != nil {
		return Checkpoint{}, err
	}
	return r.Latest()
}

// Latest returns the latest checkpoint, which is zero for a log that has never been sealed.
func (r *Recorder) Latest() (Checkpoint, error) {
	h, err := r.dir.readHead()
	return h.checkpoint(), err
}

// seal reports whether it reached the end within about budget bytes. Only one
// who has written may mend: looking at a damaged log leaves it as it is.
func (r *Recorder) seal(ctx context.Context, budget int64, mend bool) (whole bool, err error) {
	if h, err := r.dir.readHead(); err == nil && h.Version != 0 && !mend && !exists(r.dir.segment(h.First, eventsFile)) {
		if live, err := os.Stat(r.dir.live()); err == nil && live.Size() == h.Offset {
			return true, nil
		}
	}
	for ; budget > 0 && !whole && err == nil; budget -= maxBatch {
		err = r.withTree(ctx, func(s *sealer) (err error) {
			s.mend = mend
			whole, err = s.advance(ctx, min(budget, maxBatch))
			return err
		})
		if err == nil && !whole && !mend {
			err = ctx.Err()
		}
	}
	return whole, err
}

// sealer holds the tree's lock.
type sealer struct {
	recorder *Recorder
	dir      folder
	signer   *signer
	mend     bool

	head   head
	edge   *edge
	hashes hashes
	index  *os.File
}

func (r *Recorder) withTree(ctx context.Context, use func(*sealer) error) error {
	key, err := r.loadSigner()
	if err != nil {
		return err
	}
	release, err := r.dir.lockTree(ctx)
	if err != nil {
		return err
	}
	defer release()
	s := &sealer{recorder: r, dir: r.dir, signer: key}
	defer s.closeSegment()
	if err = s.load(); err == nil {
		return use(s)
	}
	if isDamage(err) {
		return fmt.Errorf("%w: restore the folder audit and keys/audit from a backup, or move the folder aside to begin a new log", err)
	}
	return err
}

// load checks the tree against the last signature, so that no other tree is ever signed as its successor.
func (s *sealer) load() (err error) {
	if s.head, err = s.dir.readHead(); err != nil {
		return err
	}
	if s.head.Version == 0 {
		s.edge = new(edge)
		if err := errors.Join(s.commit(0, 0), durable.Sync(string(s.dir))); err != nil {
			return err
		}
		s.noteAdoption()
	}
	if err := s.openSegment(s.head.First, s.head.Size == 0); err != nil {
		return err
	}
	if s.edge, err = s.hashes.edgeAt(s.head.Size); err != nil {
		return err
	}
	if s.head.Key != s.signer.public {
		return damage("the audit log was signed with another key")
	}
	if s.signer.checkpoint(s.edge.tree()) != s.head.Checkpoint {
		return damage("the audit log's tree is not the one that was last signed")
	}
	return nil
}

// noteAdoption marks the records that lay unsigned for who knows how long.
func (s *sealer) noteAdoption() {
	live, err := os.Open(s.dir.live())
	if err != nil {
		return
	}
	defer live.Close()
	if lines := wholeLines(live); lines.Scan() {
		if first := parseLine(0, lines.Bytes()); first.Source == "" || time.Since(first.Time) > time.Minute {
			_ = s.recorder.Note(Event{Action: adoptAction, Details: Details{"since": first.Time}}) // it is held
		}
	}
}

func (s *sealer) openSegment(first int64, create bool) (err error) {
	s.closeSegment()
	flag := os.O_RDWR
	if create {
		flag |= os.O_CREATE
	}
	if s.hashes, err = s.dir.openHashes(first, flag); err == nil {
		s.index, err = s.dir.openSegment(first, indexFile, flag)
	}
	if err == nil && create {
		err = durable.Sync(string(s.dir))
	}
	return err
}

func (s *sealer) closeSegment() {
	// What counts of them has been synced.
	s.hashes.Close()
	s.index.Close()
}

// commit signs the edge. The new head takes the old one's place only once it and all that it names are on disk.
func (s *sealer) commit(first, offset int64, files ...*os.File) error {
	next := head{formatVersion, first, offset, s.edge.size, s.signer.public, s.signer.checkpoint(s.edge.tree())}
	encoded, _ := json.Marshal(next) // it is plain data
	draft, err := os.OpenFile(s.dir.path("head.new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer draft.Close()
	if _, err := draft.Write(append(encoded, '\n')); err != nil {
		return err
	}
	var syncs errgroup.Group // at once, so that they share a write of the journal
	for _, file := range append(files, draft) {
		syncs.Go(file.Sync)
	}
	if err = syncs.Wait(); err == nil {
		err = os.Rename(draft.Name(), s.dir.headFile())
	}
	if err == nil {
		s.head = next
	}
	return err
}

// advance seals about budget bytes, and starts a new segment when it is time.
func (s *sealer) advance(ctx context.Context, budget int64) (whole bool, err error) {
	for {
		// A segment that has its closed name has no more writers.
		path := s.dir.segment(s.head.First, eventsFile)
		closed := exists(path)
		if !closed {
			path = s.dir.live()
		}
		switch whole, err = s.extend(path, budget); {
		case err != nil || !whole:
			return false, err
		case closed:
			err = s.startSegment()
		case s.head.Offset < s.recorder.options.SegmentSize:
			return true, nil
		default:
			if closed, err = s.closeLive(ctx); !closed {
				return true, err
			}
		}
		if err != nil {
			return false, err
		}
	}
}

func (s *sealer) extend(path string, budget int64) (whole bool, err error) {
	events, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false, err
	}
	defer events.Close()
	offset, err := s.resumeAt(events)
	if err != nil {
		return false, err
	}
	var stored, places []byte
	lines, from := linesFrom(events, offset), s.head.Size
	for whole = true; lines.Scan(); budget -= int64(len(lines.Bytes())) + 1 {
		if budget <= 0 {
			whole = false
			break
		}
		at := placeOf(offset, lines.Bytes())
		stored, places, offset = s.edge.push(stored, tlog.RecordHash(lines.Bytes())), at.appendTo(places), at.end()
	}
	if err := lines.Err(); err != nil || len(places) == 0 {
		return whole, err
	}
	if _, err := s.hashes.WriteAt(stored, s.hashes.offsetOf(0, from)); err != nil {
		return false, err
	}
	if _, err := s.index.WriteAt(places, (from-s.head.First)*placeSize); err != nil {
		return false, err
	}
	return whole, s.commit(s.head.First, offset, events, s.hashes.File, s.index)
}

// resumeAt returns where the unsealed records start. If the file has been changed
// under the tree, the tree keeps what was signed, and the log goes on and says so.
func (s *sealer) resumeAt(events *os.File) (int64, error) {
	if s.head.Size == s.head.First {
		return 0, nil
	}
	var encoded [placeSize]byte
	if err := readWhole(s.index, encoded[:], (s.head.Size-1-s.head.First)*placeSize); err != nil {
		return 0, err
	}
	last := decodePlace(encoded[:])
	if _, intact, err := s.hashes.readLeaf(events, s.head.Size-1, last); err != nil || intact {
		return last.end(), err
	}
	if !s.mend {
		return 0, damage("the audit log has been changed since it was signed")
	}
	known, err := s.hashes.leaves(max(s.head.First, s.head.Size-searchWindow), s.head.Size)
	if err != nil {
		return 0, err
	}
	var offset, resume int64
	lines := linesFrom(events, 0)
	for lines.Scan() {
		offset += int64(len(lines.Bytes())) + 1
		if _, sealed := known[tlog.RecordHash(lines.Bytes())]; sealed {
			resume = offset
		}
	}
	_ = s.recorder.Note(Event{Action: "audit.damage", Details: Details{"before": s.head.Size}}) // it is held
	return resume, lines.Err()
}

// closeLive gives the live file its segment's name, unless a writer keeps it for too long.
func (s *sealer) closeLive(ctx context.Context) (closed bool, err error) {
	live, err := os.Open(s.dir.live())
	if err != nil {
		return false, err
	}
	defer live.Close()
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	if lockAlone(ctx, live) != nil {
		return false, nil //nolint:nilerr // the next seal tries again
	}
	err = os.Rename(s.dir.live(), s.dir.segment(s.head.First, eventsFile))
	unlock(live)
	return err == nil, err
}

func (s *sealer) startSegment() error {
	if err := s.writeSummary(); err != nil {
		return err
	}
	if err := s.openSegment(s.head.Size, true); err != nil {
		return err
	}
	if _, err := s.hashes.WriteAt(s.edge.encode(), 0); err != nil {
		return err
	}
	// A power cut must not bring back a head whose segment has been pruned since.
	return errors.Join(s.commit(s.head.Size, 0, s.hashes.File), durable.Sync(string(s.dir)))
}
