package control

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// A step may take this much longer than it did before it counts as stuck.
const (
	replaySlowdown = 5
	replayPatience = 30 * time.Second
)

// ReplayReport says where a history went differently.
type ReplayReport struct {
	Sandbox string `json:"sandbox"`
	// ImageChanged is set if the template has been built again since the recording.
	ImageChanged bool           `json:"imageChanged"`
	Steps        []ReplayedStep `json:"steps"`
	// Misses are the requests that the cassette had no answer for.
	Misses []policy.Denial `json:"misses"`
	Same   bool            `json:"same"`
}

// ReplayedStep is one step of a history.
type ReplayedStep struct {
	Summary string `json:"summary"`
	// Compared is false for one whose end was not recorded.
	Compared   bool   `json:"compared"`
	Difference string `json:"difference,omitempty"`
}

// rerun is a step that has been started again.
type rerun struct {
	index  int
	cancel context.CancelFunc
	// started is closed once pid is set, and done once result is.
	started, done chan struct{}
	pid           int
	result        cassette.Result
}

// Replay runs a cassette's history again, in a new sandbox with no network.
func (c *Control) Replay(ctx context.Context, by Principal, name string) (ReplayReport, error) {
	report := ReplayReport{Steps: []ReplayedStep{}, Misses: []policy.Denial{}, Same: true}
	if err := c.require(by, Agent, "using cassettes"); err != nil {
		return report, err
	}
	library := c.library(by.Team)
	if c.isWorker() {
		tape, err := c.borrow(store.Loan{Team: by.Team, Name: name}, true)
		if err != nil {
			return report, err
		}
		defer c.endLoan(tape)
		library = tape.library()
	}
	player, err := library.Play(name, nil)
	if err != nil {
		return report, err
	}
	defer player.Close()
	header := player.Header
	choices := map[string]string{}
	maps.Copy(choices, header.Choices)
	choices[ChoiceReplay] = name
	delete(choices, ChoiceOneShot) // it would end with the first step that is abandoned
	request := CreateRequest{Template: header.Template, Metadata: choices, Env: player.StandIns(header.Env)}
	if isOneShot := header.Choices[ChoiceOneShot] == "true"; isOneShot {
		request.Timeout = time.Duration(header.Timeout * float64(time.Second))
	}
	sandbox, err := c.Create(ctx, by, request)
	if err != nil {
		return report, err
	}
	defer func() { _ = c.Kill(context.WithoutCancel(ctx), by, sandbox.ID) }() // it may have ended by itself
	guest, err := c.Enter(ctx, sandbox.ID, AccessToken, sandbox.AccessToken)
	if err != nil {
		return report, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	report.Sandbox, report.ImageChanged = sandbox.ID, guest.entry.image != header.Image
	r := replay{guest: guest, player: player, report: &report, steps: map[string]*rerun{}, pids: map[int]int{}, contexts: map[string]string{}}
	for _, entry := range player.History {
		r.play(ctx, entry)
	}
	for _, denial := range guest.Denials() {
		// A host that the recording could not reach either shows in the output, if it matters.
		if strings.Contains(denial.Target, "://") {
			report.Misses, report.Same = append(report.Misses, denial), false
		}
	}
	return report, ctx.Err()
}

type replay struct {
	guest  *Guest
	player *cassette.Player
	report *ReplayReport
	steps  map[string]*rerun
	// pids and contexts turn the recording's names into this run's.
	pids     map[int]int
	contexts map[string]string
}

// play starts a step where it started and waits where it ended, so that steps
// which overlapped do again.
func (r *replay) play(ctx context.Context, entry cassette.Entry) {
	step := r.steps[entry.Step]
	switch {
	case entry.Call != nil:
		step = &rerun{index: len(r.report.Steps), started: make(chan struct{}), done: make(chan struct{})}
		ctx, step.cancel = context.WithCancel(ctx)
		r.steps[entry.Step], r.report.Steps = step, append(r.report.Steps, ReplayedStep{Summary: summarise(*entry.Call)})
		r.rename(entry.Call)
		go func() {
			defer close(step.done)
			step.result = r.run(ctx, entry, step)
		}()
	case step == nil:
	case entry.Started != nil:
		select {
		case <-step.started:
			r.pids[entry.Started.PID] = step.pid
		case <-step.done:
		}
	case entry.Result != nil:
		r.compare(step, *entry.Result)
	}
}

func (r *replay) compare(step *rerun, recorded cassette.Result) {
	took := time.Duration(recorded.Seconds * float64(time.Second))
	patience := replaySlowdown*took + replayPatience
	if recorded.Abandoned {
		patience = took
	}
	select {
	case <-step.done:
	case <-time.After(patience):
	}
	step.cancel()
	if <-step.done; recorded.Abandoned {
		return
	}
	if recorded.Context != "" {
		r.contexts[recorded.Context] = step.result.Context
	}
	replayed := &r.report.Steps[step.index]
	if replayed.Compared = true; recorded.Text() != step.result.Text() {
		replayed.Difference, r.report.Same = cassette.Difference("recorded", "replayed", recorded.Text(), step.result.Text()), false
	}
}

func (r *replay) rename(call *wire.Request) {
	ids := []*string{call.RestartContext, call.RemoveContext}
	switch {
	case call.Input != nil:
		call.Input.PID = r.pids[call.Input.PID]
	case call.Signal != nil:
		call.Signal.PID = r.pids[call.Signal.PID]
	case call.Execute != nil:
		ids = append(ids, &call.Execute.Context)
	}
	for _, id := range ids {
		if id != nil && r.contexts[*id] != "" {
			*id = r.contexts[*id]
		}
	}
}

// run goes through the same methods as any caller, so a cassette can do no more than one.
func (r *replay) run(ctx context.Context, entry cassette.Entry, step *rerun) cassette.Result {
	g, call, transcript := r.guest, entry.Call, r.player.Transcript()
	observe := func(message wire.Message) error {
		transcript.Observe(message)
		return nil
	}
	var result cassette.Result
	var err error
	switch {
	case call.Start != nil:
		var exit wire.Exit
		call.Start.Env = r.player.StandIns(call.Start.Env)
		exit, err = g.Start(ctx, *call.Start, node.Watcher{Output: observe, Started: func(pid int) error {
			step.pid = pid
			close(step.started)
			return nil
		}})
		result.Status = statusOfCommand(exit)
	case call.Execute != nil:
		var end wire.CellEnd
		call.Execute.Env = r.player.StandIns(call.Execute.Env)
		end, err = g.Execute(ctx, *call.Execute, observe)
		result.Status = statusOfCell(end)
	case call.CreateContext != nil:
		var created wire.Context
		created, err = g.CreateContext(ctx, call.CreateContext.Language, call.CreateContext.Dir)
		result.Context = created.ID
	default:
		err = r.runPlain(ctx, entry)
	}
	return transcript.End(resultOf(ctx, result, err))
}

func (r *replay) runPlain(ctx context.Context, entry cassette.Entry) (err error) {
	switch g, call := r.guest, entry.Call; {
	case call.Input != nil:
		err = g.Input(ctx, *call.Input)
	case call.Signal != nil:
		err = g.Signal(ctx, *call.Signal)
	case call.RestartContext != nil:
		err = g.RestartContext(ctx, *call.RestartContext)
	case call.RemoveContext != nil:
		err = g.RemoveContext(ctx, *call.RemoveContext)
	case call.MakeDir != nil:
		_, err = g.MakeDir(ctx, *call.MakeDir)
	case call.Move != nil:
		_, err = g.Move(ctx, *call.Move)
	case call.Remove != nil:
		err = g.Remove(ctx, *call.Remove)
	case call.WriteFile != nil:
		content, err := r.player.Upload(entry)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = g.WriteFile(ctx, *call.WriteFile, content)
		return err
	default:
		err = fault.New(fault.Invalid, "this is no step that a replay can run")
	}
	return err
}

// resultOf completes a step's result, in the same way for a recording and a replay.
func resultOf(ctx context.Context, result cassette.Result, err error) cassette.Result {
	if err != nil {
		result.Status, result.Abandoned = outcomeOf(err), ctx.Err() != nil || fault.Is(err, fault.Gone)
	}
	return result
}

func statusOfCommand(exit wire.Exit) string {
	if exit.Signal != 0 {
		return strings.TrimSpace(fmt.Sprintf("signal %d %s", exit.Signal, exit.Limit))
	}
	return strings.TrimSpace(fmt.Sprintf("exit status %d %s", exit.Code, exit.Limit))
}

func statusOfCell(end wire.CellEnd) string {
	if end.Died != nil {
		return "the kernel died: " + statusOfCommand(*end.Died)
	}
	return string(end.Limit)
}

func summarise(call wire.Request) string {
	summary := "a context's change"
	switch {
	case call.Start != nil:
		summary = "command " + strings.Join(call.Start.Argv, " ")
	case call.Execute != nil:
		summary = "cell " + call.Execute.Code
	case call.Input != nil:
		summary = "input to a command"
	case call.Signal != nil:
		summary = fmt.Sprint("signal ", call.Signal.Number)
	case call.WriteFile != nil:
		summary = "upload " + call.WriteFile.Path.Path
	case call.MakeDir != nil:
		summary = "make " + call.MakeDir.Path
	case call.Move != nil:
		summary = "move " + call.Move.Path.Path
	case call.Remove != nil:
		summary = "remove " + call.Remove.Path
	}
	return fmt.Sprintf("%.100s", strings.Join(strings.Fields(fmt.Sprintf("%.400s", summary)), " "))
}
