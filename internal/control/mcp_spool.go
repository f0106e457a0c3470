package control

import (
	"errors"
	"io"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// maxSpooled is for the archives of all of a team's sessions and inspections.
const maxSpooled = 8 * policy.GiB

// SpoolMCP takes in the archive of one of a caller's plans, which must be closed even after an error.
func (c *Control) SpoolMCP(by Principal, from io.Reader, plan *launch.Plan) (err error) {
	if err := c.require(by, Agent, "using MCP servers"); err != nil {
		return err
	}
	if err := c.mcp.reserve(by.Team, plan); err != nil {
		return err
	}
	if plan.Files, err = launch.NewSpoolFile(c.mcpCache()); err != nil {
		return err
	}
	if _, err = io.CopyN(plan.Files, from, plan.Size); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fault.New(fault.Invalid, "the request's body did not arrive whole")
	}
	return err
}

// reserve counts a plan's archive against a team until the plan is closed.
func (s *mcpState) reserve(team string, plan *launch.Plan) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := plan.Size
	if size > int64(maxSpooled)-s.spooled[team] {
		return fault.New(fault.Busy, "the files of team %s's MCP servers would take more than %v of the server's disk, which is the limit: end a session, or name smaller folders",
			team, maxSpooled)
	}
	if s.spooled == nil {
		s.spooled = map[string]int64{}
	}
	s.spooled[team] += size
	plan.Release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.spooled[team] -= size; s.spooled[team] == 0 {
			delete(s.spooled, team)
		}
	})
	return nil
}
