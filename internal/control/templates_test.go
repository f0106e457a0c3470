package control

import (
	"context"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

var must = testmain.Must

// withTemplates returns a control that has nothing else.
func withTemplates(t *testing.T) *Control {
	c := &Control{policy: policy.Default()}
	must(t, c.openTemplates(t.Context(), Config{DataDir: t.TempDir(), CacheDir: t.TempDir()}))
	t.Cleanup(c.closeTemplates)
	return c
}

func TestAFullQueueOfBuildsStopsNoCreate(t *testing.T) {
	c := withTemplates(t)
	for range maxUnderway {
		done, err := c.templates.begin(maxUnderway)
		must(t, err)
		t.Cleanup(done)
	}
	if _, err := c.templates.begin(maxUnderway); !fault.Is(err, fault.Busy) {
		t.Fatalf("one more gave %v", err)
	}
	_, err := c.shared(t.Context(), "key", "a template", func(context.Context, *image.Session) (template.Template, error) {
		return template.Template{}, nil
	})
	must(t, err)
}
