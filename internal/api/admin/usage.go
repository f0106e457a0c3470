package admin

import (
	"cmp"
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
	for name, values := range r.URL.Query() {
		var err error
		switch value := values[0]; name {
		case "team":
			query.Team = value
		case "from":
			query.From, err = time.Parse(time.RFC3339, value)
		case "to":
			query.To, err = time.Parse(time.RFC3339, value)
		case "per":
			query.Per = value
		case "principals":
			query.Principals, err = strconv.ParseBool(cmp.Or(value, "true"))
		case "format":
			format = value
		default:
			return nil, fault.New(fault.Invalid, "there is no parameter %.64q: they are team, from, to, per, principals and format", name)
		}
		if err != nil || len(values) > 1 {
			return nil, fault.New(fault.Invalid, "%s cannot be %.64q: give each parameter once, and times as in 2026-01-31T12:00:00Z", name, values[0])
		}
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
