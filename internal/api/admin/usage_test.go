package admin

import (
	"encoding/csv"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestANameStaysTextInASpreadsheet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringOfN(rapid.RuneFrom([]rune(`=+-@ ";,1aé(`)), 1, 8, -1).Draw(t, "name")
		var written strings.Builder
		testmain.Must(t, WriteUsageCSV(&written, []control.TeamUsage{{Team: "data", Principal: name}}))
		table, err := csv.NewReader(strings.NewReader(written.String())).ReadAll()
		testmain.Must(t, err)
		cell := table[1][1]
		if strings.ReplaceAll(cell, "'", "") != name {
			t.Fatalf("%q became %q", name, cell)
		}
		for part := range strings.SplitSeq(cell, ";") {
			if part != "" && part[0] != '\'' && !unicode.IsLetter([]rune(part)[0]) {
				t.Fatalf("%q could be read as a formula or a number", cell)
			}
		}
	})
}
