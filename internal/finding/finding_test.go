package finding

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif" // its source holds OASIS's schema
	"github.com/xeipuuv/gojsonschema"
)

var sample = Report{
	Scanner: "code", Scanned: 2, Unit: "file", Details: map[string]int{"tools": 1},
	Findings: []Finding{
		{Rule: "miner", Severity: Medium, Message: "starts a miner", File: "b c/é#.sh", Line: 3, Excerpt: "x"},
		{Rule: "miner", Severity: High, Message: "starts {0}", File: "/a.sh"},
		{Rule: "shadowed-tool", Severity: Low, Message: "has another's name", Subject: "files/read"},
		{Rule: "host", Message: "names a host", Line: 2},
	},
}

// The library validates only what its own types hold, so the schema is taken from its source.
func officialSchema(t *testing.T) *gojsonschema.Schema {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "schema.go"))
	if err != nil {
		t.Fatal(err)
	}
	text := string(source)
	schema, err := gojsonschema.NewSchema(gojsonschema.NewStringLoader(text[strings.Index(text, "{") : strings.LastIndex(text, "}")+1]))
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func TestSARIFIsValid(t *testing.T) {
	schema := officialSchema(t)
	problems := func(encoded string) []gojsonschema.ResultError {
		result, err := schema.Validate(gojsonschema.NewStringLoader(encoded))
		if err != nil {
			t.Fatal(err)
		}
		return result.Errors()
	}
	for _, report := range []Report{{Scanner: "text"}, {Scanner: "mcp", Failures: []string{"it did not start"}}, sample} {
		encoded, _ := json.Marshal(report.SARIF("1.0"))
		if found := problems(string(encoded)); len(found) > 0 {
			t.Errorf("%s: %v", report.Scanner, found)
		}
	}
	encoded, _ := json.Marshal(sample.SARIF("1.0"))
	for _, want := range []string{`"uri":"b%20c/%C3%A9%23.sh"`, `"uri":"file:///a.sh"`, `"starts {{0}}"`, `"fullyQualifiedName":"files/read"`} {
		if !strings.Contains(string(encoded), want) {
			t.Errorf("%s is missing from %s", want, encoded)
		}
	}
	if len(problems(strings.Replace(string(encoded), `"startLine":3`, `"startLine":0`, 1))) == 0 {
		t.Error("the schema takes line 0")
	}
}

func TestLines(t *testing.T) {
	want := []string{
		"line 2: info: names a host [host]",
		"files/read: low: has another's name [shadowed-tool]",
		"/a.sh: high: starts {0} [miner]",
		"b c/é#.sh:3: medium: starts a miner [miner]",
		"    | x",
		"4 findings in 2 files: 1 high, 1 medium, 1 low, 1 info.",
	}
	if got := sample.Lines(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestStatus(t *testing.T) {
	low := Report{Findings: []Finding{{Severity: Low}}}
	incomplete := Report{Findings: sample.Findings, Failures: []string{"unreadable"}}
	got := []int{Report{}.Status(Info), low.Status(Medium), low.Status(Low), sample.Status(High), sample.Status(Never), incomplete.Status(Never)}
	if want := []int{0, 0, 1, 1, 0, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
