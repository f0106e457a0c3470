// Go-hello uploads a table, has pandas add it up, and tries a change in a fork.
//
// With "caisson serve" running:
//
//	eval "$(caisson env)"
//	go run ./examples/go-hello
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/caisson-sandbox/caisson/client"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	caisson, err := client.New(client.Options{})
	if err != nil {
		return err
	}
	sandbox, err := caisson.Create(ctx, client.CreateOptions{Template: "code-interpreter-v1"})
	if err != nil {
		return err
	}
	defer kill(ctx, sandbox)

	if err := sandbox.Files().WriteFile(ctx, "sales.csv", []byte("region,units\nnorth,12\nsouth,30\n")); err != nil {
		return err
	}
	if _, err := sandbox.RunCell(ctx, client.Cell{Code: "import pandas as pd; sales = pd.read_csv('sales.csv')"}); err != nil {
		return err
	}

	// The fork starts with the same variables, and what it does to them stays in it.
	forks, err := sandbox.Fork(ctx, client.ForkOptions{})
	if err != nil {
		return err
	}
	defer kill(ctx, forks[0])
	doubled, err := forks[0].RunCell(ctx, client.Cell{Code: "sales.units *= 2; int(sales.units.sum())"})
	if err != nil {
		return err
	}
	total, err := sandbox.RunCell(ctx, client.Cell{Code: "int(sales.units.sum())"})
	if err != nil {
		return err
	}
	fmt.Printf("%q units, and %q in the fork\n", total.Text, doubled.Text)
	return nil
}

func kill(ctx context.Context, sandbox *client.Sandbox) {
	if err := sandbox.Kill(ctx); err != nil {
		log.Printf("%s is left to its timeout: %v", sandbox.ID(), err)
	}
}
