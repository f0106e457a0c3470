package worker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

const (
	// lockPatience outlasts the time to give up a worker that has died, whose lock is rightly free.
	lockPatience = 30 * time.Second
	// folderPatience lets a worker with the wrong folder, which starts at the same moment, leave.
	folderPatience = 3 * time.Second
)

// Volume implements control.Fronts.
func (f *Fronts) Volume(ctx context.Context, team, idOrName string) (store.Volume, error) {
	return link.Volume.Do(ctx, f, link.Named{Team: team, Name: idOrName})
}

// VolumeByID implements control.Fronts.
func (f *Fronts) VolumeByID(ctx context.Context, id string) (store.Volume, error) {
	return link.VolumeByID.Do(ctx, f, id)
}

func (w *Worker) answerVolumes() {
	serveCall(w, link.MakeVolume, func(ctx context.Context, c *control.Control, v store.Volume) (link.None, error) {
		return link.None{}, c.Folders().MakeVolume(ctx, v)
	})
	serveCall(w, link.MeasureVolume, func(ctx context.Context, c *control.Control, id string) (policy.Quota, error) {
		return c.Folders().MeasureVolume(ctx, id)
	})
	serveCall(w, link.LimitVolume, func(ctx context.Context, c *control.Control, id string) (link.None, error) {
		return link.None{}, c.FollowVolume(ctx, id)
	})
	serveCall(w, link.DestroyVolume, func(ctx context.Context, c *control.Control, id string) (link.None, error) {
		return link.None{}, c.Folders().DestroyVolume(ctx, id)
	})
	serveCall(w, link.MarkVolume, func(ctx context.Context, c *control.Control, v store.Volume) (link.None, error) {
		return link.None{}, c.Folders().MarkVolume(ctx, v)
	})
}

// sharerOf names a run's file. Another worker's word for its run is no path.
func sharerOf(run string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(run))) }

// ShareVolumes returns once it is proved that a folder can hold volumes, has the cluster's, and is the one that the other workers have.
func (w *Worker) ShareVolumes(ctx context.Context, dir string) (*volume.Share, error) {
	uid, gid := isolation.VolumeOwner()
	share, err := volume.Join(dir, sharerOf(w.run), uid, gid)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		sharing, err := link.ShareVolumes.Do(ctx, w.Fronts, link.None{})
		if err == nil {
			err = errors.Join(checkVolumes(dir, sharing.Volumes, uid), checkSharers(share, sharing.Workers))
		}
		if err == nil {
			return share, nil
		}
		patience := folderPatience
		if errors.Is(err, volume.ErrUnlocked) && !errors.Is(err, volume.ErrUnseen) || fault.Is(err, fault.Unavailable) {
			patience = lockPatience
		}
		if time.Since(began) > patience || ctx.Err() != nil {
			share.Close()
			return nil, err
		}
		time.Sleep(time.Second / 2)
	}
}

// checkVolumes is content with one, since the loss of another is no reason to stop all work.
func checkVolumes(dir string, ids []string, uid int) (err error) {
	for _, id := range ids {
		switch err = volume.CheckOwner(filepath.Join(dir, id), uid); {
		case errors.Is(err, fs.ErrNotExist):
			err = fmt.Errorf("the cluster's volumes are not in it: mount the folder that has them; if they are lost for good, "+
				"make an empty %s/files in this one for user %d, and then delete them", id, uid)
		case err != nil:
			return fmt.Errorf("%w: mend that with chown -R", err)
		default:
			return nil
		}
	}
	return err
}

func checkSharers(share *volume.Share, workers map[string]string) error {
	var unlocked error
	for run, name := range workers {
		switch err := share.Sees(sharerOf(run)); {
		case errors.Is(err, volume.ErrUnlocked):
			unlocked = fmt.Errorf("the worker %s has a copy of this folder, or its file system keeps locks (flock) to one machine: %w", name, err)
		case err != nil:
			return fmt.Errorf("it is not the folder that the worker %s has, and all need the same: %w", name, err)
		}
	}
	return unlocked
}
