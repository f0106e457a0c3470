package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/report"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// runFlags are the flags of caisson run.
type runFlags struct {
	choices
	host                        hostFlags
	code, lang, template, image string
	timeout                     durationFlag
	env                         envFlag
	in                          []string
	out                         string
	json, report                bool
	grants                      policy.OperatorGrants
}

// runResult is what run --json prints.
type runResult struct {
	outcome
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	Files      []string `json:"files"`
	DurationMS int64    `json:"duration_ms"`
	// Report is set if it was asked for.
	Report *report.Report `json:"report,omitempty"`
}

func (a *app) runCommand() *cobra.Command {
	f := runFlags{env: envFlag{}}
	cmd := &cobra.Command{
		Use:   "run {FILE [ARG...] | -c CODE | -- COMMAND...}",
		Short: "Run a file, some code or a command in a new sandbox",
		Long: `Run a file, some code or a command in a new sandbox, which ends with it.

It needs no server, and uses the data directory's if one is running. The profile is strict
unless you or the policy name another.

The exit status is the code's own, or 124 after a timeout, 137 when out of memory, and 125
when Caisson fails or refuses.`,
		Example: `  caisson run analyse.py --in sales.csv --out charts
  caisson run -c 'console.log(6 * 7)' --lang js
  caisson run tool.wasm --deterministic -- --its-own-flag
  echo hello | caisson run -- tr a-z A-Z
  caisson run --image alpine:3 -- cat /etc/os-release`,
		RunE: func(cmd *cobra.Command, args []string) error {
			began := time.Now()
			result := runResult{Files: []string{}}
			if !f.json {
				return a.run(cmd, args, f, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr), &result).report()
			}
			var stdout, stderr bytes.Buffer // the output limit bounds them
			result.outcome = a.run(cmd, args, f, &stdout, &stderr, &result)
			result.Stdout, result.Stderr, result.DurationMS = stdout.String(), stderr.String(), time.Since(began).Milliseconds()
			return cmp.Or(printJSON(result), result.report())
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.code, "code", "c", "", "the `code` to run")
	flags.StringVar(&f.lang, "lang", "", "the `language`: "+languageNames+" (default: by the file's name, or python)")
	flags.StringVar(&f.template, "template", "", "the template (default: "+template.CodeInterpreter+" for Python, else "+template.Base+")")
	flags.StringVar(&f.image, "image", "", "run in this `image`: one "+imageForms)
	cmd.MarkFlagsMutuallyExclusive("template", "image")
	flags.StringVar(&f.profile, "profile", "", "the policy's profile")
	flags.StringVar(&f.tier, "tier", "", "the isolation tier (default: the profile's)")
	flags.BoolVar(&f.deterministic, "deterministic", false, "fix clocks and randomness, so that the run can be repeated (wasm tier)")
	flags.StringVar(&f.cpus, "cpus", "", "how many `cores`' worth of CPU time, such as 0.5 (default: the profile's)")
	flags.StringVar(&f.memory, "memory", "", "the memory limit, a `size` such as 2GiB (default: the profile's)")
	flags.Var(&f.timeout, "timeout", "end the sandbox after this long (default: the profile's lifetime)")
	flags.VarP(f.env, "env", "e", "set a variable; without a value, pass on this shell's")
	flags.StringArrayVar(&f.in, "in", nil, "copy a `file` or a folder into the working folder, read-only")
	flags.StringVar(&f.out, "out", "", "a `folder` for the charts, and for the files that the code writes to $"+outVariable)
	flags.BoolVar(&f.json, "json", false, "print one JSON object at the end, in place of the output")
	flags.BoolVar(&f.private, "private", false, privateHelp)
	flags.BoolVar(&f.report, "report", false, "end with the sandbox's ID and what it ran, changed, reached and was refused, on stderr")
	addGrantFlags(flags, &f.grants)
	flags.StringVar(&f.record, "record", "", "keep the run and its HTTP exchanges in the cassette of this `name`")
	flags.StringVar(&f.replay, "replay", "", "answer its requests from the cassette of this `name`, with no network")
	f.host.add(flags)
	return cmd
}

func (f runFlags) program(cmd *cobra.Command, args []string) (program, error) {
	switch {
	case cmd.Flags().Changed("code"):
		return inlineProgram(f.code, f.lang, args)
	case len(args) == 0 && f.image != "":
		return program{}, nil // the image says
	case len(args) == 0:
		return program{}, errors.New("say what to run: a FILE, -c CODE, or -- COMMAND")
	case cmd.ArgsLenAtDash() == 0:
		return commandProgram(args), nil
	}
	return fileProgram(args[0], f.lang, args[1:])
}

func (f runFlags) createRequest(p program) e2b.CreateRequest {
	f.tier = cmp.Or(f.tier, p.tier)
	metadata := f.metadata()
	metadata[control.ChoiceOneShot] = "true"
	env := map[string]string{outVariable: guestOutDir}
	maps.Copy(env, f.env)
	return e2b.CreateRequest{
		TemplateID: cmp.Or(f.template, p.template), Timeout: new(time.Duration(f.timeout).Seconds()), Metadata: metadata, EnvVars: env,
		Grants: f.grants,
	}
}

func (a *app) run(cmd *cobra.Command, args []string, f runFlags, stdout, stderr io.Writer, result *runResult) (ended outcome) {
	p, err := f.program(cmd, args)
	if err != nil {
		return failure(err)
	}
	reached, err := a.serverOrEmbedded(cmd.Context(), f.host)
	if err != nil {
		return failure(err)
	}
	defer reached.release()
	var in inputs
	if p.file != "" {
		err = in.add(p.file, p.executable)
	}
	for _, source := range f.in {
		err = errors.Join(err, in.add(source, false))
	}
	var out *os.Root
	if err == nil && f.out != "" {
		if out, err = openOutDir(f.out); err == nil {
			defer out.Close()
		}
	}
	if err != nil {
		return failure(err)
	}

	t := newTask(cmd.Context(), reached.client, stdout, stderr)
	if f.image != "" {
		if p, err = t.inImage(p, f.image); err != nil {
			return t.conclude(nil, err)
		}
	}
	sandbox, err := t.create(f.createRequest(p))
	if err != nil {
		return t.conclude(nil, err)
	}
	if t.sandbox = sandbox; f.report {
		defer t.addReport(result, f.json)
	}
	defer func() {
		switch wasGone, err := t.killOrWithhold(); {
		case err != nil:
			ended.Status, ended.Error = statusRefused, err.Error()
		case wasGone:
			ended = t.blameAlert(ended)
		}
	}()
	if err = in.copyTo(t.ctx, sandbox); err == nil && out != nil && !in.has("out") {
		err = sandbox.MakeDir(t.ctx, guestOutDir)
	}
	if err != nil {
		return t.conclude(nil, err)
	}

	if reached.approver != nil {
		go t.watchApprovals(reached.approver)
	}
	command := apiclient.Command{Argv: p.argv}
	if f.image+f.template != "" {
		command = t.adapt(p, len(in.all) > 0)
	}
	end, err := t.run(command)
	if err == nil {
		err = t.collect(&in, out, result)
		// Code that took its sandbox down has left nothing, and its own result stands.
		if end.Limit != "" && apiclient.IsStatus(err, http.StatusBadGateway) {
			err = nil
		}
	}
	return t.conclude(end, err)
}

// inImage makes an image ready, and returns the program to run in it.
func (t *task) inImage(p program, name string) (program, error) {
	ready, err := prefetch(t.ctx, t.client, name)
	if err != nil {
		return p, err
	}
	if p.argv == nil {
		if len(ready.Command) == 0 {
			return p, errors.New("the image has no ENTRYPOINT or CMD, so say what to run: a FILE, -c CODE, or -- COMMAND")
		}
		p = commandProgram(ready.Command)
	}
	p.template = ready.Template
	return p, nil
}

// adapt fits a program to an image that may have a WORKDIR, and may lack a shell.
func (t *task) adapt(p program, hasInputs bool) apiclient.Command {
	command := apiclient.Command{Argv: p.argv}
	if hasInputs {
		command.Dir = "~" // where they are
	}
	if p.direct != nil && !t.sandbox.Exists(t.ctx, p.argv[0]) {
		command.Argv = p.direct
	}
	return command
}

func openOutDir(dir string) (*os.Root, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("--out: %w", err)
	}
	return os.OpenRoot(dir)
}

func (t *task) collect(in *inputs, out *os.Root, result *runResult) error {
	outputs, err := findOutputs(t.ctx, t.sandbox, in)
	if out == nil {
		if len(outputs) > 0 {
			warn("the code left charts or files, such as %s; pass --out FOLDER to keep them", outputs[0].name)
		}
		return nil
	}
	if err != nil {
		return err
	}
	saved, err := saveOutputs(t.ctx, t.sandbox, outputs, out)
	result.Files = append(result.Files, saved...)
	if len(saved) > 10 {
		warn("wrote %d files to %s", len(saved), out.Name())
		return err
	}
	for _, name := range saved {
		warn("wrote %s", name)
	}
	return err
}
