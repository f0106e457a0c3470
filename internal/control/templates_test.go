package control

import (
	"bufio"
	"context"
	"strings"
	"testing"
	"time"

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
	c := new(Control)
	c.inForce.Store(policy.Default())
	c.openTemplates(Config{DataDir: t.TempDir(), CacheDir: t.TempDir()})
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

func TestATeamsUploadsTakeTurns(t *testing.T) {
	c := withTemplates(t)
	var release func()
	take := func(ctx context.Context, team string) error {
		given, err := c.templates.uploadTurn(ctx, team)
		if err == nil && team == "one" {
			release = given
		}
		return err
	}
	for range parallelUploads {
		must(t, take(t.Context(), "one"))
	}
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if take(brief, "one") == nil {
		t.Error("one more did not wait")
	}
	must(t, take(t.Context(), "two"))
	release()
	must(t, take(t.Context(), "one"))
}

func TestNoLineOfABuildsLogIsTooLongToRead(t *testing.T) {
	log, err := withTemplates(t).templates.openLog("build")
	must(t, err)
	defer log.out.Close()
	if log.info(strings.Repeat("<", 100_000)); log.size == 0 || log.size >= bufio.MaxScanTokenSize {
		t.Errorf("the line takes %d bytes", log.size)
	}
}
