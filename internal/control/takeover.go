package control

import (
	"runtime"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

func (c *Control) takeOver(inherited []store.Sandbox) {
	var wanted []*entry
	var ids []string
	for _, record := range inherited {
		record.Profile = c.policy.Current(record.Profile)
		if last := record.StartedAt.Add(record.Profile.Limits.Lifetime); record.EndAt.After(last) {
			record.EndAt = last
		}
		e := &entry{record: record}
		c.live.Store(record.ID, e)
		if !time.Now().Before(record.EndAt) {
			c.ended(record.ID, node.End{Cause: node.OutOfTime, At: record.EndAt})
		} else if isOneShot(record) {
			c.ended(record.ID, node.End{Cause: node.Shutdown, At: time.Now()}) // the watchdog has ended it
		} else if err := c.policy.Permits(record.Profile); err != nil {
			c.log.Warn("a sandbox does not resume", "sandbox", record.ID, "reason", err)
			c.ended(record.ID, node.End{Cause: node.PolicyChange, At: time.Now()})
		} else {
			wanted, ids = append(wanted, e), append(ids, record.ID)
		}
	}
	c.node.Recover(ids)

	var resuming sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	for i, e := range wanted {
		slots <- struct{}{}
		resuming.Go(func() {
			defer func() { <-slots }()
			if err := c.resume(e); err != nil {
				c.log.Error("a sandbox was lost", "sandbox", ids[i], "error", err)
				c.ended(ids[i], node.End{Cause: node.Lost, At: time.Now()})
			}
		})
	}
	resuming.Wait()
}

func (c *Control) resume(e *entry) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := c.record(eventOf(e.record, "sandbox.resume", audit.Details{"epoch": c.epoch})); err != nil {
		return err
	}
	network, err := c.reopenNetwork(e)
	if err != nil {
		// Its state is worth more than its network, which its owner can ask for again.
		c.log.Warn("a sandbox resumes with no network", "sandbox", e.record.ID, "reason", err)
		e.asked.Network = policy.NetworkRequest{NoInternet: true}
		if network, err = c.resolveNetwork(e, e.asked.Network); err != nil {
			return err
		}
	}
	return c.node.Resume(c.specOf(e, network), e.record.EndAt)
}

// reopenNetwork asks today's policy for what the sandbox had.
func (c *Control) reopenNetwork(e *entry) (_ *policy.Network, err error) {
	if e.asked, err = c.openAsked(e.record); err != nil {
		return nil, err
	}
	if err := c.openTape(e, nil); err != nil {
		return nil, err
	}
	if e.recorder != nil {
		if err := e.recorder.Continue(e.asked.Scrub...); err != nil {
			return nil, err
		}
	}
	return c.resolveNetwork(e, e.asked.Network)
}
