package admin

import (
	"encoding/csv"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

func (d door) teamUsage(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var query control.UsageQuery
	format := "json"
	err := readQuery(r, []parameter{
		{"team", &query.Team}, {"from", &query.From}, {"to", &query.To}, {"per", &query.Per}, {"principals", &query.Principals}, {"format", &format},
	})
	if err != nil {
		return nil, err
	}
	if format != "json" && format != "csv" {
		return nil, fault.New(fault.Invalid, "the format is json or csv, not %.64q", format)
	}
	rows, err := d.Control.TeamUsage(r.Context(), by, query)
	if err != nil || format == "json" {
		return rows, err
	}
	var table strings.Builder
	err = WriteUsageCSV(&table, rows)
	return httpio.File{Name: "usage.csv", Type: "text/csv; charset=utf-8", Reader: strings.NewReader(table.String())}, err
}

// WriteUsageCSV writes usage with the names that its JSON has.
func WriteUsageCSV(to io.Writer, rows []control.TeamUsage) error {
	number := func(amount float64) string { return strconv.FormatFloat(amount, 'f', -1, 64) }
	moment := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.Format(time.RFC3339)
	}
	table := [][]string{{"team", "principal", "from", "to", "sandboxSeconds", "cpuSeconds", "memoryGiBSeconds", "reservedGiBSeconds", "egressBytes"}}
	for _, row := range rows {
		table = append(table, []string{
			textCell(row.Team), textCell(row.Principal), moment(row.From), moment(row.To), number(row.SandboxSeconds), number(row.CPUSeconds),
			number(row.MemoryGiBSeconds), number(row.ReservedGiBSeconds), strconv.FormatInt(row.EgressBytes, 10),
		})
	}
	return csv.NewWriter(to).WriteAll(table)
}

// textCell keeps a spreadsheet from taking a name for a formula or a number, also where
// it splits cells at semicolons.
func textCell(name string) string {
	parts := strings.Split(name, ";")
	for i, part := range parts {
		if first, _ := utf8.DecodeRuneInString(part); part != "" && !unicode.IsLetter(first) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
