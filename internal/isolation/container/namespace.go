package container

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// inNewNamespace runs work on a thread that has a mount or a network namespace to
// itself, and returns that namespace. The thread then ends.
func inNewNamespace(kind int, work func() error) (namespace *os.File, err error) {
	name := map[int]string{unix.CLONE_NEWNS: "mnt", unix.CLONE_NEWNET: "net"}[kind]
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces. While it is held, another is picked.
			defer runtime.UnlockOSThread()
			namespace, err = inNewNamespace(kind, work)
			return
		}
		if err = unix.Unshare(kind); err == nil && kind == unix.CLONE_NEWNS {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err != nil {
			err = fmt.Errorf("making a %s namespace: %w", name, err)
		} else if err = work(); err == nil {
			namespace, err = os.Open("/proc/thread-self/ns/" + name)
		}
	}()
	<-done
	return namespace, err
}
