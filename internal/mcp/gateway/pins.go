package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// pins is what has been accepted of a server. It is under the server's lock.
type pins struct {
	// locked is set if the session has a lock file, and pin if that has the server.
	locked bool
	pin    *lockfile.Server
	// accepted is what a person has approved in this session, or without a lock file what it saw first.
	accepted     lockfile.Offer
	acceptedCode bool
	// installed is the code that runs, once it has passed.
	installed *lockfile.Code

	// asked is the difference that a person is being asked about, and told the last that was reported.
	asked, told string
	withdraw    context.CancelFunc
}

// samePackages returns the pin if its packages are those that a configuration asks for.
func samePackages(pin *lockfile.Server, code lockfile.Code) *lockfile.Server {
	if pin == nil || !lockfile.Same(pin.Config, code.Config) || pin.Program != code.Program {
		return nil
	}
	return pin
}

// setLock checks the server again, against a new lock file.
func (s *server) setLock(lock *lockfile.Lock) {
	var pin *lockfile.Server
	if found, pinned := lock.Servers[s.Name]; pinned {
		pin = &found
	}
	s.mu.Lock()
	if s.locked && lockfile.Same(pin, s.pin) {
		s.mu.Unlock()
		return
	}
	s.locked, s.pin, s.accepted, s.acceptedCode = true, pin, lockfile.Offer{}, false
	s.wake()
	l := s.link
	s.mu.Unlock()
	switch {
	case l == nil:
	case s.isRepinned():
		l.end(errRepinned)
	default:
		s.checkTools()
	}
}

func (s *server) isRepinned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.locked && !s.acceptedCode && s.installed != nil && (s.pin == nil || s.pin.Code.Diff(*s.installed) != "")
}

// admit returns once the server's configuration, files and packages are those that were accepted. Nothing is
// installed for a configuration that was not.
func (s *server) admit(ctx context.Context) error {
	for {
		s.mu.Lock()
		pin, free, installed, changed := s.pin, !s.locked || s.acceptedCode, s.installed, s.changed
		s.mu.Unlock()
		var pinned lockfile.Code
		if pin != nil {
			pinned = pin.Code
		}
		code := s.Code
		if installed != nil && (free || pinned.Diff(*installed) == "") {
			return nil
		}
		if code.Packages = pinned.Packages; free || samePackages(pin, code) != nil {
			fetched, err := s.Host.Install(ctx, samePackages(pin, code))
			if err != nil {
				return err
			}
			if code.Packages = fetched.Packages; free || pinned.Diff(code) == "" {
				s.mu.Lock()
				s.installed = &code
				s.mu.Unlock()
				s.hold("", "", nil)
				return nil
			}
		}
		what := "its configuration, files or packages are not those that were pinned"
		if pin == nil {
			what = "it is not in the lock file"
		}
		s.mu.Lock()
		if changed == s.changed { // else the lock file has changed meanwhile
			s.state, s.installed, s.problem = held, nil, what+", and it is held back until a person accepts that"
			s.wake()
			changed = s.changed
		}
		s.mu.Unlock()
		s.session.announce()
		s.hold(what, pinned.Diff(code), func() { s.acceptedCode = true })
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		s.enter(starting, nil, "")
	}
}

// hold reports a difference, and asks a person about it in place of any earlier one. With a yes, accept is called
// under the lock. An empty difference only withdraws the question.
func (s *server) hold(what, difference string, accept func()) {
	s.mu.Lock()
	if difference == s.asked && difference != "" {
		s.mu.Unlock()
		return
	}
	if s.withdraw != nil {
		s.withdraw()
	}
	ctx, cancel := context.WithCancel(s.session.client.ctx)
	isNews := difference != s.told
	s.asked, s.told, s.withdraw = difference, difference, cancel
	s.mu.Unlock()
	if difference == "" {
		return
	}
	if isNews {
		_ = s.Host.Record("mcp.held", map[string]any{"reason": what, "difference": difference}) // it is held either way
		s.tell("%s, so that is held back. Accept it with \"caisson mcp pin\", or for this session with \"caisson approvals\":\n%.8000s", what, difference)
		if s.raise(alert.ToolChanged, "an MCP server is not as it was accepted", what) != nil {
			return
		}
	}
	s.session.work.Go(func() {
		err := s.Host.Ask(ctx, Question{
			Rule: "the lock file", Summary: fmt.Sprintf("accepting a change of the MCP server %s", s.Name), Scope: rand.Text(),
			Head: fmt.Sprintf("%s: %s. A yes accepts this difference until the client leaves.\n", s.Name, what), Body: []byte(difference),
		})
		s.mu.Lock()
		if ctx.Err() != nil {
			err = errors.New("it was withdrawn")
		} else {
			s.asked = ""
		}
		if err == nil {
			accept()
			s.wake()
		}
		isRunning := s.link != nil
		s.mu.Unlock()
		if err == nil && isRunning {
			s.checkTools()
		}
	})
}
