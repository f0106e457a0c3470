package client

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"
)

const processService = "/process.Process/"

// Command describes a program to run in a sandbox.
type Command struct {
	// Args is the program and its arguments. No shell reads them: see [Shell].
	Args []string
	// Env adds to the sandbox's variables.
	Env map[string]string
	// Dir and User default to the template's: /home/user and user in the built-in ones.
	Dir, User string
	// Timeout has the server kill the command and its descendants. The default is none.
	Timeout time.Duration

	// Stdin is copied to the command, whose input then ends. If it fails, the
	// command is killed. A Read that blocks may outlast the command.
	Stdin io.Reader
	// KeepStdin leaves the input open for [Process.Input].
	KeepStdin bool
	// Stdout and Stderr get the output as it comes, one Write at a time. Stderr
	// also gets Caisson's lines about limits and refused connections.
	Stdout, Stderr io.Writer

	// Terminal, if set, runs the command on a terminal of that size. All that it
	// writes then goes to Stdout, and its input stays open.
	Terminal Size
}

// Size is that of a terminal, in characters.
type Size struct {
	Columns int `json:"cols"`
	Rows    int `json:"rows"`
}

// Shell returns a command that has Bash run a script, as a login shell.
func Shell(script string) Command { return Command{Args: []string{"/bin/bash", "-l", "-c", script}} }

// Output is what a command wrote to those streams that had no writer. The
// profile's output limit bounds it.
type Output struct{ Stdout, Stderr []byte }

// Run runs a command to its end. If that is not status 0, the error is an
// [ExitError], and the output is still returned. If ctx ends or a writer fails,
// the command is killed.
func (s *Sandbox) Run(ctx context.Context, command Command) (Output, error) {
	var stdout, stderr bytes.Buffer
	if command.Stdout == nil {
		command.Stdout = &stdout
	}
	if command.Stderr == nil {
		command.Stderr = &stderr
	}
	// The start outlasts ctx for a while, since only its answer tells what to kill.
	starting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(startPatience, giveUp) })()
	if err := ctx.Err(); err != nil {
		return Output{}, err
	}
	p, err := s.Start(starting, command)
	if err == nil {
		defer context.AfterFunc(ctx, giveUp)()
		if err = p.Wait(); err != nil && !errors.Is(err, ErrTask) && !errors.Is(err, ErrCaisson) && !errors.Is(err, ErrPaused) {
			p.kill(ctx)
		}
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = ctx.Err()
	}
	return Output{stdout.Bytes(), stderr.Bytes()}, err
}

const startPatience = time.Second

// Start starts a command, and follows it until it ends. If ctx ends first, the
// command goes on in the background, where [Sandbox.Attach] finds it.
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	if len(command.Args) == 0 {
		return nil, fmt.Errorf("%w: the command has no Args", ErrInvalid)
	}
	if command.Timeout < 0 {
		return nil, fmt.Errorf("%w: the command's Timeout is negative", ErrInvalid)
	}
	header := asUser(command.User)
	if command.Timeout > 0 {
		header.Set("Connect-Timeout-Ms", strconv.FormatInt(max(command.Timeout.Milliseconds(), 1), 10))
	}
	env := map[string]string{}
	message := object{
		"process": object{"cmd": command.Args[0], "args": command.Args[1:], "envs": env, "cwd": command.Dir},
		"stdin":   command.Stdin != nil || command.KeepStdin,
	}
	terminal := command.Terminal != Size{}
	if terminal {
		message["pty"], env["TERM"] = object{"size": command.Terminal}, "xterm-256color"
	}
	maps.Copy(env, command.Env)
	p, err := s.watch(ctx, "Start", header, message)
	if err != nil {
		return nil, err
	}
	p.terminal = terminal
	if command.Stdin != nil {
		go p.feed(command.Stdin, !terminal && !command.KeepStdin)
	}
	go p.follow(command.Stdout, command.Stderr)
	return p, nil
}

// AttachOptions say where a running command's output goes.
type AttachOptions struct {
	Stdout, Stderr io.Writer
	// Terminal says that the command was started on one, which [Process.Input] must know.
	Terminal bool
}

// Attach follows a running command from now on, as after a pause or in another
// program. What it wrote meanwhile is not kept. One that has ended is [ErrNotFound].
func (s *Sandbox) Attach(ctx context.Context, pid int, options AttachOptions) (*Process, error) {
	p, err := s.watch(ctx, "Connect", http.Header{}, object{"process": object{"pid": pid}})
	if err != nil {
		return nil, err
	}
	p.terminal = options.Terminal
	go p.follow(options.Stdout, options.Stderr)
	return p, nil
}

// ProcessInfo describes a running command.
type ProcessInfo struct {
	PID  int
	Args []string
}

// Processes lists the commands that are running, without their descendants.
func (s *Sandbox) Processes(ctx context.Context) ([]ProcessInfo, error) {
	var answer struct {
		Processes []struct {
			PID    int
			Config struct {
				Cmd  string
				Args []string
			}
		}
	}
	err := s.call(ctx, daemonPort, request{method: http.MethodPost, path: processService + "List", json: object{}, repeatable: true}, &answer)
	var list []ProcessInfo
	for _, p := range answer.Processes {
		list = append(list, ProcessInfo{p.PID, append([]string{p.Config.Cmd}, p.Config.Args...)})
	}
	return list, err
}

func asUser(user string) http.Header {
	if user == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"))}}
}
