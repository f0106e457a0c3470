package control

// Waiting returns the IDs of a sandbox's approvals, so that its user can say what holds it up.
func (c *Control) Waiting(record Sandbox) (ids []string) {
	for _, p := range c.approvals.of(record.Team) {
		if p.Sandbox == record.ID {
			ids = append(ids, p.ID)
		}
	}
	return ids
}
