package bench

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

func diskUsed(dir string) (used int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				used += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil
	})
	return used
}

// mebibytesIn reads a line of a file in /proc that counts in kB.
func mebibytesIn(file, name string) float64 {
	size, _ := linux.ProcSize(file, name)
	return float64(size) / (1 << 20)
}

// dropFromCache passes over the images and the runtime, which the baseline shares.
func dropFromCache(snapshots string) {
	_ = filepath.WalkDir(snapshots, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Name() == "shared" {
			return fs.SkipDir
		}
		if file, err := os.Open(path); err == nil {
			_ = linux.Fadvise(int(file.Fd()), 0, 0, linux.DontNeed) // it is advice
			file.Close()
		}
		return nil
	})
}
