package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

// ErrNoVolumes is for a cluster whose workers share no folder.
var ErrNoVolumes = fault.New(fault.Unsupported, "this cluster has no volumes, since its workers share no folder: "+
	"an operator can set volumes.existingClaim or volumes.create in the chart, which gives each worker --volumes")

// VolumeRecords is what mounting a volume takes of the store.
type VolumeRecords interface {
	Volume(ctx context.Context, team, idOrName string) (store.Volume, error)
	VolumeByID(ctx context.Context, id string) (store.Volume, error)
}

// VolumeFolders is what is done where volumes' files are. A front has workers do it. Each call is safe to repeat.
type VolumeFolders interface {
	MakeVolume(ctx context.Context, v store.Volume) error
	MeasureVolume(ctx context.Context, id string) (policy.Quota, error)
	// LimitVolume applies a record that has been stored.
	LimitVolume(ctx context.Context, v store.Volume) error
	DestroyVolume(ctx context.Context, id string) error
	// MarkVolume marks the sandboxes that have a private volume mounted.
	MarkVolume(ctx context.Context, v store.Volume) error
}

// Folders returns this process's own, or a front's workers.
func (c *Control) Folders() VolumeFolders {
	if c.isFront() {
		return c.workers
	}
	return ownFolders{c}
}

func (c *Control) volumeRecords() (VolumeRecords, error) {
	switch {
	case !c.isWorker():
		return c.secrets()
	case c.worker.VolumeDir == "":
		return nil, ErrNoVolumes
	}
	return c.worker.Fronts, nil
}

type ownFolders struct{ c *Control }

// dirOf is for an ID that may have come over the network.
func (o ownFolders) dirOf(id string) (string, error) {
	switch {
	case o.c.isWorker() && o.c.worker.VolumeDir == "":
		return "", ErrNoVolumes
	case !volumeID.MatchString(id):
		return "", errNoVolume(id)
	}
	return o.c.volumeDir(id), nil
}

func (o ownFolders) MakeVolume(_ context.Context, v store.Volume) error {
	dir, err := o.dirOf(v.ID)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(dir), 0o700)
	}
	if err != nil {
		return err
	}
	uid, gid := isolation.VolumeOwner()
	switch err = volume.Create(dir, limitsOf(v), uid, gid); {
	case errors.Is(err, volume.ErrNoAttributes):
		return fault.New(fault.Unavailable, "volumes need a data directory on a file system with extended attributes, such as ext4, XFS or Btrfs")
	case errors.Is(err, os.ErrExist): // the worker that was asked first may have got only halfway
		return fault.New(fault.Unavailable, "a worker stopped answering while it made the volume: call again")
	}
	return err
}

func (o ownFolders) MeasureVolume(_ context.Context, id string) (policy.Quota, error) {
	v, err := o.c.openVolume(id)
	if err != nil {
		return policy.Quota{}, err
	}
	defer v.Close()
	state, err := v.State()
	return policy.Quota{Size: policy.Size(state.Used.Bytes), Files: int(state.Used.Files)}, err
}

func (o ownFolders) LimitVolume(_ context.Context, record store.Volume) error {
	v, err := o.c.openVolume(record.ID)
	if err != nil {
		return err
	}
	defer v.Close()
	return contentFault(v.SetLimits(limitsOf(record)), record, "/")
}

func (o ownFolders) DestroyVolume(_ context.Context, id string) error {
	dir, err := o.dirOf(id)
	if err != nil {
		return err
	}
	if err := os.Rename(dir, dir+deletedSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	o.c.volumes.counted.Delete(id)
	o.c.retireVolumeTokens(id)
	if v, err := volume.Open(dir + deletedSuffix); err == nil {
		v.Patience = time.Second
		_ = v.SetLimits(volume.Limits{ReadOnly: true}) // which only stops uploads sooner
		v.Close()
	}
	return volume.Destroy(dir + deletedSuffix)
}

func (o ownFolders) MarkVolume(_ context.Context, v store.Volume) error { return o.c.markUsersOf(v) }

// FollowVolume has a worker give a volume the limits that its record has now, and count it again.
func (c *Control) FollowVolume(ctx context.Context, id string) error {
	v, err := c.openVolume(id)
	if err != nil {
		return err
	}
	defer v.Close()
	return c.followRecord(ctx, id, v, v.Reset)
}

// followRecord reads the record again after each change of the ledger, so that of workers who race, the last leaves the newest limits.
func (c *Control) followRecord(ctx context.Context, id string, v *volume.Volume, set func(volume.Limits) error) error {
	var applied *volume.Limits
	for {
		record, err := c.worker.Fronts.VolumeByID(ctx, id)
		if err != nil {
			return err
		}
		wanted := limitsOf(record)
		if has, err := v.Limits(); err != nil || applied != nil && *applied == wanted && has == wanted {
			return err
		}
		if err := set(wanted); err != nil {
			return contentFault(err, record, "/")
		}
		applied, set = &wanted, v.SetLimits
	}
}

// mendLedger is for the first use of a volume in a run. A worker's start says nothing of a crash, and
// others may be writing, so it does not hold them up with a count.
func (c *Control) mendLedger(id string, v *volume.Volume) error {
	ctx := context.Background()
	records, err := c.volumeRecords()
	if err != nil {
		return err
	}
	record, err := records.VolumeByID(ctx, id)
	if err != nil {
		return err
	}
	if !c.isWorker() {
		return v.Reset(limitsOf(record))
	}
	if has, err := v.Limits(); err != nil || has == limitsOf(record) {
		return err
	}
	return c.followRecord(ctx, id, v, v.SetLimits)
}
