package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

var (
	callName    = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,63}$`)
	factorRange = bounds[float64]{1, 1_000_000}
	askingRange = bounds[int]{1, 1_000_000_000}
	periodRange = bounds[time.Duration]{100 * time.Millisecond, 365 * 24 * time.Hour}
)

// Alerts are the settings that all profiles' alerts share.
type Alerts struct {
	Webhook string
	Drift   alert.Drift
}

func (a *Alerts) reader() reader {
	return fields(map[string]reader{
		"webhook": scalar(&a.Webhook, urlWith("https", "http")),
		"drift": fields(map[string]reader{
			"learn":  scalar(&a.Drift.Learn, periodRange.parse(ParseDuration)),
			"period": scalar(&a.Drift.Period, periodRange.parse(ParseDuration)),
		}),
	})
}

// AlertsOf returns the settings of a profile, or of the default one if there is none of that name.
func (p *Policy) AlertsOf(name string) (profile string, settings alert.Settings) {
	for _, name := range []string{name, p.defaultProfile, Standard} {
		if found, known := p.profiles[name]; known {
			return name, found.Alerts
		}
	}
	return "", settings
}

// checkAlerts refuses an action that would do nothing.
func (p *Policy) checkAlerts() error {
	for _, profile := range p.Profiles() {
		if profile.Alerts.OnlyCalls != nil && profile.Trace != TraceAll {
			return &lineError{profile.alertsLine, fmt.Sprintf("profiles.%s.alerts.syscall.only needs \"trace: all\" in that profile", profile.Name)}
		}
		if p.Alerts.Webhook == "" && slices.ContainsFunc(alert.Kinds, func(kind alert.Kind) bool { return profile.Alerts.ActionFor(kind) == alert.Webhook }) {
			return &lineError{profile.alertsLine, fmt.Sprintf("profiles.%s.alerts: the action webhook needs an address in alerts.webhook, at the top of the file", profile.Name)}
		}
	}
	return nil
}

func parseAlertAction(text string) (alert.Action, error) {
	if !slices.Contains(alert.Actions, alert.Action(text)) {
		return "", fmt.Errorf("%q is none of off, record, webhook, pause and kill", text)
	}
	return alert.Action(text), nil
}

func parseCallName(text string) (string, error) {
	if !callName.MatchString(text) {
		return "", fmt.Errorf("%q is not the name of a system call, such as ptrace", text)
	}
	return text, nil
}

func parseFactor(text string) (float64, error) {
	factor, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number such as 3 or 1.5", text)
	}
	return factor, factorRange.check(factor)
}

// actionOr reads an action alone, or else keys.
func actionOr(action reader, keys map[string]reader) reader {
	return func(v value) error {
		if v.node.Kind == yaml.ScalarNode && !v.isNull() {
			return action(v)
		}
		return fields(keys)(v)
	}
}

func (p *Profile) readAlerts(v value) error {
	s := &p.Alerts
	s.Actions, p.alertsLine = map[alert.Kind]alert.Action{}, v.node.Line
	settings := map[alert.Kind]map[string]reader{
		alert.Syscall:           {"expected": list(&s.ExpectedCalls, parseCallName), "only": list(&s.OnlyCalls, parseCallName)},
		alert.DeniedDestination: {"expected": list(&s.ExpectedDenials, netaddr.ParsePattern)},
		alert.UnexpectedWrite:   {"expected": list(&s.ExpectedPaths, alert.ParsePathPattern), "watched": list(&s.WatchedPaths, alert.ParsePathPattern)},
		alert.Deadline:          {"within": scalar(&s.DeadlineWithin, periodRange.parse(ParseDuration))},
		alert.Mining:            {"cpus": scalar(&s.MiningCPUs, ParseCPUs), "for": scalar(&s.MiningFor, periodRange.parse(ParseDuration))},
		alert.NewEndpoint:       {"expected": list(&s.ExpectedEndpoints, netaddr.ParsePattern)},
		alert.GrowingVolume: {"factor": scalar(&s.Volume.Factor, parseFactor), "least": scalar(&s.Volume.Least, func(text string) (int64, error) {
			size, err := outputRange.parse(ParseSize)(text)
			return int64(size), err
		})},
		alert.GrowingPermissions: {"factor": scalar(&s.Permissions.Factor, parseFactor), "least": scalar(&s.Permissions.Least, func(text string) (int64, error) {
			count, err := askingRange.parse(parseCount)(text)
			return int64(count), err
		})},
	}
	kinds := map[string]reader{"default": scalar(&s.Default, parseAlertAction)}
	for _, kind := range alert.Kinds {
		keys := settings[kind]
		if keys == nil {
			keys = map[string]reader{}
		}
		keys["action"] = func(v value) error {
			var action alert.Action
			err := scalar(&action, parseAlertAction)(v)
			s.Actions[kind] = action
			return err
		}
		kinds[string(kind)] = actionOr(keys["action"], keys)
	}
	return actionOr(kinds["default"], kinds)(v)
}
