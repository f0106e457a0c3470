package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// durationFlag takes what the policy file does, bare seconds included.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return policy.FormatDuration(time.Duration(*d))
}

func (d *durationFlag) Set(text string) error {
	parsed, err := policy.ParseDuration(text)
	if err == nil && parsed <= 0 {
		return errors.New("it must be more than zero")
	}
	*d = durationFlag(parsed)
	return err
}

// envFlag collects NAME=VALUE, or NAME for this process's own value.
type envFlag map[string]string

func (e envFlag) Type() string   { return "NAME[=VALUE]" }
func (e envFlag) String() string { return "" }

func (e envFlag) Set(text string) error {
	name, value, given := strings.Cut(text, "=")
	if !given {
		if value, given = os.LookupEnv(name); !given {
			return fmt.Errorf("%s is not set here: give it as %[1]s=VALUE", name)
		}
	}
	e[name] = value
	return nil
}

// pairsFlag collects KEY=VALUE.
type pairsFlag map[string]string

func (p pairsFlag) Type() string   { return "KEY=VALUE" }
func (p pairsFlag) String() string { return "" }

func (p pairsFlag) Set(text string) error {
	key, value, given := strings.Cut(text, "=")
	if !given || key == "" {
		return errors.New("it must be KEY=VALUE")
	}
	if other, twice := p[key]; twice && other != value {
		return fmt.Errorf("%s is given twice", key)
	}
	p[key] = value
	return nil
}

// sizeFlag takes what the policy file does.
type sizeFlag policy.Size

func (s *sizeFlag) Type() string { return "size" }

func (s *sizeFlag) String() string {
	if *s == 0 {
		return ""
	}
	return policy.Size(*s).String()
}

func (s *sizeFlag) Set(text string) error {
	parsed, err := policy.ParseSize(text)
	if err == nil && parsed == 0 {
		return errors.New("it must be more than zero")
	}
	*s = sizeFlag(parsed)
	return err
}

func addGrantFlags(flags *pflag.FlagSet, grants *policy.OperatorGrants) {
	flags.StringSliceVar(&grants.Allow, "allow", nil, "let the code reach `HOST[:PORT]`, *.DOMAIN or a range of addresses")
	flags.StringSliceVar(&grants.AllowPrivate, "allow-private", nil, "as --allow, for a `HOST[:PORT]` that may resolve to a private address")
	flags.BoolVar(&grants.Packages, "allow-packages", false, "let the code read this host's pip, npm, apt and Go mirrors")
}

// momentFlag holds a time in RFC 3339's form.
type momentFlag string

func (m *momentFlag) Type() string { return "time" }

func (m *momentFlag) String() string { return string(*m) }

func (m *momentFlag) Set(text string) error {
	at, err := parseMoment(text, time.Local)
	*m = momentFlag(at.Format(time.RFC3339Nano))
	return err
}

// parseMoment reads a time, a date in a zone, or a duration ago.
func parseMoment(text string, zone *time.Location) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			return at, nil
		}
	}
	ago, err := policy.ParseDuration(text)
	if err != nil || ago < 0 {
		return time.Time{}, errors.New("give a duration such as 15m or 7d, a date such as 2026-01-31, or a time such as 2026-01-31T12:00:00Z")
	}
	return time.Now().Add(-ago), nil
}

// choices are the flags that travel as a new sandbox's metadata. A command need not have them all.
type choices struct {
	profile, tier, cpus, memory string
	record, replay              string
	private, deterministic      bool
}

// metadata has only those that were made.
func (c choices) metadata() map[string]string {
	made := map[string]string{
		control.ChoiceProfile: c.profile, control.ChoiceTier: c.tier, control.ChoiceCPUs: c.cpus, control.ChoiceMemory: c.memory,
		control.ChoiceRecord: c.record, control.ChoiceReplay: c.replay,
	}
	if c.private {
		made[control.ChoicePrivate] = "true"
	}
	if c.deterministic {
		made[control.ChoiceDeterministic] = "true"
	}
	maps.DeleteFunc(made, func(_, value string) bool { return value == "" })
	return made
}

// openInput opens a file that the user has named, which may be stdin.
func openInput(name string) (io.ReadCloser, error) {
	if name == standardStream {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(name)
}
