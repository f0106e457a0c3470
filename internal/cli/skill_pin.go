package cli

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/skill"
	skillscan "github.com/caisson-sandbox/caisson/internal/skill/scan"
)

type skillPinFlags struct {
	lock       string
	yes, check bool
}

func skillCommand() *cobra.Command {
	var f skillPinFlags
	pin := &cobra.Command{
		Use:   "pin [FOLDER]...",
		Short: "Record the checksums of agent skills in a lock file",
		Long: `Record the checksums of the agent skills in or below each folder in a lock file.

Each is scanned first. Findings, and what differs from the lock file, are shown, and it is written
only once you accept them. "caisson scan skill" then reports any change.`,
		Example: `  caisson skill pin .claude/skills
  caisson skill pin --check .claude/skills`,
		RunE: func(_ *cobra.Command, paths []string) error { return f.pin(hereIfNone(paths)) },
	}
	pin.Flags().StringVar(&f.lock, "lock", "", skillLockHelp)
	pin.Flags().BoolVarP(&f.yes, "yes", "y", false, "accept findings and differences without asking")
	pin.Flags().BoolVar(&f.check, "check", false, "write nothing, and exit with 1 if anything differs")
	pin.MarkFlagsMutuallyExclusive("yes", "check")
	return group("skill", "Pin agent skills; \"caisson scan skill\" checks them", pin)
}

func (f skillPinFlags) pin(paths []string) error {
	pins, err := skill.LoadPins(f.lock)
	if err != nil {
		return err
	}
	dirs, err := skill.Find(paths...)
	if none, is := errors.AsType[skill.NoneError](err); err != nil && (!is || pins.Gone([]string{string(none)}, dirs) == nil) {
		return err
	}
	changed, needsYes := map[string]lockfile.Skill{}, false
	for _, dir := range dirs {
		if pins.IsInside(dir) {
			return fmt.Errorf("%s would be inside the skill that it pins: run this from another folder, or pass --lock", pins.Path)
		}
		s, err := skill.Read(dir, nil)
		if err != nil {
			return err
		}
		before, known := pins.Skills[pins.Key(dir)]
		if known && before.Digest == s.Digest {
			fmt.Printf("%s: as pinned\n", printable(dir))
			continue
		}
		if !f.check {
			// What is pinned is what this has read.
			scanned, err := skillscan.Skill(dir)
			if err != nil {
				return err
			}
			s, needsYes = scanned.Skill, warnOfRisks(scanned.Findings) || needsYes
		}
		if changed[pins.Key(dir)], needsYes = s.Pin(), needsYes || len(pins.Skills) > 0; known {
			fmt.Printf("%s: changed\n  %s\n", printable(dir), printableLines(strings.Join(s.Changes(before), "\n  ")))
		} else {
			fmt.Printf("%s: new, with %s, %.19s\n", printable(dir), countOf(len(s.Files), "file"), s.Digest)
		}
	}
	gone := pins.Gone(paths, dirs)
	for _, key := range gone {
		fmt.Printf("%s: no longer there\n", printable(key))
	}
	switch {
	case len(changed)+len(gone) == 0:
		return nil
	case f.check:
		return fmt.Errorf("the skills are not as %s has them", pins.Path)
	case needsYes && !f.yes:
		if err := confirmPin(pins.Path); err != nil {
			return err
		}
	}
	err = lockfile.Update(pins.Path, func(lock *lockfile.Lock) error {
		for _, key := range gone {
			delete(lock.Skills, key)
		}
		maps.Copy(lock.Skills, changed)
		return nil
	})
	if err == nil {
		fmt.Println("Wrote", printable(pins.Path))
	}
	return err
}

// warnOfRisks reports whether there were any.
func warnOfRisks(findings []finding.Finding) (warned bool) {
	for _, f := range findings {
		if f.Severity >= finding.Medium {
			warn("%s", printable(fmt.Sprintf("%s: %s: %s", f.Place(), f.Severity, f.Message)))
			warned = true
		}
	}
	return warned
}
