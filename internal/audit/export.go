package audit

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"sort"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

// An export is JSON lines: a header, the records, and a trailer. A proof shows
// that a record is in the log, but not that none was left out. For that the
// trailer signs every byte before it.
const exportFormat = "caisson-audit-export"

// ExportHeader is an export's first line.
type ExportHeader struct {
	Format  string    `json:"format"`
	Version int       `json:"v"`
	Sandbox string    `json:"sandbox"`
	Time    time.Time `json:"time"`
	// PrunedBefore is the index of the oldest record that the log still had.
	PrunedBefore int64 `json:"prunedBefore"`
	Checkpoint
}

type exportRecord struct {
	Index int64            `json:"index"`
	Event json.RawMessage  `json:"event"`
	Proof tlog.RecordProof `json:"proof"`
}

const trailerStart = `{"signature":`

func trailerOf(signed string) []byte {
	quoted, _ := json.Marshal(signed) // it is a string
	return fmt.Appendf(nil, "%s%s}", trailerStart, quoted)
}

func statementOf(records int, content hash.Hash) string {
	return fmt.Sprintf("%s v%d\n%d records\nsha256 %s\n", exportFormat, formatVersion, records, base64.StdEncoding.EncodeToString(content.Sum(nil)))
}

// Export writes a sandbox's records with their proofs. It writes nothing of a log that it finds damaged.
func (r *Recorder) Export(ctx context.Context, sandbox string, to io.Writer) error {
	if _, err := r.Seal(ctx); err != nil {
		return err
	}
	key, err := r.loadSigner()
	if err != nil {
		return err
	}
	v, err := r.dir.view()
	if err != nil {
		return err
	}
	defer v.close()
	spans, err := v.spans(0)
	if err != nil {
		return err
	}
	if len(spans) == 0 {
		return damage("the audit log's checkpoint is not signed with its key")
	}
	p := newProver(r.dir, spans)
	defer p.close()
	return exporter{
		key: key, checkpoint: v.head.checkpoint(), first: spans[0].first, hashes: p,
		read: func(want filter, visit func(Stored) bool) error {
			_, err := v.read(ctx, want, visit)
			return err
		},
		pruned: func() (bool, error) { return !exists(r.dir.segment(spans[0].first, hashesFile)), nil },
	}.write(sandbox, to)
}

// exporter is a log at one checkpoint.
type exporter struct {
	key        *signer
	checkpoint Checkpoint
	// first is the index of the oldest record that is kept.
	first  int64
	hashes tlog.HashReader
	read   func(want filter, visit func(Stored) bool) error
	// pruned reports whether that record has gone meanwhile.
	pruned func() (bool, error)
}

func (e exporter) write(sandbox string, to io.Writer) error {
	tree, signed := openCheckpoint(e.checkpoint.Note, e.key.public)
	if !signed {
		return damage("the audit log's checkpoint is not signed with its key")
	}
	each := func(visit func(Stored) error) (failure error) {
		err := e.read(Query{Sandbox: sandbox, Sealed: true, Flawed: true}.filter(), func(event Stored) bool {
			if event.Flaw != "" {
				failure = damage("record %d is not as it was signed", event.Index)
			} else {
				failure = visit(event)
			}
			return failure == nil
		})
		return errors.Join(err, failure)
	}
	err := each(func(Stored) error { return nil })
	if err != nil {
		return err
	}

	content, buffered := sha256.New(), bufio.NewWriter(to)
	out, records := io.MultiWriter(content, buffered), 0
	if err := json.NewEncoder(out).Encode(ExportHeader{exportFormat, formatVersion, sandbox, time.Now().UTC(), e.first, e.checkpoint}); err != nil {
		return err
	}
	err = each(func(event Stored) error {
		proof, err := tlog.ProveRecord(tree.N, event.Index, e.hashes)
		if err != nil {
			return err
		}
		if tlog.CheckRecord(proof, tree.N, tree.Hash, event.Index, tlog.RecordHash(event.Line)) != nil {
			return damage("record %d is not in the tree that was signed", event.Index)
		}
		records++
		encoded, _ := json.Marshal(proof) // it is plain data
		// By hand, since an encoder may spell the event otherwise.
		_, err = fmt.Fprintf(out, "{\"index\":%d,\"event\":%s,\"proof\":%s}\n", event.Index, event.Line, encoded)
		return err
	})
	if pruned, unknown := e.pruned(); pruned {
		return errors.New("the audit log was pruned during the export")
	} else if err = cmp.Or(err, unknown); err != nil {
		return err
	}
	_, err = buffered.Write(append(trailerOf(e.key.sign(statementOf(records, content))), '\n'))
	return errors.Join(err, buffered.Flush())
}

// prover reads the hashes of any kept segment.
type prover struct {
	dir   folder
	spans []span
	files map[int64]hashes
	// recent has what neighbours' proofs share.
	recent map[int64]tlog.Hash
}

func newProver(dir folder, spans []span) *prover {
	return &prover{dir: dir, spans: spans, files: map[int64]hashes{}, recent: map[int64]tlog.Hash{}}
}

// ReadHashes implements tlog.HashReader.
func (p *prover) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	if len(p.recent) > 4096 || len(p.files) > 64 {
		p.close()
	}
	found := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		if _, known := p.recent[index]; !known {
			level, n := tlog.SplitStoredHashIndex(index)
			// What was completed before the oldest segment is in that one's edge.
			first := p.spans[sort.Search(len(p.spans)-1, func(i int) bool { return p.spans[i].end >= (n+1)<<level })].first
			var err error
			if p.files[first].File == nil {
				p.files[first], err = p.dir.openHashes(first, os.O_RDONLY)
			}
			if err == nil {
				p.recent[index], err = p.files[first].read(level, n)
			}
			if err != nil {
				return nil, err
			}
		}
		found[i] = p.recent[index]
	}
	return found, nil
}

func (p *prover) close() {
	for _, file := range p.files {
		file.Close()
	}
	clear(p.files)
	clear(p.recent)
}
