package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// logFlags describe a server's log, which goes to stderr.
type logFlags struct{ format, level string }

func (l *logFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&l.format, "log-format", cmp.Or(os.Getenv("CAISSON_LOG_FORMAT"), "text"), "the log's `format`: text or json (also $CAISSON_LOG_FORMAT)")
	flags.StringVar(&l.level, "log-level", cmp.Or(os.Getenv("CAISSON_LOG_LEVEL"), "info"),
		"the least `level` to log: debug, which has each request, info, warn or error (also $CAISSON_LOG_LEVEL)")
}

func (l *logFlags) isJSON() bool { return l.format == "json" }

func (l *logFlags) open() (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(l.level)) != nil {
		return nil, fmt.Errorf("the log's level is debug, info, warn or error, not %q", l.level)
	}
	switch options := (&slog.HandlerOptions{Level: level}); l.format {
	case "text":
		return slog.New(telemetry.WithIDs(slog.NewTextHandler(os.Stderr, options))), nil
	case "json":
		return slog.New(telemetry.WithIDs(slog.NewJSONHandler(os.Stderr, options))), nil
	}
	return nil, fmt.Errorf("the log's format is text or json, not %q", l.format)
}
