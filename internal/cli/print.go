package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// printJSON prints a value in which others' text stays text.
func printJSON(value any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := os.Stdout.Write(printableJSON(encoded.String()))
	return err
}

// printTable prints rows in which others' text stays text.
func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func wholeSeconds(d time.Duration) string { return policy.FormatDuration(max(d, 0).Round(time.Second)) }

func countOf(count int, what string) string {
	if count != 1 {
		what += "s"
	}
	return fmt.Sprint(count, " ", what)
}

// printJSONLine prints a value that is one of a stream.
func printJSONLine(value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = os.Stdout.Write(printableJSON(string(encoded) + "\n"))
	}
	return err
}
