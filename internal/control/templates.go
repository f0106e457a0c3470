package control

import (
	"context"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/template"
)

type templates struct{}

func (c *Control) openTemplates(context.Context, Config) error { return nil }

func (c *Control) closeTemplates() {}

// resolveTemplate returns the template that a caller means by a name, with its image in the
// cache. A built-in one has only its name, and the node builds it.
func (c *Control) resolveTemplate(_ context.Context, _ Principal, name string) (template.Template, error) {
	if template.Check(name) != nil {
		return template.Template{}, fault.New(fault.NotFound, "template %.128q not found: this server has %s",
			name, strings.Join(template.Names(), " and "))
	}
	return template.Template{Name: name}, nil
}

// DeleteTemplate removes a template of the caller's team.
func (c *Control) DeleteTemplate(_ context.Context, _ Principal, name string) error {
	return fault.New(fault.NotFound, "template %.128q not found", name)
}
