package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

const (
	setupTimeout = 30 * time.Minute
	// slack has a sandbox outlast its command, and still end if this program is killed.
	slack = time.Minute
)

type batch struct {
	caisson         *client.Client
	results         *results
	template        string
	parallel, tries int
}

// label marks this batch's sandboxes, so that a later run finds those that are left.
func (b batch) label() map[string]string { return map[string]string{"batch": b.results.batch} }

func (b batch) run(ctx context.Context, setup string, tasks []task) error {
	if err := b.killLeftovers(ctx); err != nil {
		return err
	}
	snapshot := "batch-" + b.results.batch
	if pending := slices.DeleteFunc(slices.Clone(tasks), b.results.isDone); len(pending) > 0 {
		if _, err := b.retrying(ctx, func() error { return b.setUp(ctx, setup, snapshot) }); err != nil {
			return fmt.Errorf("setting up: %w", err)
		}
		if err := b.runAll(ctx, snapshot, pending); err != nil {
			return err
		}
	}
	if counts, _ := b.results.count(tasks); counts[caissonFailed] > 0 {
		return nil // the next run needs the snapshot
	}
	if err := b.caisson.RemoveSnapshot(ctx, snapshot); !errors.Is(err, client.ErrNotFound) {
		return err
	}
	return nil
}

func (b batch) killLeftovers(ctx context.Context) error {
	for info, err := range b.caisson.List(ctx, client.Filter{Metadata: b.label()}) {
		if err == nil {
			err = b.caisson.Sandbox(info.ID).Kill(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setUp makes the snapshot, unless an earlier run has.
func (b batch) setUp(ctx context.Context, script, snapshot string) error {
	for _, err := range b.caisson.Snapshots(ctx, client.SnapshotFilter{Name: snapshot}) {
		return err
	}
	log.Print("setting up")
	return b.inSandbox(ctx, b.template, setupTimeout, func(sandbox *client.Sandbox) error {
		command := client.Shell(script)
		command.Timeout = setupTimeout
		if output, err := sandbox.Run(ctx, command); err != nil {
			fmt.Fprintf(os.Stderr, "%q\n", tail(output.Stderr))
			return err
		}
		_, err := sandbox.Snapshot(ctx, client.SnapshotOptions{Name: snapshot})
		return err
	})
}

// runAll stops at an error that is neither a task's nor Caisson's, such as a
// revoked key: it would come for every task, and is no result.
func (b batch) runAll(ctx context.Context, snapshot string, tasks []task) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	queue := make(chan task, len(tasks))
	for _, t := range tasks {
		queue <- t
	}
	close(queue)

	var workers sync.WaitGroup
	for range b.parallel {
		workers.Go(func() {
			for t := range queue {
				if err := b.runOne(ctx, snapshot, t); err != nil {
					stop(fmt.Errorf("task %q: %w", t.ID, err))
					return
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (b batch) runOne(ctx context.Context, snapshot string, t task) error {
	var output client.Output
	failures, err := b.retrying(ctx, func() error {
		output = client.Output{}
		return b.inSandbox(ctx, snapshot, t.timeout(), func(sandbox *client.Sandbox) (err error) {
			command := client.Shell(t.Script)
			command.Timeout = t.timeout()
			output, err = sandbox.Run(ctx, command)
			return err
		})
	})
	r := result{ID: t.ID, CaissonFailures: failures, Stdout: tail(output.Stdout), Stderr: tail(output.Stderr)}
	switch {
	case err == nil:
		r.Outcome = passed
	case errors.Is(err, client.ErrTask):
		r.Outcome, r.Error = failed, err.Error()
	case errors.Is(err, client.ErrCaisson):
		r.Outcome, r.Error = caissonFailed, err.Error()
	default:
		return err
	}
	log.Printf("%q: %s", t.ID, r.Outcome)
	return b.results.add(r)
}

// retrying tries again only what Caisson failed. To try a task's own failure
// again would raise its score.
func (b batch) retrying(ctx context.Context, try func() error) (failures int, err error) {
	for {
		if err = try(); !errors.Is(err, client.ErrCaisson) {
			return failures, err
		}
		if failures++; failures == b.tries {
			return failures, err
		}
		log.Printf("trying again after a failure of Caisson: %q", err)
		select {
		case <-time.After(time.Duration(failures) * time.Second):
		case <-ctx.Done():
			return failures, ctx.Err()
		}
	}
}

func (b batch) inSandbox(ctx context.Context, template string, timeout time.Duration, use func(*client.Sandbox) error) error {
	sandbox, err := b.caisson.Create(ctx, client.CreateOptions{Template: template, Timeout: timeout + slack, Metadata: b.label()})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		if err := sandbox.Kill(ctx); err != nil {
			log.Printf("%s is left to its timeout: %v", sandbox.ID(), err)
		}
	}()
	return use(sandbox)
}

func tail(output []byte) string { return string(output[max(0, len(output)-2000):]) }
