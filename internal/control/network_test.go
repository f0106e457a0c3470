package control

import "testing"

// The gateway carries nothing that it could not record.
func TestN6PastItsShareOfTheLogASandboxCanOnlyCloseConnections(t *testing.T) {
	s := &supervisor{control: auditedControl(t), entry: new(entry)}
	s.entry.logged.Store(int64(maxLogged) - recordOverhead)
	for _, step := range []struct {
		action   string
		recorded bool
	}{{"egress.connect", true}, {"egress.connect", false}, {"egress.request", false}, {"egress.close", true}} {
		if err := s.Record(step.action, map[string]any{}); (err == nil) != step.recorded {
			t.Errorf("%s: got %v, want it recorded: %v", step.action, err, step.recorded)
		}
	}
}
