package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

var (
	must = testmain.Must
	me   = Owner{os.Geteuid(), os.Getegid()}
)

func fill(t testmain.Failer, dir string, files map[string]string) {
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
}

func archiveOf(t testmain.Failer, data string) ([]byte, Summary) {
	var archive bytes.Buffer
	summary, err := Write(context.Background(), home.Dirs{Data: data}, "test", &archive)
	must(t, err)
	return archive.Bytes(), summary
}

func restore(archive []byte, data string) error {
	_, err := Restore(context.Background(), bytes.NewReader(archive), home.Dirs{Data: data}, me)
	return err
}

// survey describes all that is below a folder.
func survey(t testmain.Failer, dir string) map[string]string {
	all := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir {
			content, _ := os.ReadFile(path)
			attribute := make([]byte, 64)
			size, _ := unix.Getxattr(path, "user.test", attribute)
			all[path[len(dir)+1:]] = fmt.Sprintf("%v %v %q %q", info.Mode(), info.ModTime(), attribute[:max(0, size)], content)
		}
		return err
	}))
	return all
}

func TestAnyVolumeComesBackAsItWas(t *testing.T) {
	work := t.TempDir()
	part := rapid.SampledFrom([]string{"a", "a.lock", ".hidden", "trash", "é", "\xff\n", "a b", "...", strings.Repeat("n", 255)})
	content := rapid.SampledFrom([]string{"", "text", "\x00\x00", strings.Repeat("\x00", 64<<10) + "after a hole"})
	rapid.Check(t, func(t *rapid.T) {
		from, to := filepath.Join(work, "from"), filepath.Join(work, "to")
		must(t, errors.Join(os.RemoveAll(from), os.RemoveAll(to), os.Mkdir(from, 0o700), os.Mkdir(to, 0o700)))
		for i, parts := range rapid.SliceOfN(rapid.SliceOfN(part, 0, 3), 0, 4).Draw(t, "folders") {
			name := filepath.Join("volumes/v/files", filepath.Join(parts...), fmt.Sprint(i))
			fill(t, from, map[string]string{name: content.Draw(t, "content")})
			for _, path := range []string{name, filepath.Dir(name)} {
				must(t, unix.Setxattr(filepath.Join(from, path), "user.test", rapid.SliceOfN(rapid.Byte(), 1, 12).Draw(t, "attribute"), 0))
			}
		}
		archive, _ := archiveOf(t, from)
		// Not by Restore, which syncs the whole file system.
		root, err := os.OpenRoot(to)
		must(t, err)
		defer root.Close()
		r := &restorer{root: root, volumes: me, buffer: make([]byte, 4096)}
		_, err = read(context.Background(), bytes.NewReader(archive), r.add)
		must(t, errors.Join(err, r.leaveFolders("")))
		if want, got := survey(t, from), survey(t, to); !maps.Equal(want, got) {
			t.Fatalf("got %.300q, want %.300q", got, want)
		}
	})
}

func TestWhatIsLeftOut(t *testing.T) {
	from, to, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	fill(t, elsewhere, map[string]string{"team/tape": "linked by the operator"})
	fill(t, from, map[string]string{
		"server.json": "", "server.lock": "", "runs/x": "", ".backup-1/state.db": "", "snapshots/packs/unused": "", "volumes/v/trash/7": "", "keys/admin": "k",
	})
	must(t, errors.Join(os.Symlink(elsewhere, from+"/cassettes"), os.Symlink(elsewhere, from+"/volumes/v/link")))
	deep, err := os.OpenRoot(from + "/volumes/v")
	must(t, err)
	defer deep.Close()
	must(t, deep.MkdirAll(strings.Repeat(strings.Repeat("d", 255)+"/", 70), 0o700))

	archive, summary := archiveOf(t, from)
	must(t, restore(archive, to))
	if summary.Files != 2 || len(summary.Warnings) != 2 {
		t.Errorf("got %d files and the warnings %q", summary.Files, summary.Warnings)
	}
	for _, name := range []string{"keys/admin", "cassettes/team/tape", "volumes/v/trash"} {
		_, err := os.Stat(filepath.Join(to, name))
		must(t, err)
	}
}

// forged returns an archive with a sound checksum.
func forged(t testmain.Failer, about string, headers ...*tar.Header) []byte {
	var plain bytes.Buffer
	w := &writer{ctx: context.Background(), tar: tar.NewWriter(&plain), checksum: newChecksum(), buffer: make([]byte, 512)}
	must(t, w.addText(aboutName, about))
	for _, header := range headers {
		must(t, w.addEntry(header, zeros{}))
	}
	must(t, errors.Join(w.addText(checksumName, w.checksum.line()), w.tar.Close()))
	return plain.Bytes()
}

func packed(plain []byte) []byte {
	packer, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return packer.EncodeAll(plain, nil)
}

func file(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: 3, Mode: 0o600, PAXRecords: map[string]string{attributeRecord + "user.test": "owner"}}
}

func TestARefusedArchiveLeavesNothing(t *testing.T) {
	const current = `{"version": 1}`
	work := t.TempDir()
	sound := forged(t, current, file("data/first"))
	with := func(header *tar.Header) []byte { return forged(t, current, file("data/first"), header) }
	for _, c := range []struct {
		plain []byte
		why   string
	}{
		{with(file("data/../outside")), "no path within"},
		{with(file("data/a/../../outside")), "no path within"},
		{with(file("data/" + work + "/outside")), "no path within"},
		{with(file(work + "/outside")), "no path within"},
		{with(file("data/" + home.RestoringFile)), "no path within"},
		{with(&tar.Header{Typeflag: tar.TypeSymlink, Name: "data/link", Linkname: work}), "neither a folder nor"},
		{with(&tar.Header{Typeflag: tar.TypeLink, Name: "data/link", Linkname: "data/first"}), "neither a folder nor"},
		{with(file("data/first")), "twice"},
		{with(file("data/first/below")), "twice"},
		{with(file("data/state.db")), "database"},
		{forged(t, `{"version": 2}`), "has format 2"},
		{bytes.Replace(sound, []byte("owner"), []byte("other"), 1), "checksum does not match"},
		{sound[:len(sound)-2048], "cut short"},
	} {
		err := restore(packed(c.plain), work+"/data")
		if err == nil || !strings.Contains(err.Error(), c.why) {
			t.Errorf("got %v, want %q", err, c.why)
		}
		if left := survey(t, work); len(left) > 0 {
			t.Fatalf("after %q there is %q", c.why, left)
		}
	}
	must(t, restore(packed(sound), work+"/data"))
}

func TestACheckRefusesTheDatabaseOfANewerCaisson(t *testing.T) {
	from, drafts := home.Dirs{Data: t.TempDir()}, t.TempDir()
	t.Setenv("TMPDIR", drafts)
	checkAfter := func(statement string) error {
		records, err := store.Open(t.Context(), from.Database())
		must(t, err)
		_, err = records.DB().Exec(statement)
		must(t, errors.Join(err, records.Close()))
		database, err := os.ReadFile(from.Database())
		must(t, err)
		// Not by Write, which refuses such a database itself.
		var plain bytes.Buffer
		w := &writer{ctx: t.Context(), tar: tar.NewWriter(&plain), checksum: newChecksum(), buffer: make([]byte, 512)}
		must(t, errors.Join(w.addText(aboutName, `{"version": 1}`), w.addText(dataPrefix+databaseName, string(database))))
		must(t, errors.Join(w.addText(checksumName, w.checksum.line()), w.tar.Close()))
		_, err = Check(t.Context(), bytes.NewReader(packed(plain.Bytes())))
		return err
	}
	must(t, checkAfter(`SELECT 1`))
	err := checkAfter(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`)
	if err == nil || !strings.Contains(err.Error(), "a newer Caisson has taken it to version 9999") {
		t.Errorf("got %v", err)
	}
	if left := survey(t, drafts); len(left) > 0 {
		t.Errorf("it left %q", left)
	}
}

func TestNoFlippedBitChangesWhatIsRestored(t *testing.T) {
	from := t.TempDir()
	fill(t, from, map[string]string{"keys/admin": "a key", "cassettes/team/tape": "a tape"})
	archive, _ := archiveOf(t, from)
	contents := func(archive []byte) (string, error) {
		var all strings.Builder
		_, err := read(t.Context(), bytes.NewReader(archive), func(name string, _ *tar.Header, content io.Reader) error {
			all.WriteString(name)
			_, err := io.Copy(&all, content)
			return err
		})
		return all.String(), err
	}
	want, err := contents(archive)
	must(t, err)
	for i := range archive {
		flipped := bytes.Clone(archive)
		flipped[i] ^= 1 << (i % 8)
		if got, err := contents(flipped); err == nil && got != want {
			t.Fatalf("with byte %d flipped it gave %q", i, got)
		}
		if _, err := contents(archive[:i]); err == nil {
			t.Fatalf("it took the first %d bytes of %d", i, len(archive))
		}
	}
}

func TestTheAuditLogAndSnapshotsAreWholeWhileTheyChange(t *testing.T) {
	from, work := home.Dirs{Data: t.TempDir()}, t.TempDir()
	log, err := audit.Open(from.Audit(), audit.Options{
		SegmentSize: 2 << 10, Key: func(generate func() ([]byte, error)) ([]byte, error) { return from.EnsureKey("audit", generate) },
	})
	must(t, err)
	key, err := log.PublicKey()
	must(t, err)
	snapshots, err := snapshot.OpenStore(from.Snapshots())
	must(t, err)
	change := func(round int) error {
		err := os.WriteFile(work+"/memory", fmt.Append(nil, round), 0o600)
		saved, failure := snapshots.Write(t.Context(), snapshot.Contents{Dir: work})
		if err = errors.Join(err, failure); err != nil {
			return err
		}
		defer saved.Release()
		for range 10 {
			err = errors.Join(err, log.Record(audit.Event{Action: "test"}))
		}
		_, failure = log.Seal(t.Context())
		return errors.Join(err, failure, snapshots.Keep("sandbox-one", saved), log.Prune(t.Context(), audit.Retention{Size: 16 << 10}, 1<<60))
	}
	must(t, change(0))
	changing, stop := context.WithCancel(t.Context())
	var server sync.WaitGroup
	server.Go(func() {
		for round := 1; changing.Err() == nil; round++ {
			if err := change(round); err != nil && changing.Err() == nil {
				t.Error(err)
			}
		}
	})
	defer func() {
		stop()
		server.Wait()
		must(t, log.Close())
	}()

	for range 5 {
		to := home.Dirs{Data: t.TempDir()}
		archive, _ := archiveOf(t, from.Data)
		must(t, restore(archive, to.Data))
		verdict, err := audit.VerifyLog(t.Context(), to.Audit(), audit.Trust{Key: key})
		if err != nil || len(verdict.Problems) > 0 {
			t.Fatalf("the audit log gave %+v, %v", verdict, err)
		}
		manifest, err := os.ReadFile(filepath.Join(to.Snapshots(), snapshot.ManifestsDir, "sandbox-one.json"))
		must(t, err)
		_, err = os.Stat(filepath.Join(to.Snapshots(), snapshot.Needs(manifest)[0]))
		must(t, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(forged(f, `{"version": 1}`, file("data/a/b"), &tar.Header{Typeflag: tar.TypeDir, Name: "data/c/"}))
	f.Fuzz(func(t *testing.T, plain []byte) {
		_, _ = read(t.Context(), bytes.NewReader(packed(plain)), func(name string, _ *tar.Header, content io.Reader) error {
			if !strings.HasPrefix(filepath.Join("/data", name), "/data/") {
				t.Fatalf("%q leaves the folder", name)
			}
			_, err := io.Copy(io.Discard, io.LimitReader(content, 1<<20))
			return err
		})
	})
}
