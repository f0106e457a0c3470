package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

// This runs a command in a new sandbox, on the server that the environment names.
func Example() {
	ctx := context.Background()
	caisson, err := client.New(client.Options{})
	if err != nil {
		log.Panic(err)
	}
	sandbox, err := caisson.Create(ctx, client.CreateOptions{Timeout: time.Minute})
	if err != nil {
		log.Panic(err)
	}
	defer sandbox.Kill(ctx) //nolint:errcheck // its timeout ends it otherwise

	_, err = sandbox.Run(ctx, client.Command{Args: []string{"tr", "a-z", "A-Z"}, Stdin: strings.NewReader("hello"), Stdout: os.Stdout})
	if err != nil {
		log.Panic(err)
	}
	// Output: HELLO
}

// This scores a task only by what the task itself did.
func Example_whoseFailure() {
	ctx := context.Background()
	sandbox, err := caisson.Create(ctx, client.CreateOptions{})
	if err != nil {
		log.Panic(err)
	}
	defer sandbox.Kill(ctx) //nolint:errcheck // its timeout ends it otherwise

	_, err = sandbox.Run(ctx, client.Command{Args: []string{"sleep", "60"}, Timeout: time.Second / 10})
	switch {
	case err == nil:
		fmt.Println("passed")
	case errors.Is(err, client.ErrTask):
		fmt.Println("failed:", err)
	case errors.Is(err, client.ErrCaisson):
		fmt.Println("try it again in a new sandbox")
	default:
		log.Panic(err)
	}
	// Output: failed: the command failed: it reached its timeout
}

func ExampleSandbox_RunCell() {
	ctx := context.Background()
	sandbox, err := caisson.Create(ctx, client.CreateOptions{Template: "code-interpreter-v1"})
	if err != nil {
		log.Panic(err)
	}
	defer sandbox.Kill(ctx) //nolint:errcheck // its timeout ends it otherwise

	for _, code := range []string{"x = 6; x * 7", "y"} {
		execution, err := sandbox.RunCell(ctx, client.Cell{Code: code})
		if raised, ok := errors.AsType[*client.CellError](err); ok {
			fmt.Println("raised", raised.Name)
		} else if err != nil {
			log.Panic(err)
		} else {
			fmt.Println(execution.Text)
		}
	}
	// Output:
	// 42
	// raised NameError
}

// This sets up once, and gives each attempt a copy of its own.
func ExampleSandbox_Fork() {
	ctx := context.Background()
	sandbox, err := caisson.Create(ctx, client.CreateOptions{})
	if err != nil {
		log.Panic(err)
	}
	defer sandbox.Kill(ctx) //nolint:errcheck // its timeout ends it otherwise
	if err := sandbox.Files().WriteFile(ctx, "notes", []byte("set up")); err != nil {
		log.Panic(err)
	}

	forks, err := sandbox.Fork(ctx, client.ForkOptions{Count: 2})
	for _, fork := range forks {
		defer fork.Kill(ctx) //nolint:errcheck // its timeout ends it otherwise
	}
	if err != nil {
		log.Panic(err)
	}
	for i, fork := range forks {
		output, err := fork.Run(ctx, client.Shell(fmt.Sprintf("echo , attempt %d >>notes; cat notes", i)))
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("%s", output.Stdout)
	}
	// Output:
	// set up, attempt 0
	// set up, attempt 1
}
