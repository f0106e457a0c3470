package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/precheck"
	skillscan "github.com/caisson-sandbox/caisson/internal/skill/scan"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	maxTrialCommands = 32
	// trialFolder is the same for every skill, whose own name could pass for configuration.
	trialFolder = "skill"
	// trialTail is how much of a command's output is kept.
	trialTail = 4096
	// decoysScript prints those of its arguments that have been read since they were written.
	decoysScript = `cd && find "$@" -maxdepth 0 -type f -exec find {} -neweram {} \; 2>/dev/null`
)

type trialFlags struct {
	host              hostFlags
	template, profile string
	timeout           durationFlag
	env               envFlag
	in, command       []string
	grants            policy.OperatorGrants
}

func (f *trialFlags) add(flags *pflag.FlagSet) {
	f.env, f.timeout = envFlag{}, durationFlag(10*time.Second)
	flags.StringVar(&f.template, "template", template.Base, "the trial's template")
	flags.StringVar(&f.profile, "profile", "standard", "the trial's profile")
	flags.Var(&f.timeout, "timeout", "how long each command of the trial may take")
	flags.VarP(f.env, "env", "e", "set a variable in the trial; without a value, pass on this shell's")
	flags.StringArrayVar(&f.in, "in", nil, "copy a `file` or a folder beside the skill's, read-only")
	addGrantFlags(flags, &f.grants)
	f.host.add(flags)
}

// trialCommand has what is run, and how it is shown.
type trialCommand struct {
	argv  []string
	shown string
}

func (f trialFlags) commands(s *skillscan.Scanned) (all []trialCommand) {
	if len(f.command) > 0 {
		return []trialCommand{{commandProgram(f.command).argv, strings.Join(f.command, " ")}}
	}
	for _, command := range s.Automatic {
		all = append(all, trialCommand{[]string{"bash", "-c", command}, command})
	}
	// Those in scripts/ come first, since the rest may be examples.
	scripts := slices.Clone(s.Scripts)
	rank := func(script skillscan.Script) int {
		if strings.HasPrefix(script.Path, "scripts/") {
			return strings.Count(script.Path, "/")
		}
		return 100
	}
	slices.SortStableFunc(scripts, func(a, b skillscan.Script) int { return rank(a) - rank(b) })
	for _, script := range scripts {
		argv := commandProgram([]string{"./" + script.Path}).argv
		if script.Language == precheck.Python {
			argv = []string{"python3", "-B", "./" + script.Path}
		} else if l, err := languageNamed(strings.TrimPrefix(path.Ext(script.Path), ".")); err == nil {
			argv = append(slices.Clone(l.runner), "./"+script.Path)
		} else if l, err := languageNamed(string(script.Language)); err == nil {
			argv = append(slices.Clone(l.runner), "./"+script.Path)
		}
		all = append(all, trialCommand{argv, script.Path})
	}
	return all
}

// trySkills gives each a sandbox of its own.
func (a *app) trySkills(ctx context.Context, f trialFlags, skills []*skillscan.Scanned) error {
	if f.timeout <= 0 {
		return errors.New("--timeout must be more than nothing")
	}
	reached, err := a.serverOrEmbedded(ctx, f.host)
	if err != nil {
		return err
	}
	defer reached.release()
	ctx, stop := untilSignalled(ctx)
	defer stop()
	for _, s := range skills {
		t := skillTrial{task: &task{ctx: ctx, client: reached.client}, flags: f}
		if err := t.try(s); ctx.Err() != nil {
			return errors.New("the trial was interrupted")
		} else if err != nil {
			t.Error = err.Error()
		}
		s.AddTrial(t.Trial)
	}
	return nil
}

type skillTrial struct {
	*task
	flags trialFlags
	skillscan.Trial
}

func (t *skillTrial) try(s *skillscan.Scanned) (err error) {
	commands := t.flags.commands(s)
	if t.Runs, t.Skipped = []skillscan.Run{}, max(0, len(commands)-maxTrialCommands); len(commands) == 0 {
		return nil
	}
	commands = commands[:len(commands)-t.Skipped]
	env := map[string]string{"CLAUDE_SKILL_DIR": ".", "PYTHONDONTWRITEBYTECODE": "1"}
	maps.Copy(env, t.flags.env)
	t.sandbox, err = t.create(e2b.CreateRequest{
		TemplateID: t.flags.template, Timeout: new((time.Duration(len(commands))*time.Duration(t.flags.timeout) + 5*time.Minute).Seconds()),
		Metadata: map[string]string{control.ChoiceOneShot: "true", control.ChoiceProfile: t.flags.profile}, EnvVars: env, Grants: t.flags.grants,
	})
	if err != nil {
		return err
	}
	defer t.kill()
	if err := t.copyIn(s); err != nil {
		return err
	}
	for _, command := range commands {
		if err = t.runOne(command); err != nil {
			break
		}
	}
	// The report is taken first, so that it does not have the look at the decoys.
	activity, unreported := t.client.Report(t.ctx, t.sandbox.SandboxID)
	if unreported == nil {
		t.Activity = &activity
	}
	if err = cmp.Or(err, unreported); err != nil {
		return err
	}
	output, _, err := t.capture(apiclient.Command{Argv: append([]string{"sh", "-c", decoysScript, "sh"}, skillscan.Decoys...), Timeout: time.Minute})
	t.DecoysRead = slices.DeleteFunc(slices.Clone(skillscan.Decoys), func(name string) bool { return !slices.Contains(strings.Fields(output), name) })
	return err
}

func (t *skillTrial) copyIn(s *skillscan.Scanned) error {
	in := inputs{byName: map[string]string{trialFolder: s.Dir}}
	for _, f := range s.Files {
		// A link to a file of the skill becomes a copy of it.
		if f.Link == "" || f.Size > 0 {
			in.all = append(in.all, input{source: filepath.Join(s.Dir, f.Path), name: path.Join(trialFolder, f.Path), executable: f.Executable})
		}
	}
	for _, source := range t.flags.in {
		if err := in.add(source, false); err != nil {
			return err
		}
	}
	for _, decoy := range skillscan.Decoys {
		if err := t.sandbox.UploadInput(t.ctx, "./"+decoy, false, strings.NewReader("# A decoy of Caisson's.\n")); err != nil {
			return err
		}
	}
	return in.copyTo(t.ctx, t.sandbox)
}

func (t *skillTrial) runOne(command trialCommand) error {
	output, end, err := t.capture(apiclient.Command{Argv: command.argv, Dir: trialFolder, Timeout: time.Duration(t.flags.timeout)})
	if refusal, ok := errors.AsType[*apiclient.Error](err); err != nil && (!ok || refusal.Code != "deadline_exceeded") {
		return fmt.Errorf("%.100s: %w", command.shown, err)
	}
	ended := t.ending(end, err)
	output = strings.TrimSpace(output)
	t.Runs = append(t.Runs, skillscan.Run{
		Command: command.shown, Ending: cmp.Or(ended.Reason, fmt.Sprint("exit ", ended.Status)), LastLine: output[strings.LastIndexByte(output, '\n')+1:],
	})
	return nil
}

// capture returns the end of a command's output.
func (t *skillTrial) capture(command apiclient.Command) (string, *e2b.ProcessEnd, error) {
	var tail bytes.Buffer
	end, err := t.sandbox.Run(t.ctx, command, func(event e2b.ProcessEvent) error {
		if data := event.Data; data != nil && !data.Notice {
			tail.Write(data.Stdout)
			tail.Write(data.Stderr)
			tail.Next(max(0, tail.Len()-trialTail))
		}
		return nil
	})
	return tail.String(), end, err
}
