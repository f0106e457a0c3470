package control

// Waiting returns the IDs of a sandbox's approvals, so that its user can say what holds it up.
func (c *Control) Waiting(record Sandbox) []string { return c.waitingIn(record.Team, record.ID) }

func (c *Control) waitingIn(team, sandbox string) (ids []string) {
	for _, p := range c.approvals.of(team) {
		if p.Sandbox == sandbox {
			ids = append(ids, p.ID)
		}
	}
	return ids
}
