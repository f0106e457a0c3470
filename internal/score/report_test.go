package score

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestTheWeightsAddUpTo100AndAreTheDocumentedOnes(t *testing.T) {
	manual, err := os.ReadFile("../../docs/verify.md")
	testmain.Must(t, err)
	sum := 0
	for _, control := range Controls {
		sum += control.Weight
		if row := fmt.Sprintf("\n| %s | %d |", control.ID, control.Weight); !strings.Contains(string(manual), row) {
			t.Errorf("docs/verify.md lacks %q", row)
		}
	}
	if sum != 100 {
		t.Errorf("they add up to %d", sum)
	}
}

func TestControlsAreChosenByIDOrGroup(t *testing.T) {
	chosen, err := Choose([]string{"a", " B1", "A2"})
	testmain.Must(t, err)
	var ids string
	for _, control := range chosen {
		ids += control.ID
	}
	if ids != "B1A1A2" {
		t.Errorf("got %s", ids)
	}
	for _, name := range []string{"", "B7", "Z", "B1B2"} {
		if _, err := Choose([]string{"B1", name}); err == nil {
			t.Errorf("%q was taken", name)
		}
	}
}

func perfect() (r Report) {
	for _, control := range Controls {
		r.Lines = append(r.Lines, Line{Control: control, Status: Pass, Points: float64(control.Weight)})
	}
	return r
}

func TestTheScore(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*Report)
		score   int
		partial bool
	}{
		"is 100 at best":             {func(*Report) {}, 100, false},
		"is rounded down":            {func(r *Report) { r.Lines[1].Points -= 0.25 }, 99, false},
		"is capped with no boundary": {func(r *Report) { r.Lines[0].Status, r.Lines[0].Points = Fail, 0 }, withoutBoundary, false},
		"is a share of those chosen": {func(r *Report) { r.Lines, r.Lines[1].Points = r.Lines[1:2], 1 }, 50, true},
		"is 0 with nothing to earn":  {func(r *Report) { r.Lines = []Line{{Status: NotChecked}} }, 0, true},
	} {
		r := perfect()
		c.change(&r)
		if r.Total(); r.Score != c.score || r.Partial != c.partial {
			t.Errorf("%s: got %d, partial %v", name, r.Score, r.Partial)
		}
	}
}

func TestOthersTextStaysTextInThePage(t *testing.T) {
	const hostile = "\"><script src=//x></script>\u202e"
	r := Report{
		Host: hostile, Profile: hostile, Tier: hostile, Boundary: hostile, Runtime: hostile, Caisson: hostile, Policy: Policy{hostile, hostile}, Notes: []string{hostile},
		Lines: []Line{
			{Control: Control{hostile, hostile, hostile, 1}, Status: hostile, Fix: hostile, Checks: []Check{{Text: hostile}}},
			{Status: Pass, Method: FromSettings},
		},
	}
	var page strings.Builder
	testmain.Must(t, r.WriteHTML(&page))
	if strings.Contains(page.String(), "<script") {
		t.Errorf("the page has a script:\n%s", &page)
	}
	for _, wanted := range []string{`<bdi>&#34;&gt;&lt;script src=//x&gt;&lt;/script&gt;\u202e</bdi>`, "pass (settings only)"} {
		if !strings.Contains(page.String(), wanted) {
			t.Errorf("the page lacks %s", wanted)
		}
	}
}
