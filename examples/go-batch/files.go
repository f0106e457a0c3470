package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

type task struct {
	ID             string  `json:"id"`
	Script         string  `json:"script"`
	TimeoutSeconds float64 `json:"timeoutSeconds"`
}

func (t task) timeout() time.Duration {
	return time.Duration(cmp.Or(t.TimeoutSeconds, 60) * float64(time.Second))
}

func readTasks(name string) (tasks []task, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, seen := json.NewDecoder(file), map[string]bool{}
	lines.DisallowUnknownFields()
	for {
		var t task
		if err = lines.Decode(&t); errors.Is(err, io.EOF) {
			return tasks, nil
		}
		if err == nil && (t.ID == "" || seen[t.ID] || t.Script == "" || t.TimeoutSeconds < 0) {
			err = errors.New("it needs an id of its own, a script, and no negative timeout")
		}
		if err != nil {
			return nil, fmt.Errorf("task %d of %s: %w", len(tasks)+1, name, err)
		}
		tasks, seen[t.ID] = append(tasks, t), true
	}
}

type outcome string

const (
	notRun        outcome = ""
	passed        outcome = "passed"
	failed        outcome = "failed"
	caissonFailed outcome = "caisson-failed"
)

// header is the first line of the results.
type header struct {
	Version int    `json:"version"`
	Batch   string `json:"batch"`
	// Setup is a hash of the template and the script, since results of two set-ups must not mix.
	Setup string `json:"setup"`
}

// result is each further line. The last one with an ID is the one that counts.
type result struct {
	ID              string  `json:"id"`
	Outcome         outcome `json:"outcome"`
	Error           string  `json:"error,omitempty"`
	CaissonFailures int     `json:"caissonFailures"`
	Stdout          string  `json:"stdout"`
	Stderr          string  `json:"stderr"`
}

// results is a file that is only added to, so a crash can harm only its last line.
type results struct {
	*os.File
	batch string

	mu       sync.Mutex // guards the file's end, and the fields below
	outcomes map[string]outcome
	failures int
}

func openResults(name, setup string) (*results, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	r := &results{File: file, outcomes: map[string]outcome{}}
	if err := r.load(setup); err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return r, nil
}

func (r *results) load(setup string) error {
	// A second run would kill the first one's sandboxes as leftovers.
	if err := syscall.Flock(int(r.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("another run has it: %w", err)
	}
	content, err := io.ReadAll(r.File)
	if err != nil {
		return err
	}
	if len(content) == 0 {
		r.batch = strings.ToLower(rand.Text())
		return r.writeLine(header{1, r.batch, setup})
	}
	whole := content[:bytes.LastIndexByte(content, '\n')+1]
	lines := json.NewDecoder(bytes.NewReader(whole))
	var first header
	if lines.Decode(&first) != nil || first.Version != 1 || first.Setup != setup {
		return errors.New("it does not hold results of this template and set-up script")
	}
	for r.batch = first.Batch; lines.More(); {
		var one result
		if err := lines.Decode(&one); err != nil {
			return err
		}
		r.note(one)
	}
	return r.Truncate(int64(len(whole))) // a line that was cut short
}

func (r *results) writeLine(value any) error {
	if err := json.NewEncoder(r.File).Encode(value); err != nil {
		return err
	}
	return r.Sync()
}

func (r *results) note(one result) {
	r.outcomes[one.ID] = one.Outcome
	r.failures += one.CaissonFailures
}

func (r *results) add(one result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.writeLine(one); err != nil {
		return err
	}
	r.note(one)
	return nil
}

func (r *results) isDone(t task) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outcomes[t.ID] == passed || r.outcomes[t.ID] == failed
}

func (r *results) count(tasks []task) (counts map[outcome]int, caissonFailures int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts = map[outcome]int{}
	for _, t := range tasks {
		counts[r.outcomes[t.ID]]++
	}
	return counts, r.failures
}
