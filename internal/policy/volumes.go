package policy

import (
	"cmp"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Quota is what a volume may hold. Folders and links count as files.
type Quota struct {
	Size  Size `json:"sizeBytes"`
	Files int  `json:"files"`
}

var (
	defaultQuota = Quota{10 * GiB, 1_000_000}
	defaultMost  = Quota{100 * GiB, 10_000_000}

	volumeSizeRange  = bounds[Size]{4 * KiB, 1024 * TiB}
	volumeFileRange  = bounds[int]{1, 1_000_000_000}
	volumeCountRange = bounds[int]{1, 1_000_000}
)

// Or returns a quota with another's values in place of its zero ones.
func (q Quota) Or(other Quota) Quota {
	return Quota{cmp.Or(q.Size, other.Size), cmp.Or(q.Files, other.Files)}
}

func (q *Quota) reader() reader {
	return fields(map[string]reader{
		"size":  scalar(&q.Size, volumeSizeRange.parse(ParseSize)),
		"files": scalar(&q.Files, volumeFileRange.parse(parseCount)),
	})
}

// Volumes is the policy's volumes key. The zero value is the default.
type Volumes struct {
	limits, most Quota
	perTeam      int
	// profiles may mount volumes. If it is nil, all may.
	profiles []string
}

func (p *Volumes) reader() reader {
	return func(v value) error {
		err := fields(map[string]reader{
			"limits":   p.limits.reader(),
			"max":      p.most.reader(),
			"per_team": scalar(&p.perTeam, volumeCountRange.parse(parseCount)),
			"profiles": list(&p.profiles, text),
		})(v)
		if most := p.ceiling(); err == nil && (p.limits.Size > most.Size || p.limits.Files > most.Files) {
			return v.errorf("limits must be within max")
		}
		return err
	}
}

// ceiling rises with the default quota, unless the file sets it.
func (p Volumes) ceiling() Quota {
	return p.most.Or(Quota{max(defaultMost.Size, p.limits.Size), max(defaultMost.Files, p.limits.Files)})
}

// Default returns the quota of a volume whose creator names none.
func (p Volumes) Default() Quota {
	quota, most := p.limits.Or(defaultQuota), p.ceiling()
	return Quota{min(quota.Size, most.Size), min(quota.Files, most.Files)}
}

// Check says what forbids a quota. A zero field asks for nothing.
func (p Volumes) Check(asked Quota) error {
	switch most := p.ceiling(); {
	case asked.Size != 0 && asked.Size < volumeSizeRange.least:
		return fault.New(fault.Invalid, "a volume's size is at least %v", volumeSizeRange.least)
	case asked.Files < 0:
		return fault.New(fault.Invalid, "a volume's number of files is at least 1")
	case asked.Size > most.Size:
		return fault.New(fault.Forbidden, "a volume may hold at most %v; an operator can raise volumes.max.size in the policy", most.Size)
	case asked.Files > most.Files:
		return fault.New(fault.Forbidden, "a volume may hold at most %d files; an operator can raise volumes.max.files in the policy", most.Files)
	}
	return nil
}

// PerTeam is how many volumes a team may have.
func (p Volumes) PerTeam() int { return cmp.Or(p.perTeam, 1000) }

// CheckMount says whether a profile's sandboxes may have volumes.
func (p Volumes) CheckMount(profile Profile) error {
	if p.profiles != nil && !slices.Contains(p.profiles, profile.Name) {
		return fault.New(fault.Forbidden, "the profile %s may not mount volumes; an operator can add it to volumes.profiles in the policy", profile.Name)
	}
	return nil
}
