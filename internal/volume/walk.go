package volume

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func lstatAt(dir int, name string) (*unix.Stat_t, error) {
	stat := new(unix.Stat_t)
	return stat, unix.Fstatat(dir, name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

func readNames(dir int) ([]string, error) { return readSomeNames(dir, math.MaxInt) }

// readSomeNames gives up soon after it has read more than most.
func readSomeNames(dir, most int) (names []string, err error) {
	// Opened again, to have an offset of its own.
	fd, err := unix.Openat(dir, ".", openFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	buffer := make([]byte, 16<<10)
	for {
		n, err := linux.Getdents(fd, buffer)
		if n <= 0 {
			return names, err
		}
		if _, _, names = unix.ParseDirent(buffer[:n], -1, names); len(names) > most {
			return nil, ErrTooMany
		}
	}
}

// walk visits all that is below a folder, each folder after its entries. It
// holds one descriptor however deep a guest has nested them, and so needs the
// tree to keep still.
func walk(top int, visit func(parent int, name string, stat *unix.Stat_t) error) error {
	type level struct {
		ino  uint64
		left []string
	}
	var levels []level
	current := -1
	defer func() {
		if current >= 0 {
			unix.Close(current)
		}
	}()
	step := func(from int, name string) (uint64, error) {
		next, err := unix.Openat(from, name, openFlags|unix.O_DIRECTORY, 0)
		if err != nil {
			return 0, err
		}
		if current >= 0 {
			unix.Close(current)
		}
		current = next
		stat, err := lstatAt(current, ".")
		return stat.Ino, err
	}
	descend := func(from int, name string) error {
		ino, err := step(from, name)
		if err != nil {
			return err
		}
		names, err := readNames(current)
		levels = append(levels, level{ino, names})
		return err
	}

	if err := descend(top, "."); err != nil {
		return err
	}
	for {
		ascended := len(levels[len(levels)-1].left) == 0
		if ascended {
			if levels = levels[:len(levels)-1]; len(levels) == 0 {
				return nil
			}
			if ino, err := step(current, ".."); err != nil || ino != levels[len(levels)-1].ino {
				return errors.Join(errors.New("a folder of the volume moved during a walk"), err)
			}
		}
		here := &levels[len(levels)-1]
		name := here.left[0]
		stat, err := lstatAt(current, name)
		switch {
		case err != nil:
		case isDir(stat) && !ascended:
			err = descend(current, name)
		default:
			here.left, err = here.left[1:], visit(current, name, stat)
		}
		if err != nil {
			return err
		}
	}
}
