package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// maxNamed is how many sandboxes or snapshots a refusal names.
	maxNamed = 20
	// walSuffix names the file that has a database's latest changes, while it is in use.
	walSuffix = "-wal"
)

// source is the machine's data, opened through a scratch folder.
type source struct {
	dirs    home.Dirs
	scratch string
	release func()
	// copied has each file that has been copied, as it was just before.
	copied map[string]fs.FileInfo

	records *store.Store
	log     *audit.Recorder
	saved   *snapshot.Store

	// keys are those that it has made, by name.
	keys      map[string][]byte
	sandboxes []store.Sandbox
	snapshots []store.Snapshot
	volumes   []store.Volume
	logSize   int64
}

func openSource(ctx context.Context, dirs home.Dirs) (_ *source, err error) {
	if _, err := os.Stat(dirs.Database()); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is no data directory of a server's: pass --data", dirs.Data)
	} else if err = errors.Join(err, dirs.CheckWhole()); err != nil {
		return nil, err
	}
	s := &source{dirs: dirs, copied: map[string]fs.FileInfo{}}
	if s.release, err = dirs.HoldStill(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.scratch, err = os.MkdirTemp("", "caisson-migrate-"); err != nil {
		return nil, fmt.Errorf("making a scratch folder, which TMPDIR can move: %w", err)
	}
	aside := home.Dirs{Data: s.scratch}
	if err := s.copyAside(aside); err != nil {
		return nil, fmt.Errorf("copying the database and the audit log to a scratch folder, which TMPDIR can move: %w", err)
	}
	if s.records, err = store.Open(ctx, aside.Database()); err != nil { // which brings an older one up to date
		return nil, err
	}
	if err := s.readKeys(ctx); err != nil {
		return nil, err
	}
	if s.log, err = audit.Open(aside.Audit(), s.logOptions()); err != nil {
		return nil, err
	}
	if s.saved, err = snapshot.OpenStore(aside.Snapshots()); err != nil {
		return nil, err
	}
	s.sandboxes, s.snapshots, s.volumes, err = s.records.Everything(ctx)
	return s, err
}

// copyAside only links to the snapshots' files, which are large, and which opening a store may remove but does not change.
func (s *source) copyAside(aside home.Dirs) error {
	for _, suffix := range []string{"", walSuffix} { // even a reader of SQLite's writes beside them
		if err := s.copyFile(s.dirs.Database()+suffix, aside.Database()+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(mirror(s.dirs.Audit(), aside.Audit(), s.copyFile), mirror(s.dirs.Snapshots(), aside.Snapshots(), os.Symlink))
}

func (s *source) copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if s.copied[from], err = in.Stat(); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// checkUnchanged is for the commands that need no server, and so take no lock.
func (s *source) checkUnchanged() error {
	const changed = "%s has changed meanwhile: stop all that uses the data directory, such as \"caisson run\" and \"caisson mcp\""
	for path, was := range s.copied {
		if now, err := os.Stat(path); err != nil || now.Size() != was.Size() || !now.ModTime().Equal(was.ModTime()) {
			return fmt.Errorf(changed, path)
		}
	}
	wal := s.dirs.Database() + walSuffix
	if now, err := os.Stat(wal); err == nil && now.Size() > 0 && s.copied[wal] == nil {
		return fmt.Errorf(changed, s.dirs.Database())
	}
	return nil
}

func (s *source) close() {
	if s.log != nil {
		_ = s.log.Close() // it is a copy
	}
	if s.records != nil {
		s.records.Close()
	}
	if s.scratch != "" {
		os.RemoveAll(s.scratch)
	}
	s.release()
}

func (s *source) logOptions() audit.Options {
	return audit.Options{Key: func(func() ([]byte, error)) ([]byte, error) { return os.ReadFile(s.dirs.KeyFile(control.AuditKey)) }}
}

func (s *source) checkLog(ctx context.Context) error {
	checkpoint, err := s.log.CheckForImport(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: if the server is of a release that signed no log, first start and stop this release's on it", err)
	}
	s.logSize = checkpoint.Size
	return err
}

// settle decides what each sandbox is in the cluster, as the machine's next start would, and checks all that is saved.
func (s *source) settle() error {
	var unsaved, damaged []string
	for i := range s.sandboxes {
		record := &s.sandboxes[i]
		if record.State == store.Ended {
			continue
		}
		left, err := node.Inspect(s.saved, node.SandboxPrefix+record.ID)
		switch running := record.State == store.Running; {
		case running && record.Metadata[control.ChoiceOneShot] == "true":
			record.State, record.Cause, record.EndAt = store.Ended, string(node.Shutdown), time.Now()
		case running && !left.Current:
			unsaved = append(unsaved, record.ID)
		case err != nil:
			damaged = append(damaged, fmt.Sprintf("%s (%v)", record.ID, err))
		case running && left.Paused: // only its record was lost
			record.State, record.EndAt, record.PausedAt = store.Paused, left.At, left.At
		default:
			record.Moving = running
		}
	}
	for _, record := range s.snapshots {
		if _, err := node.Inspect(s.saved, node.SnapshotPrefix+record.ID); err != nil {
			damaged = append(damaged, fmt.Sprintf("%s (%v)", record.ID, err))
		}
	}
	return errors.Join(
		refuse(unsaved, "the server ended without saving these sandboxes: start it, which takes them over, and stop it with SIGTERM"),
		refuse(damaged, "what was saved of these is missing or damaged: restore it from a backup, or start the server and delete them"))
}

func refuse(names []string, why string) error {
	if len(names) == 0 {
		return nil
	}
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%s\n  %s", why, strings.Join(names, "\n  "))
}
