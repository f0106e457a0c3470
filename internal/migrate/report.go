package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var (
	// accountedFor are the entries of a data directory that move, or that only its own processes need.
	accountedFor = []string{"audit", "cassettes", "keys", "snapshots", "templates", "volumes", "runs", "server.json", "server.lock", "listeners.json", "lost+found"}
	// reasons says why others stay.
	reasons = map[string]string{
		"workspaces":  "workspaces, which are copies of this machine's folders",
		"logins":      "this machine's logins to MCP servers",
		"verify.json": "the last result of \"caisson verify\", which is of this machine",
	}
)

func (m *migration) note(format string, args ...any) {
	m.report.Notes = append(m.report.Notes, fmt.Sprintf(format, args...))
}

func (m *migration) takeStock(ctx context.Context) error {
	count := func(what string, number int) { m.report.Moved = append(m.report.Moved, Count{what, int64(number)}) }
	teams, err := m.from.records.Teams(ctx)
	count("teams", len(teams))
	for _, table := range [][2]string{
		{"keys", "keys"}, {"sessions", "sessions"}, {"secrets", "secrets"}, {"usage_hours", "hours of usage"},
		{"baselines", "baselines"}, {"templates", "templates"}, {"template_builds", "builds"},
	} {
		rows, failure := m.from.records.Count(ctx, table[0])
		if _, missing := m.from.records.Key(ctx, control.OperatorKey); table[0] == "keys" && missing == nil {
			rows--
			m.report.Left = append(m.report.Left, "the operator key, which only this machine's command line used: use the admin key, and connect again to the sandboxes that it made")
		}
		count(table[1], rows)
		err = errors.Join(err, failure)
	}
	states := map[store.State]int{}
	for _, record := range m.from.sandboxes {
		states[record.State]++
	}
	for _, state := range []store.State{store.Running, store.Paused, store.Ended} {
		count(string(state)+" sandboxes", states[state])
	}
	count("snapshots", len(m.from.snapshots))
	count("volumes", len(m.from.volumes))
	var cassettes, replaced int
	err = errors.Join(err, m.eachCassette(ctx, func(library cassette.Library, _, name string) error {
		if cassettes++; exists(filepath.Join(library.Dir, name, cassette.PreviousFile)) {
			replaced++
		}
		return nil
	}))
	count("cassettes", cassettes)
	count("audit records", int(m.from.logSize))
	if replaced > 0 {
		m.report.Left = append(m.report.Left, fmt.Sprintf("the recordings that cassettes have replaced (%s): %d", cassette.PreviousFile, replaced))
	}
	if states[store.Running] > 0 {
		m.note("the running sandboxes go on once a worker is ready, and their deadlines do not wait for that")
	}
	return errors.Join(err, m.listLeft())
}

func (m *migration) listLeft() error {
	entries, err := os.ReadDir(m.From.Data)
	for _, entry := range entries {
		name := entry.Name()
		if slices.Contains(accountedFor, name) || strings.HasPrefix(name, filepath.Base(m.From.Database())) {
			continue
		}
		if why := reasons[name]; why != "" {
			name += ": " + why
		}
		m.report.Left = append(m.report.Left, name)
	}
	m.report.Left = append(m.report.Left, "the policy file and the TLS certificate: give the chart the same policy, without a file sink")
	return err
}
