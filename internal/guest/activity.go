package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// activityPatience is how long the kernels have to say that they are idle.
const activityPatience = 500 * time.Millisecond

// kernelActivity is a kernel's answer.
type kernelActivity struct {
	Busy string `json:"busy"`
	// Helper is a process that is part of the kernel.
	Helper int `json:"helper"`
}

func (a *agent) activity() (wire.Activity, error) {
	if running := a.processes.List(); len(running) > 0 {
		return wire.Activity{Busy: fmt.Sprintf("command %d is running", running[0].PID)}, nil
	}
	own := map[int]bool{1: true}
	deadline := time.Now().Add(activityPatience)
	for _, c := range a.contexts.All() {
		if busy := c.activity(own, deadline); busy != "" {
			return wire.Activity{Busy: fmt.Sprintf("the %s kernel %s", c.Language, busy)}, nil
		}
	}
	pids, err := listProcesses()
	if err != nil {
		return wire.Activity{}, err
	}
	for _, pid := range pids {
		if !own[pid] && isAlive(pid) {
			return wire.Activity{Busy: fmt.Sprintf("process %d is running", pid)}, nil
		}
	}
	if slices.ContainsFunc(readSockets(), tcpSocket.isOpen) {
		return wire.Activity{Busy: "a TCP socket is open"}, nil
	}
	return wire.Activity{}, nil
}

// activity says what the context is doing, and adds its processes to own.
func (c *codeContext) activity(own map[int]bool, deadline time.Time) (busy string) {
	c.mu.Lock()
	k, used := c.kernel, c.used
	c.mu.Unlock()
	if len(c.turn) > 0 {
		return "is running a cell"
	}
	if k == nil || k.hasExited() {
		return ""
	}
	own[k.pid] = true
	if !used && c.Language == "python" {
		return "" // it has run nothing, and may become a script before it could answer
	}
	answer, answered := k.askActivity(deadline)
	if !answered {
		return "does not answer"
	}
	own[answer.Helper] = true
	if answer.Busy != "" {
		return fmt.Sprintf("has %.100s", answer.Busy)
	}
	return ""
}

// askActivity leaves at most one question open, so that a late answer is not
// taken for a new one, and questions never fill the socket.
func (k *kernel) askActivity(deadline time.Time) (answer kernelActivity, answered bool) {
	k.asking.Lock()
	defer k.asking.Unlock()
	receive := func() []byte {
		select {
		case body := <-k.answers:
			k.unanswered = false
			return body
		case <-time.After(time.Until(deadline)):
			return nil
		}
	}
	if k.unanswered && receive() == nil || k.send("activity", struct{}{}) != nil {
		return answer, false
	}
	k.unanswered = true
	return answer, json.Unmarshal(receive(), &answer) == nil
}

func listProcesses() (pids []int, err error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// isAlive is false for a zombie, unless only its first thread has ended.
func isAlive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && (!bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n")))
}
