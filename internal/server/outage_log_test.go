package server

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestOnlyTheLinesOfAnOutageAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written strings.Builder
		log, away := limitOutages(slog.New(slog.NewTextHandler(&written, nil))), fault.New(fault.Unavailable, "the database is unavailable")
		const many = outageLines + 7
		for i := range many {
			log.With("sandbox", i).Error("away", "error", away)
			log.Error("slow", "error", context.DeadlineExceeded)
			log.Error("other", "error", errors.New("a bug"))
			log.Error("promised", "reference", i, "error", context.DeadlineExceeded)
		}
		time.Sleep(outageWindow)
		log.Error("away", "error", away)
		for text, want := range map[string]int{"msg=away": outageLines + 1, "msg=slow": outageLines, "msg=other": many, "msg=promised": many, "left_out=7": 1} {
			if got := strings.Count(written.String(), text); got != want {
				t.Errorf("the log has %s %d times, want %d", text, got, want)
			}
		}
	})
}
