package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

var (
	plain  = Attrs{unix.S_IFREG | 0o644, 1, 2}
	folder = Attrs{unix.S_IFDIR | 0o755, 1, 2}
	link   = Attrs{unix.S_IFLNK | 0o777, 1, 2}
	roomy  = Limits{Bytes: 1 << 30, Files: 1 << 20}
)

type cleaner interface {
	testmain.Failer
	Cleanup(func())
}

func newVolume(t cleaner, limits Limits) (dir string) {
	parent, err := os.MkdirTemp("", "volume")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(parent) })
	dir = filepath.Join(parent, "v")
	must(t, Create(dir, limits, os.Geteuid(), os.Getegid()))
	return dir
}

// openRoot stands for one process.
func openRoot(t cleaner, dir string) (*Volume, *File) {
	v, err := Open(dir)
	must(t, err)
	root, err := v.Root()
	must(t, err)
	t.Cleanup(func() { root.Close(); v.Close() })
	return v, root
}

func used(t testmain.Failer, v *Volume) Usage {
	state, err := v.State()
	must(t, err)
	return state.Used
}

// onDisk measures the named files and the open ones, without the code under test.
func onDisk(t testmain.Failer, dir string, open []*File) (total Usage) {
	seen := map[uint64]bool{}
	count := func(stat unix.Stat_t) {
		if !seen[stat.Ino] {
			seen[stat.Ino] = true
			total.Files++
			if !isDir(&stat) {
				total.Bytes += (stat.Size + 4095) &^ 4095
			}
		}
	}
	var stat unix.Stat_t
	top := filepath.Join(dir, filesDir)
	must(t, filepath.WalkDir(top, func(path string, _ os.DirEntry, err error) error {
		if err == nil && path != top {
			err = unix.Lstat(path, &stat)
			count(stat)
		}
		return err
	}))
	for _, file := range open {
		if must(t, unix.Fstat(file.fd, &stat)); !isDir(&stat) {
			count(stat)
		}
	}
	return total
}

func TestTheLedgerIsWhatIsOnDiskAndWithinTheQuota(t *testing.T) {
	limits := Limits{Bytes: 10 * Block, Files: 6}
	refused := 0
	rapid.Check(t, func(t *rapid.T) {
		dir := newVolume(t, limits)
		v, root := openRoot(t, dir)
		_, other := openRoot(t, dir)
		var open []*File
		defer func() {
			for _, file := range open {
				file.Close()
			}
		}()
		name := func() string { return rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "name") }
		size := func() int64 { return rapid.Int64Range(0, 6*Block).Draw(t, "size") }
		pick := func(kind uint32) *File {
			var all []*File
			for _, file := range append([]*File{root, other}, open...) {
				if file.kind == kind {
					all = append(all, file)
				}
			}
			if len(all) == 0 {
				t.Skip("none is open")
			}
			return all[rapid.IntRange(0, len(all)-1).Draw(t, "file")]
		}
		note := func(err error) {
			if errors.Is(err, unix.ENOSPC) {
				refused++
			}
		}
		keep := func(file *File, err error) {
			if note(err); err == nil {
				open = append(open, file)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"file":     func(*rapid.T) { keep(pick(unix.S_IFDIR).Create(name(), plain, "")) },
			"folder":   func(*rapid.T) { keep(pick(unix.S_IFDIR).Create(name(), folder, "")) },
			"link":     func(*rapid.T) { keep(pick(unix.S_IFDIR).Create(name(), link, name())) },
			"open":     func(*rapid.T) { keep(pick(unix.S_IFDIR).Child(name())) },
			"truncate": func(*rapid.T) { note(pick(unix.S_IFREG).Truncate(size())) },
			"allocate": func(*rapid.T) { note(pick(unix.S_IFREG).Allocate(size(), size())) },
			"write": func(*rapid.T) {
				_, err := pick(unix.S_IFREG).WriteAt(make([]byte, size()), size())
				note(err)
			},
			"put": func(*rapid.T) {
				_, err := v.Put(name()+"/"+name(), bytes.NewReader(make([]byte, size())), AttrChange{}, true)
				note(err)
			},
			"remove":     func(t *rapid.T) { note(pick(unix.S_IFDIR).Remove(name(), rapid.Bool().Draw(t, "dir"))) },
			"remove all": func(*rapid.T) { note(v.RemoveAll(name())) },
			"rename": func(t *rapid.T) {
				note(pick(unix.S_IFDIR).Rename(name(), pick(unix.S_IFDIR), name(), rapid.UintRange(0, 2).Draw(t, "flags")))
			},
			"close": func(t *rapid.T) {
				if len(open) > 0 {
					i := rapid.IntRange(0, len(open)-1).Draw(t, "file")
					open[i].Close()
					open = append(open[:i], open[i+1:]...)
				}
			},
			"reset": func(*rapid.T) { must(t, v.Reset(limits)) },
			"": func(t *rapid.T) {
				l, err := v.readLedger()
				must(t, err)
				if want := onDisk(t, dir, open); l.Used != want || want.Bytes > limits.Bytes || want.Files > limits.Files {
					t.Fatalf("the ledger has %+v, and the disk %+v", l.Used, want)
				}
			},
		})
	})
	if refused == 0 {
		t.Fatal("no run reached the quota")
	}
}

func TestWritersInManyProcessesShareOneQuota(t *testing.T) {
	dir := newVolume(t, Limits{Bytes: 200 * Block, Files: 100})
	var writers sync.WaitGroup
	for i := range 8 {
		_, root := openRoot(t, dir)
		file, err := root.Create(fmt.Sprint(i), plain, "")
		must(t, err)
		writers.Go(func() {
			defer file.Close()
			if _, err := io.Copy(io.NewOffsetWriter(file, 0), smallReads{}); !errors.Is(err, unix.ENOSPC) {
				t.Errorf("a writer ended with %v", err)
			}
		})
	}
	writers.Wait()
	if got := onDisk(t, dir, nil).Bytes; got != 200*Block {
		t.Fatalf("they wrote %d blocks of 200", got/Block)
	}
}

type smallReads struct{}

func (smallReads) Read([]byte) (int, error) { return 1000, nil }

func TestAProcessThatDiesLeavesNothingMiscounted(t *testing.T) {
	dir := newVolume(t, Limits{Bytes: 8 * Block, Files: 10})
	v, root := openRoot(t, dir)
	held, err := root.Create("held", plain, "")
	must(t, err)
	must(t, errors.Join(held.Truncate(8*Block), root.Remove("held", false)))
	if _, err := root.Create("link", link, "x"); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("beside a removed file that is open: %v", err)
	}

	// It dies in a change: with that file open, one half made, and one not yet counted.
	unix.Close(held.fd)
	unix.Close(held.writer)
	l, err := v.readLedger()
	must(t, err)
	l.Changing = true
	must(t, errors.Join(v.writeLedger(&l), os.Mkdir(filepath.Join(dir, trashDir, newName), 0o700),
		os.WriteFile(filepath.Join(dir, filesDir, "uncounted"), make([]byte, Block+1), 0o600)))

	_, err = v.Put("next", strings.NewReader("x"), AttrChange{}, false)
	must(t, err)
	if got := used(t, v); got != (Usage{3 * Block, 2}) {
		t.Fatalf("it uses %+v", got)
	}
}

func TestFoldersThatHaveGrownAreCounted(t *testing.T) {
	dir := newVolume(t, Limits{Bytes: 2 * Block, Files: 10_000})
	_, root := openRoot(t, dir)
	for i := range 10_000 {
		file, err := root.Create(fmt.Sprintf("%0255d", i), plain, "")
		if errors.Is(err, unix.ENOSPC) {
			return
		}
		must(t, err)
		file.Close()
	}
	t.Fatal("megabytes of names fitted in 8 KiB")
}

func TestAHeldLockMakesTheServerBusyNotStuck(t *testing.T) {
	dir := newVolume(t, roomy)
	stalled, _ := openRoot(t, dir)
	v, _ := openRoot(t, dir)
	v.Patience = 10 * time.Millisecond
	must(t, stalled.lock())
	if _, err := v.MakeDir("d", AttrChange{}, false); !errors.Is(err, unix.EBUSY) {
		t.Fatalf("got %v", err)
	}
}

func TestNestingDeeperThanAnyPathIsCountedAndRemoved(t *testing.T) {
	dir := newVolume(t, roomy)
	v, _ := openRoot(t, dir)
	here, err := v.Root()
	for range 3000 {
		must(t, err)
		parent := here
		here, err = parent.Create("dd", folder, "")
		parent.Close()
	}
	here.Close()
	if must(t, v.Reset(roomy)); used(t, v).Files != 3000 {
		t.Fatalf("it counted %+v", used(t, v))
	}
	if must(t, v.RemoveAll("dd")); used(t, v) != (Usage{}) {
		t.Fatalf("%+v is left", used(t, v))
	}
	must(t, Destroy(dir))
}

func read(v *Volume, path string) (string, error) {
	file, err := v.OpenPath(path, true)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.NewSectionReader(file, 0, 100))
	return string(content), err
}

func TestLinksResolveOnlyWithinTheVolume(t *testing.T) {
	dir := newVolume(t, roomy)
	outside := filepath.Join(filepath.Dir(dir), "outside")
	must(t, os.WriteFile(outside, []byte("outside"), 0o600))
	v, root := openRoot(t, dir)
	_, err := v.Put("d/e/file", strings.NewReader("inside"), AttrChange{}, true)
	must(t, err)
	for name, target := range map[string]string{
		"good": "d/e/../e/file", "dir": "d/e", "up": "../../outside", "ledger": "../ledger", "absolute": outside, "loop": "loop",
	} {
		made, err := root.Create(name, link, target)
		must(t, err)
		made.Close()
	}
	// As a file server that had been taken over could.
	must(t, os.Symlink(outside, filepath.Join(dir, filesDir, "real")))
	must(t, unix.Mkfifo(filepath.Join(dir, filesDir, "fifo"), 0o600))

	for path, want := range map[string]error{
		"good": nil, "dir/file": nil, "dir/../e/file": nil, "up": ErrOutside, "ledger": ErrOutside, "absolute": ErrOutside,
		"dir/../../../outside": ErrOutside, "loop": unix.ELOOP, "real": unix.ELOOP, "fifo": unix.ENOENT, "good/x": unix.ENOTDIR,
	} {
		if got, err := read(v, path); !errors.Is(err, want) || err == nil && got != "inside" {
			t.Errorf("reading %s gave %q and %v, not %v", path, got, err, want)
		}
		if _, err := v.Put(path, strings.NewReader("inside"), AttrChange{}, true); errors.Is(want, ErrOutside) && !errors.Is(err, want) {
			t.Errorf("writing %s gave %v", path, err)
		}
	}
	must(t, errors.Join(v.RemoveAll("absolute"), v.RemoveAll("dir")))
	if got, _ := os.ReadFile(outside); string(got) != "outside" {
		t.Errorf("the file outside has %q", got)
	}
	if _, err := read(v, "d/e/file"); err != nil {
		t.Errorf("removing a link removed its target: %v", err)
	}
}

func TestAFolderSwappedForALinkLeadsNowhereElse(t *testing.T) {
	dir := newVolume(t, roomy)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(dir), "file"), []byte("outside"), 0o600))
	v, _ := openRoot(t, dir)
	_, guest := openRoot(t, dir)
	_, err := v.Put("d/file", strings.NewReader("inside"), AttrChange{}, true)
	must(t, err)
	made, err := guest.Create("l", link, "../..")
	must(t, err)
	made.Close()

	stop := make(chan struct{})
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer close(stop)
	swapper.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				_ = guest.Rename("d", guest, "l", unix.RENAME_EXCHANGE)
			}
		}
	})
	for inside, refused := 0, 0; inside < 500 || refused < 500; {
		switch got, err := read(v, "d/file"); {
		case errors.Is(err, ErrOutside):
			refused++
		case got == "inside":
			inside++
		default:
			t.Fatalf("it read %q, with %v", got, err)
		}
	}
}

func TestAFileThatIsBeingReplacedIsNeverMissingOrPartial(t *testing.T) {
	dir := newVolume(t, roomy)
	writer, _ := openRoot(t, dir)
	reader, _ := openRoot(t, dir)
	put := func() error {
		_, err := writer.Put("f", strings.NewReader("whole"), AttrChange{}, true)
		return err
	}
	must(t, put())
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 100 && err == nil; i++ {
			err = put()
		}
		done <- err
	}()
	for len(done) == 0 {
		if got, err := read(reader, "f"); got != "whole" {
			t.Errorf("it read %q, with %v", got, err)
		}
	}
	must(t, <-done)
}
