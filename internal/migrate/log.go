package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// moveLog ends the machine's log with a record of the move, which the machine's own lacks.
func (m *migration) moveLog(ctx context.Context) error {
	details := audit.Details{}
	for _, count := range m.report.Moved {
		details[count.What] = count.Number
	}
	if err := m.from.log.Record(audit.Event{Action: "server.migrate", Team: control.DefaultTeam, Details: details}); err != nil {
		return err
	}
	copied, err := audit.Import(ctx, m.store.DB(), m.from.log)
	if err != nil {
		return err
	}
	// The first checkpoint in the storage is a front's to put there: it marks the storage as used.
	log, err := audit.OpenPostgres(ctx, m.store.DB(), audit.PostgresOptions{
		Options: m.from.logOptions(), Log: slog.New(slog.DiscardHandler),
		Put: func(context.Context, string, []byte) error { return nil },
		Get: func(context.Context, string) ([]byte, error) { return nil, fs.ErrNotExist },
	})
	if err != nil {
		return err
	}
	verdict, err := log.Verify(ctx, audit.Trust{Key: copied.Key, Checkpoint: copied.Note})
	if len(verdict.Problems) > 0 {
		err = fmt.Errorf("the copy does not verify: %s", verdict.Problems[0])
	}
	return errors.Join(err, log.Close())
}
