package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

const (
	approvalPoll = 150 * time.Millisecond
	// promptBody is how much of a body fits beside the question.
	promptBody = 1500
	// typeAhead is how soon an answer is taken for one that the guest had drawn out beforehand.
	typeAhead    = 400 * time.Millisecond
	standingTime = 10 * time.Minute
)

// watchApprovals asks on the terminal for what the task's sandbox waits for.
// Without a terminal, it says how to answer.
func (t *task) watchApprovals(approver *apiclient.Client) {
	told := map[string]bool{}
	for poll := time.Tick(approvalPoll); ; {
		select {
		case <-t.ctx.Done():
			return
		case <-poll:
		}
		approvals, err := approver.Approvals(t.ctx)
		if err != nil {
			return // this key may not answer, or the task is over
		}
		for _, approval := range approvals {
			if approval.Sandbox != t.sandbox.SandboxID || told[approval.ID] {
				continue
			}
			told[approval.ID] = true
			if !t.prompt(waiting{approval, approver}) {
				warn("%s waits for approval: \"caisson approvals show %s\", then approve or deny it there", approval.Summary, approval.ID)
			}
			break // the rest may have been settled meanwhile
		}
	}
}

func openTerminal() *os.File {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if foreground, err := foregroundGroup(int(os.Stderr.Fd())); err != nil || foreground != unix.Getpgrp() {
		tty.Close()
		return nil
	}
	return tty
}

// prompt reports whether there was a terminal to ask on.
func (t *task) prompt(w waiting) bool {
	tty := openTerminal()
	if tty == nil {
		return false
	}
	defer tty.Close()
	// The guest's output waits, so that it can neither hide the question nor add to it.
	t.screen.Lock()
	defer t.screen.Unlock()
	answers := make(chan string, 1)
	t.answers.Store(&answers)
	defer t.answers.Store(nil)
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		go func() {
			for line := make([]byte, 256); ; {
				n, err := tty.Read(line)
				if err != nil || !t.takeAnswer(line[:n]) {
					return
				}
			}
		}()
	}

	fmt.Fprint(tty, "\x1b[0m\ncaisson: the sandbox asks for ")
	if err := w.show(t.ctx, tty, promptBody); err != nil {
		return true // it waits no more
	}
	fmt.Fprintf(tty, "Allow it? [y] once, [t] for %d minutes, [N] no: ", int(standingTime.Minutes()))
	line, answered := t.awaitAnswer(w, answers)
	if !answered {
		fmt.Fprintln(tty, "\ncaisson: it waits no more")
		return true
	}
	answer := admin.Answer{Approve: new(slices.Contains([]string{"y", "yes", "t"}, line))}
	if line == "t" {
		answer.Seconds = standingTime.Seconds()
	}
	if err := w.holder.Answer(t.ctx, w.ID, answer); err != nil {
		warn("%v", err)
	}
	return true
}

func (t *task) awaitAnswer(w waiting, answers <-chan string) (line string, answered bool) {
	for asked, poll := time.Now(), time.Tick(approvalPoll); ; {
		select {
		case line := <-answers:
			if time.Since(asked) > typeAhead {
				return strings.ToLower(strings.TrimSpace(line)), true
			}
		case <-poll:
			approvals, _ := w.holder.Approvals(t.ctx)
			if !slices.ContainsFunc(approvals, func(a control.Approval) bool { return a.ID == w.ID }) {
				return "", false
			}
		}
	}
}

// takeAnswer reports whether a question is open, which then gets what was typed.
func (t *task) takeAnswer(typed []byte) bool {
	answers := t.answers.Load()
	if answers != nil {
		select {
		case *answers <- string(typed):
		default:
		}
	}
	return answers != nil
}
