// Go-batch runs a file of tasks, each in a new sandbox that starts from one
// set-up, and counts Caisson's failures apart from the tasks' own.
//
// Run it again after any interruption, kill -9 included: it skips the tasks that
// have a result, tries again those that Caisson failed, and removes the
// sandboxes that it left. With "caisson serve" running:
//
//	eval "$(caisson env)"
//	cd examples/go-batch
//	go run . -setup setup.sh -tasks tasks.jsonl -results /tmp/results.jsonl
//
// The exit status is 0 if every task has a result of its own, pass or fail.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/caisson-sandbox/caisson/client"
)

func main() {
	log.SetFlags(0)
	var b batch
	setupFile := flag.String("setup", "setup.sh", "a Bash script that runs once, before all the tasks")
	tasksFile := flag.String("tasks", "tasks.jsonl", "a line of JSON for each task, with id, script and optionally timeoutSeconds")
	resultsFile := flag.String("results", "results.jsonl", "where the results are added")
	flag.StringVar(&b.template, "template", "base", "the template to set up")
	flag.IntVar(&b.parallel, "parallel", 4, "how many tasks run at once")
	flag.IntVar(&b.tries, "tries", 3, "how often a task is tried when Caisson fails")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, b, *setupFile, *tasksFile, *resultsFile); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, b batch, setupFile, tasksFile, resultsFile string) (err error) {
	if b.parallel < 1 || b.tries < 1 {
		return errors.New("-parallel and -tries must be at least 1")
	}
	if b.caisson, err = client.New(client.Options{}); err != nil {
		return err
	}
	setup, err := os.ReadFile(setupFile)
	if err != nil {
		return err
	}
	tasks, err := readTasks(tasksFile)
	if err != nil {
		return err
	}
	if b.results, err = openResults(resultsFile, fmt.Sprintf("%x", sha256.Sum256(append([]byte(b.template+"\n"), setup...)))); err != nil {
		return err
	}
	defer b.results.Close()

	err = b.run(ctx, string(setup), tasks)
	counts, retried := b.results.count(tasks)
	fmt.Printf("%d tasks: %d passed, %d failed by themselves, %d failed by Caisson, %d not run\n",
		len(tasks), counts[passed], counts[failed], counts[caissonFailed], counts[notRun])
	fmt.Printf("Caisson failed %d tries in all\n", retried)
	if err == nil && counts[caissonFailed] > 0 {
		err = errors.New("run it again for the tasks that Caisson failed")
	}
	return err
}
