// Command tool is the WASI program of the Wasm tier's tests. Its first argument says what it does.
package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var kept [][]byte

func run(verb string, args []string) error {
	switch verb {
	case "echo":
		fmt.Printf("%q %s\n", args, os.Getenv("GREETING"))
	case "exit":
		status, _ := strconv.Atoi(args[0])
		os.Exit(status)
	case "cat":
		_, err := io.Copy(os.Stdout, os.Stdin)
		return err
	case "copy":
		data, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		return os.WriteFile(args[1], data, 0o644)
	case "list":
		entries, err := os.ReadDir(args[0])
		for _, entry := range entries {
			fmt.Println(entry.Name())
		}
		return err
	case "link":
		return os.Symlink(args[0], args[1])
	case "fill":
		return os.WriteFile(args[0], make([]byte, 32<<20), 0o644)
	case "eat":
		for {
			kept = append(kept, make([]byte, 8<<20))
		}
	case "shout":
		for {
			fmt.Println("a line of output")
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "chance":
		time.Sleep(time.Millisecond)
		_ = os.WriteFile("dated", nil, 0o644)
		info, err := os.Stat("dated")
		if err != nil {
			return err
		}
		fmt.Println(time.Now().UnixNano(), rand.Text(), info.ModTime(), os.Environ())
	default:
		return fmt.Errorf("unknown verb %q", verb)
	}
	return nil
}
