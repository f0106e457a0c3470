//go:build cluster

package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

func printHead(title string, columns ...string) {
	fmt.Printf("\n%s\n\n", title)
	printRow(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// percentile is by nearest rank, so it is always a value that was measured.
func percentile(samples []time.Duration, p float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(p*float64(len(samples))))-1]
}
