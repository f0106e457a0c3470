package cassette

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Library is a folder of cassettes.
type Library struct{ Dir string }

// CheckName says what is wrong with a cassette's name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fault.New(fault.Invalid, "%.100q is not a cassette's name: use up to 100 letters, digits and any of . _ -, starting with a letter or a digit", name)
	}
	return nil
}

func (l Library) dirOf(name string) (string, error) {
	if err := CheckName(name); err != nil {
		return "", err
	}
	return filepath.Join(l.Dir, name), nil
}

// ErrInUse is for a cassette that cannot be had now.
func ErrInUse(name string) error {
	return fault.New(fault.Conflict, "the cassette %q is in use by a sandbox that is still running", name)
}

// ErrMissing is for a name that none has.
func ErrMissing(name string) error {
	return fault.New(fault.NotFound, "there is no cassette %q; \"caisson cassette ls\" lists them", name)
}

// lock keeps a recording apart from every other use of its cassette, in any process.
func (l Library) lock(name string, how int) (*os.File, error) {
	dir, err := l.dirOf(name)
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrMissing(name)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), how|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, ErrInUse(name)
	}
	return lock, nil
}

func (l Library) size() (total policy.Size) {
	_ = filepath.WalkDir(l.Dir, func(_ string, file os.DirEntry, err error) error {
		if err == nil {
			if info, err := file.Info(); err == nil {
				total += policy.Size(info.Size())
			}
		}
		return nil // what cannot be read counts for nothing
	})
	return total
}

// Summary describes a cassette.
type Summary struct {
	Name       string    `json:"name"`
	Template   string    `json:"template"`
	RecordedAt time.Time `json:"recordedAt"`
	// Cut is set in a cluster for one whose end was lost with a worker.
	Cut bool `json:"cut,omitempty"`
}

// List returns the cassettes by name. It leaves out what has no header.
func (l Library) List() ([]Summary, error) {
	folders, err := os.ReadDir(l.Dir)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	all := []Summary{}
	for _, folder := range folders {
		if header := readHeader(filepath.Join(l.Dir, folder.Name())); header != nil {
			all = append(all, Summary{Name: folder.Name(), Template: header.Template, RecordedAt: header.RecordedAt})
		}
	}
	return all, err
}

func readHeader(dir string) *Header {
	file, err := os.Open(filepath.Join(dir, entriesFile))
	if err != nil {
		return nil
	}
	defer file.Close()
	var first Entry
	_ = json.NewDecoder(io.LimitReader(file, int64(4*policy.MiB))).Decode(&first) // then it has no header
	return first.Header
}

// Remove deletes a cassette.
func (l Library) Remove(name string) error {
	lock, err := l.lock(name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	return os.RemoveAll(lock.Name())
}

// readEntries passes over a last line that a crash cut short, and no other damage.
func readEntries(dir, name string) (entries []Entry, err error) {
	file, err := os.Open(filepath.Join(dir, entriesFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrMissing(name)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > int64(maxEntries) {
		return nil, errors.Join(err, fault.New(fault.TooLarge, "the cassette %q is larger than %v", name, maxEntries))
	}
	return parseEntries(file, name)
}

func parseEntries(from io.Reader, name string) (entries []Entry, err error) {
	lines := bufio.NewReader(from)
	for number := 1; err == nil; number++ {
		var line []byte
		if line, err = lines.ReadBytes('\n'); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		var entry Entry
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		switch damage := json.Unmarshal(line, &entry); {
		case len(line) == 0 || damage != nil && err != nil:
		case damage != nil:
			return nil, fault.New(fault.Invalid, "line %d of the cassette %q is damaged: %.200v", number, name, damage)
		default:
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 || entries[0].Header == nil {
		return nil, fault.New(fault.Invalid, "the cassette %q does not start with a header", name)
	}
	if version := entries[0].Header.Version; version != formatVersion {
		return nil, fault.New(fault.Invalid, "the cassette %q is in format %d, and this Caisson reads format %d", name, version, formatVersion)
	}
	return entries, nil
}
