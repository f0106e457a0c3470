package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// restartSetting is one that a server copies at its start.
type restartSetting struct {
	key string
	// of returns a pointer to it.
	of func(*Policy) any
}

func fixed[T any](key string, of func(*Policy) *T) restartSetting {
	return restartSetting{key, func(p *Policy) any { return of(p) }}
}

var restartSettings = []restartSetting{
	fixed("audit", func(p *Policy) *Audit { return &p.Audit }),
	fixed("classifier", func(p *Policy) *Classifier { return &p.Classifier }),
	fixed("images.{max_size,max_files,cache_size,templates_size,build_timeout}", func(p *Policy) *ImageLimits { return &p.Images.limits }),
	fixed("network", func(p *Policy) *Outside { return &p.Outside }),
	fixed("runtimes", func(p *Policy) *Runtimes { return &p.Runtimes }),
	fixed("tiers", func(p *Policy) *Tiers { return &p.Tiers }),
}

// Replacing returns p as a server can take it without a restart, and the keys whose changes are left out.
func (p *Policy) Replacing(running *Policy) (_ *Policy, needRestart []string, _ error) {
	next := *p
	for _, setting := range restartSettings {
		if asked, kept := setting.of(&next), setting.of(running); !reflect.DeepEqual(asked, kept) {
			reflect.ValueOf(asked).Elem().Set(reflect.ValueOf(kept).Elem())
			needRestart = append(needRestart, setting.key)
		}
	}
	// A profile must not count on a sink or a classifier that is not there yet.
	if err := cmp.Or(next.checkSinks(), next.checkClassifier(value{node: new(yaml.Node)})); err != nil {
		return nil, nil, fmt.Errorf("its profiles depend on a change to %s, which takes a restart", strings.Join(needRestart, " and "))
	}
	return &next, needRestart, nil
}

// Running is Current for a sandbox that runs on. It keeps what its machine was set up with.
func (p *Policy) Running(given Profile) Profile {
	if _, known := p.profiles[given.Name]; !known {
		given.Egress = Egress{}
		return given
	}
	next := p.Current(given)
	next.Limits, next.Trace, next.HibernateAfter = given.Limits, given.Trace, given.HibernateAfter
	return next
}
