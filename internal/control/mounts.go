package control

import (
	"context"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	maxMounts    = 16
	maxMountPath = 255
	// readOnlySuffix after a volume's name is how a stock SDK asks for a read-only mount.
	readOnlySuffix = ":ro"
)

// MountRequest asks for a volume in a sandbox.
type MountRequest struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// resolveMounts checks what is asked for, at create and again at each resume and fork.
func (c *Control) resolveMounts(ctx context.Context, team string, profile policy.Profile, asked []MountRequest) ([]isolation.Mount, error) {
	if len(asked) == 0 {
		return nil, nil
	}
	if len(asked) > maxMounts {
		return nil, fault.New(fault.Invalid, "a sandbox may mount at most %d volumes", maxMounts)
	}
	if err := c.policy().Volumes.CheckMount(profile); err != nil {
		return nil, err
	}
	records, err := c.volumeRecords()
	if err != nil {
		return nil, err
	}
	var mounts []isolation.Mount
	for _, request := range asked {
		at, err := checkMountPath(request.Path, mounts)
		if err != nil {
			return nil, err
		}
		name, readOnly := strings.CutSuffix(request.Name, readOnlySuffix)
		// A deletion then either sees the sandbox, or is over before the last of these lookups.
		unlock := c.volumes.lock(team)
		record, err := findVolume(ctx, records, team, name)
		unlock()
		// Not a 404, which a client would take for a missing template or sandbox.
		if fault.Is(err, fault.NotFound) || err == nil && record.Name != name {
			return nil, fault.New(fault.Invalid, "there is no volume named %.128q; give a name, or NAME%s to mount it read-only", name, readOnlySuffix)
		}
		if err != nil {
			return nil, err
		}
		v, err := c.openVolume(record.ID)
		if err != nil {
			return nil, err
		}
		v.Close()
		mounts = append(mounts, isolation.Mount{Volume: record.ID, Path: at, ReadOnly: readOnly || request.ReadOnly, Dir: c.volumeDir(record.ID)})
	}
	return mounts, nil
}

// explainLostVolume names the cause of a start's failure, if that is a deletion which overtook it.
func (c *Control) explainLostVolume(ctx context.Context, team string, asked []MountRequest, failure error) error {
	if _, explained := fault.As(failure); failure == nil || explained || len(asked) == 0 {
		return failure
	}
	records, err := c.volumeRecords()
	for i := 0; i < len(asked) && err == nil; i++ {
		name := strings.TrimSuffix(asked[i].Name, readOnlySuffix)
		if _, err = findVolume(ctx, records, team, name); fault.Is(err, fault.NotFound) {
			return fault.New(fault.Conflict, "the volume %.128q was deleted while the sandbox that mounts it started", name)
		}
	}
	return failure
}

// checkMountPath returns the path in its clean form.
func checkMountPath(asked string, others []isolation.Mount) (string, error) {
	refuse := func(format string, args ...any) (string, error) {
		return "", fault.New(fault.Invalid, "a volume cannot be mounted at %.128q: "+format, append([]any{asked}, args...)...)
	}
	at := path.Clean(asked)
	switch {
	case !path.IsAbs(asked):
		return refuse("the path must be absolute")
	case len(asked) > maxMountPath:
		return refuse("the path is longer than %d bytes", maxMountPath)
	case !utf8.ValidString(asked) || strings.ContainsFunc(asked, unicode.IsControl):
		return refuse("the path has a control character, or is not UTF-8")
	case slices.Contains(strings.Split(asked, "/"), ".."):
		return refuse("the path has \"..\" in it")
	case wire.ReservedPath(at) != "":
		return refuse("a sandbox needs its own %s", wire.ReservedPath(at))
	}
	for _, other := range others {
		if wire.Within(at, other.Path) || wire.Within(other.Path, at) {
			return refuse("it overlaps the one at %q", other.Path)
		}
	}
	return at, nil
}

// checkUnmounted refuses if a sandbox, running or paused, or a snapshot has the volume mounted.
func (c *Control) checkUnmounted(ctx context.Context, record store.Volume) error {
	users, err := c.usersOfVolume(ctx, record.Team, record.ID)
	if err != nil {
		return err
	}
	if slices.Sort(users); len(users) > 5 {
		users = append(users[:5], "others")
	}
	if len(users) > 0 {
		return fault.New(fault.Conflict, "the volume %q is mounted by %s: kill those sandboxes and delete those snapshots first",
			record.Name, strings.Join(users, ", "))
	}
	return nil
}
