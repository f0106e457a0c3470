package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/volume"
)

const (
	// deletedSuffix marks a folder that is being removed. No other is, even if no record names it.
	deletedSuffix = ".deleted"
	// volumePatience is how long a call waits while others change a volume.
	volumePatience = 30 * time.Second
)

var (
	volumeName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
	volumeID   = regexp.MustCompile(`^vol_[0-9a-f]{20}$`)
)

type volumes struct {
	dir string
	// key is a front's, for tokens.
	key []byte
	// teams has a mutex for each, which is held while one of its records is added, changed or deleted.
	teams sync.Map
	// counted has, for each volume that this run has opened, the function that first measured it.
	counted sync.Map
}

func (v *volumes) lock(team string) (unlock func()) {
	found, _ := v.teams.LoadOrStore(team, new(sync.Mutex))
	found.(*sync.Mutex).Lock()
	return found.(*sync.Mutex).Unlock
}

func (c *Control) openVolumes(_ context.Context, config Config) (err error) {
	if c.isWorker() { // a front has deleted volumes removed
		c.volumes.dir = c.worker.VolumeDir
		return nil
	}
	if c.isFront() {
		c.volumes.key, err = c.openVolumeKey()
		return err
	}
	if c.volumes.dir, err = filepath.Abs(filepath.Join(config.DataDir, "volumes")); err != nil {
		return err
	}
	if config.Node == nil || config.Node.SnapshotDir == "" {
		return nil // only a server deletes volumes
	}
	entries, _ := os.ReadDir(c.volumes.dir) // the first volume makes it
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), deletedSuffix) {
			c.destroyVolume(filepath.Join(c.volumes.dir, entry.Name()))
		}
	}
	return nil
}

func (c *Control) destroyVolume(dir string) {
	if err := volume.Destroy(dir); err != nil {
		c.log.Error("could not remove a volume's files; the next start tries again", "folder", dir, "error", err)
	}
}

func (c *Control) volumeDir(id string) string { return filepath.Join(c.volumes.dir, id) }

func limitsOf(record store.Volume) volume.Limits {
	return volume.Limits{Bytes: int64(record.Quota.Size), Files: int64(record.Quota.Files), ReadOnly: record.ReadOnly}
}

// openVolume returns a handle for the caller to close. The first time in a run,
// it mends what a crash may have done to the ledger.
func (c *Control) openVolume(id string) (*volume.Volume, error) {
	dir, err := ownFolders{c}.dirOf(id)
	if err != nil {
		return nil, err
	}
	v, err := volume.Open(dir)
	if err != nil {
		return nil, err
	}
	v.Patience = volumePatience
	mend, _ := c.volumes.counted.LoadOrStore(id, sync.OnceValue(func() error { return c.mendLedger(id, v) }))
	if err := mend.(func() error)(); err != nil {
		c.volumes.counted.Delete(id)
		v.Close()
		return nil, err
	}
	return v, nil
}

// Volume describes one.
type Volume struct {
	ID       string       `json:"volumeID"`
	Name     string       `json:"name"`
	Quota    policy.Quota `json:"quota"`
	ReadOnly bool         `json:"readOnly"`
	Private  bool         `json:"private"`
	// Used is left out where it was not asked for, or cannot be read.
	Used      *policy.Quota `json:"used,omitempty"`
	CreatedAt time.Time     `json:"createdAt"`
}

func (c *Control) describeVolume(ctx context.Context, record store.Volume, measure bool) Volume {
	shown := Volume{record.ID, record.Name, record.Quota, record.ReadOnly, record.Private, nil, record.CreatedAt.UTC()}
	if !measure {
		return shown
	}
	used, err := c.Folders().MeasureVolume(ctx, record.ID)
	if err != nil {
		c.log.Error("could not measure a volume", "volume", record.ID, "error", err)
		return shown
	}
	shown.Used = &used
	return shown
}

// VolumeSettings ask for a quota, and for a read-only or private volume. What is zero or nil is not asked for.
type VolumeSettings struct {
	Quota    policy.Quota `json:"quota"`
	ReadOnly *bool        `json:"readOnly,omitempty"`
	Private  *bool        `json:"private,omitempty"`
}

func (s VolumeSettings) over(record store.Volume) store.Volume {
	if record.Quota = s.Quota.Or(record.Quota); s.ReadOnly != nil {
		record.ReadOnly = *s.ReadOnly
	}
	if s.Private != nil {
		record.Private = *s.Private
	}
	return record
}

func volumeDetails(record store.Volume) audit.Details {
	return audit.Details{
		"volume": record.ID, "name": record.Name, "sizeBytes": int64(record.Quota.Size), "files": record.Quota.Files, "readOnly": record.ReadOnly,
		"private": record.Private,
	}
}

// volumeStore is the one on disk, which an embedded run has apart from its own.
func (c *Control) volumeStore(by Principal, role Role, action string) (*store.Store, error) {
	if err := c.require(by, role, action); err != nil {
		return nil, err
	}
	return c.secrets()
}

func errNoVolume(idOrName string) error {
	return fault.New(fault.NotFound, "there is no volume %.128q", idOrName)
}

func errVolumeExists(name string) error {
	return fault.New(fault.Conflict, "there is already a volume %q", name)
}

func errManyVolumes(most int) error {
	return fault.New(fault.Forbidden, "a team may have %d volumes: delete one, or have an operator raise volumes.per_team in the policy", most)
}

func findVolume(ctx context.Context, records VolumeRecords, team, idOrName string) (store.Volume, error) {
	record, err := records.Volume(ctx, team, idOrName)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoVolume(idOrName)
	}
	return record, err
}

// CreateVolume makes an empty volume in the caller's team.
func (c *Control) CreateVolume(ctx context.Context, by Principal, name string, settings VolumeSettings) (Volume, error) {
	records, err := c.volumeStore(by, Agent, "making a volume")
	if err != nil {
		return Volume{}, err
	}
	if !volumeName.MatchString(name) || volumeID.MatchString(name) {
		return Volume{}, fault.New(fault.Invalid, "a volume's name is 1 to 128 letters, digits, dashes and underscores, and not in the form of an ID")
	}
	if err := c.policy().Volumes.Check(settings.Quota); err != nil {
		return Volume{}, err
	}
	record := settings.over(store.Volume{
		ID: "vol_" + randomHex(10), Team: by.Team, Principal: by.Name, Name: name, Quota: c.policy().Volumes.Default(), CreatedAt: time.Now(),
	})

	defer c.volumes.lock(by.Team)()
	others, err := records.Volumes(ctx, by.Team)
	if err != nil {
		return Volume{}, err
	}
	for _, other := range others {
		if other.Name == name {
			return Volume{}, errVolumeExists(name)
		}
	}
	most := c.policy().Volumes.PerTeam()
	if len(others) >= most {
		return Volume{}, errManyVolumes(most)
	}
	if err := c.checkRoom(ctx, by, store.Volumes); err != nil {
		return Volume{}, err
	}
	if err := c.record(by.event("volume.create", volumeDetails(record))); err != nil {
		return Volume{}, err
	}
	ctx = context.WithoutCancel(ctx)
	if err := c.Folders().MakeVolume(ctx, record); err != nil {
		return Volume{}, err
	}
	if err := records.AddVolume(ctx, record, most); err != nil {
		if !fault.Is(err, fault.Unavailable) { // in an outage, the record may have been stored all the same
			c.removeFilesOf(ctx, record.ID)
		}
		switch { // another front has been quicker
		case errors.Is(err, store.ErrNotFound):
			return Volume{}, errVolumeExists(name)
		case errors.Is(err, store.ErrManyVolumes):
			return Volume{}, errManyVolumes(most)
		}
		return Volume{}, c.overQuota(by, err)
	}
	return c.describeVolume(ctx, record, true), nil
}

// Volume returns one of the caller's team. With measure, it says how full it is.
func (c *Control) Volume(ctx context.Context, by Principal, idOrName string, measure bool) (Volume, error) {
	records, err := c.volumeStore(by, Agent, "using volumes")
	if err != nil {
		return Volume{}, err
	}
	record, err := findVolume(ctx, records, by.Team, idOrName)
	return c.describeVolume(ctx, record, measure && err == nil), err
}

// Volumes lists those of the caller's team. With measure, it says how full each is.
func (c *Control) Volumes(ctx context.Context, by Principal, measure bool) ([]Volume, error) {
	records, err := c.volumeStore(by, Agent, "using volumes")
	if err != nil {
		return nil, err
	}
	stored, err := records.Volumes(ctx, by.Team)
	all := make([]Volume, len(stored))
	for i, record := range stored {
		all[i] = c.describeVolume(ctx, record, measure)
	}
	return all, err
}

// SetVolume changes a volume at once, also for the sandboxes that have it mounted.
func (c *Control) SetVolume(ctx context.Context, by Principal, idOrName string, settings VolumeSettings) (Volume, error) {
	changed, err := c.changeVolume(ctx, by, idOrName, settings)
	// Without the team's lock, which a sandbox that starts waits for.
	if err == nil && changed.Private {
		err = c.Folders().MarkVolume(context.WithoutCancel(ctx), store.Volume{ID: changed.ID, Team: by.Team, Name: changed.Name})
	}
	return changed, err
}

func (c *Control) changeVolume(ctx context.Context, by Principal, idOrName string, settings VolumeSettings) (Volume, error) {
	records, err := c.volumeStore(by, Admin, "changing a volume")
	if err != nil {
		return Volume{}, err
	}
	if err := c.policy().Volumes.Check(settings.Quota); err != nil {
		return Volume{}, err
	}
	defer c.volumes.lock(by.Team)()
	record, err := findVolume(ctx, records, by.Team, idOrName)
	if err != nil {
		return Volume{}, err
	}
	changed := settings.over(record)
	if err := c.record(by.event("volume.set", volumeDetails(changed))); err != nil {
		return Volume{}, err
	}
	// The record first, so that the volume is never larger than the team's quota allows.
	ctx = context.WithoutCancel(ctx)
	if err := records.SetVolumeLimits(ctx, record, changed); errors.Is(err, store.ErrNotFound) {
		return Volume{}, fault.New(fault.Conflict, "the volume %q has just been changed by another call: look at it, and call again", record.Name)
	} else if err != nil {
		return Volume{}, c.overQuota(by, err)
	}
	if err := c.Folders().LimitVolume(ctx, changed); err != nil {
		undoing := records.SetVolumeLimits(ctx, changed, record)
		if c.isFront() {
			_ = c.workers.LimitVolume(ctx, record) // only the answer may have been lost
		}
		return Volume{}, errors.Join(err, undoing)
	}
	return c.describeVolume(ctx, changed, true), nil
}

// DeleteVolume removes a volume and its files, unless a sandbox or a snapshot has it mounted.
func (c *Control) DeleteVolume(ctx context.Context, by Principal, idOrName string) error {
	records, err := c.volumeStore(by, Agent, "deleting a volume")
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	id, err := c.retireVolume(ctx, records, by, idOrName)
	if err == nil {
		c.removeFilesOf(ctx, id)
	}
	return err
}

func (c *Control) removeFilesOf(ctx context.Context, id string) {
	if err := c.Folders().DestroyVolume(ctx, id); err != nil {
		c.log.Error("could not remove a volume's files; the next start, or in a cluster a front, tries again", "volume", id, "error", err)
	}
}

// retireVolume deletes the record, and returns the ID that it had.
func (c *Control) retireVolume(ctx context.Context, records *store.Store, by Principal, idOrName string) (string, error) {
	defer c.volumes.lock(by.Team)()
	record, err := findVolume(ctx, records, by.Team, idOrName)
	if err == nil && record.ReadOnly {
		err = c.require(by, Admin, "deleting a read-only volume")
	}
	if err == nil {
		err = c.checkUnmounted(ctx, record)
	}
	if err == nil {
		err = c.record(by.event("volume.delete", volumeDetails(record)))
		c.retireVolumeTokens(record.ID)
	}
	if err != nil {
		return "", err
	}
	if c.isFront() {
		switch err = records.RetireVolume(ctx, record); {
		case errors.Is(err, store.ErrMounted):
			err = fault.New(fault.Conflict, "the volume %q has just been mounted", record.Name)
		case errors.Is(err, store.ErrNotFound):
			err = errNoVolume(idOrName)
		}
		return record.ID, err
	}
	dir := c.volumeDir(record.ID)
	if err := os.Rename(dir, dir+deletedSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	if err := records.DeleteVolume(ctx, record.ID); err != nil {
		return "", errors.Join(err, os.Rename(dir+deletedSuffix, dir))
	}
	return record.ID, nil
}
