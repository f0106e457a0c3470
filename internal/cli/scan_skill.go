package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/skill"
	skillscan "github.com/caisson-sandbox/caisson/internal/skill/scan"
)

const skillLockHelp = "the lock `file` (default " + skill.DefaultLock + ")"

func (a *app) scanSkillCommand() *cobra.Command {
	var lock string
	var run, accept bool
	var trial trialFlags
	cmd := &cobra.Command{
		Use: "skill [FOLDER]... [--run] [-- COMMAND...]", Aliases: []string{"skills"},
		Short: "Check agent skills, and on request try their scripts in a sandbox",
		Long: `Check the agent skills in or below each folder: their SKILL.md, their other text and their scripts.

Nothing is run unless you ask. --run starts each script, with no arguments, in a sandbox that has no
network, and reports what they touched and tried to reach. A COMMAND is run in their place, in the
skill's folder. If there is a lock file, each skill is compared with it.`,
		Example: `  caisson scan skill .claude/skills
  caisson scan skill pdf --run
  caisson scan skill pdf --in form.pdf -- python3 scripts/fill.py ../form.pdf`,
	}
	out := addScanFlags(cmd)
	cmd.Flags().StringVar(&lock, "lock", "", skillLockHelp)
	cmd.Flags().BoolVar(&run, "run", false, "try the scripts in a sandbox")
	cmd.Flags().BoolVar(&accept, "accept-pinned", false, "let the findings in the files of a skill pass while it is as pinned")
	ofTrial := pflag.NewFlagSet("", pflag.ContinueOnError)
	trial.add(ofTrial)
	cmd.Flags().AddFlagSet(ofTrial)
	cmd.RunE = func(cmd *cobra.Command, paths []string) (err error) {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			paths, trial.command, run = paths[:dash], paths[dash:], run || dash < len(paths)
		}
		ofTrial.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && !run {
				err = fmt.Errorf("--%s is for a trial: add --run", flag.Name)
			}
		})
		if err != nil {
			return err
		}
		pins, err := skill.LoadPins(lock)
		if err == nil && lock != "" && len(pins.Skills) == 0 {
			err = fmt.Errorf("no skill is pinned in %s: \"caisson skill pin\" does that", lock)
		}
		if err != nil {
			return err
		}
		dirs, err := skill.Find(hereIfNone(paths)...)
		if err != nil {
			return err
		}
		if len(trial.command) > 0 && len(dirs) > 1 {
			return errors.New("a COMMAND is for one skill, and there are several: name its folder")
		}
		skills, failures := scanSkills(dirs)
		for _, s := range skills {
			if accept {
				s.AcceptIfPinned(pins)
			}
		}
		if run {
			if err := a.trySkills(cmd.Context(), trial, skills); err != nil {
				return err
			}
		}
		report := skillscan.Report(skills, pins)
		report.Failures = append(report.Failures, failures...)
		return out.finish(report)
	}
	return cmd
}

func hereIfNone(paths []string) []string {
	if len(paths) == 0 {
		return []string{"."}
	}
	return paths
}

func scanSkills(dirs []string) (skills []*skillscan.Scanned, failures []string) {
	for _, dir := range dirs {
		if scanned, err := skillscan.Skill(dir); err != nil {
			failures = append(failures, err.Error())
		} else {
			skills = append(skills, scanned)
		}
	}
	return skills, failures
}
