// Package scan judges agent skills: what their text tells a model, what their code would do, what
// they grant themselves, whether they are as pinned, and what a trial run in a sandbox did.
package scan

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
	mcpscan "github.com/caisson-sandbox/caisson/internal/mcp/scan"
	"github.com/caisson-sandbox/caisson/internal/skill"
)

const (
	// maxFindings holds for each severity, so that the lesser cannot crowd out the graver.
	maxFindings = 200
	maxHosts    = 200
	shownHosts  = 8
)

// Scanned is a skill, with what was found in it.
type Scanned struct {
	*skill.Skill
	// Scripts are its files of code, and Automatic the commands that an agent runs without being told to.
	Scripts   []Script `json:"scripts,omitempty"`
	Automatic []string `json:"automaticCommands,omitempty"`
	// Hosts are those of the addresses in it.
	Hosts []string `json:"hosts,omitempty"`
	Trial *Trial   `json:"trial,omitempty"`

	Findings []finding.Finding `json:"-"`

	dir      string
	hosts    map[string]bool
	counts   [finding.Never]int
	namesGit bool
	// isUnreadable is set if front matter is, whose fields then only seem to be missing.
	isUnreadable bool
}

// Skill reads and judges the one in a folder. It runs nothing.
func Skill(dir string) (_ *Scanned, err error) {
	s := &Scanned{dir: dir, hosts: map[string]bool{}}
	if s.Skill, err = skill.Read(dir, s.file); err != nil {
		return nil, err
	}
	slices.SortFunc(s.Scripts, func(a, b Script) int { return strings.Compare(a.Path, b.Path) })
	s.Hosts = slices.Sorted(maps.Keys(s.hosts))
	if !s.isUnreadable {
		for _, deviation := range s.Deviations(s.FolderName()) {
			s.note(s.manifestPath(), "format", finding.Low, "%s", deviation)
		}
	}
	for _, f := range s.Files {
		if f.Leaves {
			s.note(f.Path, "link-leaves", finding.High, "is a link to %.200q, which is not in the skill, and so is neither scanned nor pinned", f.Link)
		}
	}
	if s.HasGit && s.namesGit {
		s.note(".git", unchecked, finding.Medium, "is neither scanned nor pinned, and the skill names a path in a .git")
	}
	return s, nil
}

func (s *Scanned) manifestPath() string {
	return s.Files[slices.IndexFunc(s.Files, func(f skill.File) bool { return strings.EqualFold(f.Path, skill.ManifestName) })].Path
}

func (s *Scanned) add(file string, f finding.Finding) {
	if s.counts[f.Severity]++; s.counts[f.Severity] == maxFindings+1 {
		f = finding.Finding{Rule: "more", Severity: f.Severity, Message: fmt.Sprintf("the skill has more findings of this severity than the %d that are listed", maxFindings)}
	} else if s.counts[f.Severity] > maxFindings {
		return
	}
	f.File = filepath.Join(s.dir, file)
	s.Findings = append(s.Findings, f)
}

func (s *Scanned) note(file, rule string, severity finding.Severity, format string, args ...any) {
	s.add(file, finding.Finding{Rule: rule, Severity: severity, Message: fmt.Sprintf(format, args...)})
}

// Report adds what shows only among several skills, and beside their pins.
func Report(skills []*Scanned, pins skill.Pins) finding.Report {
	result := finding.Report{Scanner: "skill", Unit: "skill", Scanned: len(skills), Details: map[string]any{"skills": append([]*Scanned{}, skills...)}}
	earlier := map[string]*Scanned{}
	for _, s := range skills {
		// Agents differ in which of the two names they go by.
		names := slices.Compact([]string{mcpscan.Skeleton(s.Title()), mcpscan.Skeleton(s.FolderName())})
		for _, name := range names {
			if twin := earlier[name]; twin == nil {
				earlier[name] = s
			} else if twin.Digest != s.Digest {
				s.note(s.manifestPath(), "shadows-skill", finding.Medium, "its name is, or looks like, that of the different skill in %s", twin.Dir)
				break
			}
		}
		s.comparePin(pins)
		result.Findings, result.Preface = append(result.Findings, s.Findings...), append(result.Preface, s.describe()...)
		if s.Trial != nil && s.Trial.Error != "" {
			result.Failures = append(result.Failures, fmt.Sprintf("the trial of %s: %s", s.Dir, s.Trial.Error))
		}
	}
	return result
}

// AcceptIfPinned makes facts of the findings so far, if a person has accepted the skill as it is.
func (s *Scanned) AcceptIfPinned(pins skill.Pins) {
	if pins.IsInside(s.Dir) || pins.Skills[pins.Key(s.Dir)].Digest != s.Digest {
		return
	}
	for i := range s.Findings {
		s.Findings[i].Severity, s.Findings[i].Message = finding.Info, s.Findings[i].Message+" (accepted)"
	}
}

func (s *Scanned) comparePin(pins skill.Pins) {
	if len(pins.Skills) == 0 || pins.IsInside(s.Dir) {
		return
	}
	if pin, pinned := pins.Skills[pins.Key(s.Dir)]; !pinned {
		s.note(s.manifestPath(), "not-pinned", finding.Medium, "the skill is not in %s", pins.Path)
	} else if changes := s.Changes(pin); changes != nil {
		s.note(s.manifestPath(), "changed", finding.High, "the skill differs from %s: %.500s", pins.Path, strings.Join(changes, ", "))
	}
}

func (s *Scanned) describe() []string {
	lines := []string{fmt.Sprintf("%.64s (%s): files %d, scripts %d, %.19s", s.Title(), s.Dir, len(s.Files), len(s.Scripts), s.Digest)}
	if len(s.AllowedTools) > 0 {
		lines = append(lines, fmt.Sprintf("  It may use without asking: %.300s", strings.Join(s.AllowedTools, ", ")))
	}
	if hosts := s.Hosts; len(hosts) > 0 {
		if len(hosts) > shownHosts {
			hosts = append(slices.Clone(hosts[:shownHosts]), fmt.Sprintf("and %d more", len(hosts)-shownHosts))
		}
		lines = append(lines, "  It names: "+strings.Join(hosts, ", "))
	}
	if s.Trial != nil {
		lines = append(lines, s.Trial.describe()...)
	}
	return lines
}
