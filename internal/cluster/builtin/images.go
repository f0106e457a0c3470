// Package builtin gives all of a cluster's workers the same images of the built-in templates.
//
// The database pins one digest for each version of a recipe, so two releases can run side by side, and the archive has the bytes.
package builtin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	// askSoon is the pause until an image is stored, and askAgain is how long a push can go unseen.
	askSoon, askAgain = time.Second, 15 * time.Second
	// buildPatience ends the lease of a build that hangs. After a failure, others get their turn for afterFailure.
	buildPatience, afterFailure = 45 * time.Minute, 10 * time.Second
)

// Images are one worker's.
type Images struct {
	Cache   *template.Cache
	Fronts  link.Sender
	Archive *archive.Client
	Log     *slog.Logger

	// chosen holds a held for each template's name.
	chosen sync.Map
	work   sync.WaitGroup
}

// held is an image with a lock that keeps it in the cache.
type held struct {
	template.Image
	lock *os.File
}

// Image returns that of a template, once Follow has said that all are here.
func (m *Images) Image(name string) template.Image {
	found, _ := m.chosen.Load(name)
	chosen, _ := found.(held)
	return chosen.Image
}

// Follow keeps to the cluster's images until ctx ends. It closes ready when it has all, and sends on changed when one is replaced.
func (m *Images) Follow(ctx context.Context) (ready, changed <-chan struct{}) {
	all, replaced := make(chan struct{}), make(chan struct{}, 1)
	m.work.Go(func() {
		// In turn, so that the worker which has built one also builds those that start from it.
		for _, name := range template.Names() {
			here := make(chan struct{})
			m.work.Go(func() { m.follow(ctx, name, here, replaced) })
			select {
			case <-here:
			case <-ctx.Done():
				return
			}
		}
		close(all)
	})
	return all, replaced
}

// Wait returns when Follow's work has ended.
func (m *Images) Wait() { m.work.Wait() }

func (m *Images) follow(ctx context.Context, name string, here, replaced chan<- struct{}) {
	log, said := m.Log.With("template", name), ""
	for {
		before := m.Image(name)
		pin, err := m.choose(ctx, name)
		switch now := m.Image(name); {
		case now == before:
		case before.Digest == "":
			close(here)
		default:
			log.Info("a built-in template has a new image", "image", now.Digest)
			select {
			case replaced <- struct{}{}:
			default:
			}
		}
		pause := askSoon
		if err == nil && pin.Leased {
			err = m.provide(ctx, name, pin)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if !fault.Is(err, fault.Unavailable) {
				pause = afterFailure
			}
			if said != err.Error() {
				said = err.Error()
				log.Error(`could not get or store a built-in template; "caisson template push" stores those of another machine`, "error", err)
			}
		case pin.Stored:
			pause, said = askAgain, ""
		case !pin.Leased && m.Image(name).Digest == "" && said == "":
			said = "waiting"
			log.Info("waiting for another worker to build or store a built-in template")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// choose asks which image the cluster uses, and takes that if it can be had.
func (m *Images) choose(ctx context.Context, name string) (pin link.Pin, _ error) {
	recipe, err := template.Recipe(name)
	if err != nil {
		return pin, err
	}
	own := m.Image(name)
	if _, present := m.Cache.Find(own.Digest, own.Size); !present {
		built, _, err := m.Cache.Lookup(name)
		if own = built.Image; err != nil {
			return pin, err
		}
	}
	if pin, err = link.BuiltIn.Do(ctx, m.Fronts, store.BuiltIn{Recipe: recipe, Name: name, Digest: own.Digest, Size: own.Size}); err != nil {
		return pin, err
	}
	pinned, present := m.Cache.Find(pin.Digest, pin.Size)
	switch {
	case present && pinned == m.Image(name), !present && !pin.Stored:
		return pin, nil
	case !present:
		m.Log.Info("fetching a built-in template", "template", name, "image", pin.Digest, "bytes", pin.Size)
		if err := m.fetch(ctx, pin.Digest); err != nil {
			return pin, err
		}
	}
	return pin, m.hold(name, pinned)
}

func (m *Images) fetch(ctx context.Context, digest string) error {
	name := link.BuiltInPrefix + digest
	set, err := m.Archive.Lookup(ctx, name)
	if err != nil {
		return err
	}
	file, _ := set.File(link.BuiltInFile) // none is an empty one, which fails the check
	return m.Cache.Receive(digest, func(path string, check func(*os.File) error) error {
		return m.Archive.Download(ctx, name, file, path, check)
	})
}

func (m *Images) hold(name string, image template.Image) error {
	lock, err := os.Open(image.Path)
	if err != nil {
		return err
	}
	_ = unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) // at worst it is fetched again
	if earlier, had := m.chosen.Swap(name, held{image, lock}); had {
		earlier.(held).lock.Close()
	}
	return nil
}

// provide does what a lease is for, and gives it up if that fails.
func (m *Images) provide(ctx context.Context, name string, pin link.Pin) (err error) {
	if pinned, present := m.Cache.Find(pin.Digest, pin.Size); present {
		err = put(ctx, m.Archive, pinned)
	} else {
		building, cancel := context.WithTimeout(ctx, buildPatience)
		defer cancel()
		_, err = m.Cache.Ensure(building, name) // the next call offers it
	}
	if err == nil {
		return nil
	}
	recipe, unknown := template.Recipe(name)
	return errors.Join(err, unknown, link.ReleaseBuiltIn.Send(ctx, m.Fronts, recipe))
}

func put(ctx context.Context, to *archive.Client, image template.Image) error {
	if err := to.Put(ctx, link.BuiltInPrefix+image.Digest, struct{}{}, archive.Source{Name: link.BuiltInFile, Path: image.Path}); err != nil {
		return fmt.Errorf("storing the image: %w", err)
	}
	return nil
}
