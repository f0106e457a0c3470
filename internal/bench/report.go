package bench

import (
	"fmt"
	"math"
	"slices"
)

// Measure is one line of a report.
type Measure struct {
	Name    string  `json:"name"`
	Unit    string  `json:"unit"`
	Samples int     `json:"samples"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`

	// Baseline names the measure that Ratio is in terms of.
	Baseline string  `json:"baseline,omitempty"`
	Ratio    float64 `json:"ratio,omitempty"`
	Target   string  `json:"target,omitempty"`
	Met      *bool   `json:"met,omitempty"`
	Note     string  `json:"note,omitempty"`

	meets func(p50, baseline float64) bool
}

func (m Measure) atMostTimes(ratio float64, baseline string) Measure {
	m.Baseline, m.Target = baseline, fmt.Sprintf("%v x %s", ratio, baseline)
	m.meets = func(p50, baseline float64) bool { return p50 <= ratio*baseline }
	return m
}

func (m Measure) atMost(value float64) Measure {
	m.Target, m.meets = fmt.Sprintf("%v %s", value, m.Unit), func(p50, _ float64) bool { return p50 <= value }
	return m
}

func (m Measure) atLeastRate(value float64) Measure {
	m.Target, m.meets = fmt.Sprintf("%v %s", value, m.Unit), func(p50, _ float64) bool { return p50 >= value }
	return m
}

func (m Measure) addsAtMost(value float64, baseline string) Measure {
	m.Baseline, m.Target = baseline, fmt.Sprintf("%s + %v %s", baseline, value, m.Unit)
	m.meets = func(p50, baseline float64) bool { return p50 <= baseline+value }
	return m
}

// atLeast is for a rate, which must reach the value or the ratio, whichever is less.
func (m Measure) atLeast(value, ratio float64, baseline string) Measure {
	m.Baseline, m.Target = baseline, fmt.Sprintf("%v %s or %v x %s", value, m.Unit, ratio, baseline)
	m.meets = func(p50, baseline float64) bool { return p50 >= min(value, ratio*baseline) }
	return m
}

// Report is the result of a run.
type Report []Measure

// percentile is by nearest rank, so it is always a value that was measured.
func percentile(sorted []float64, p float64) float64 {
	return sorted[max(int(math.Ceil(p*float64(len(sorted))))-1, 0)]
}

func (r *Report) add(m Measure, samples []float64) {
	if m.Samples = len(samples); m.Samples > 0 {
		sorted := slices.Sorted(slices.Values(samples))
		m.P50, m.P99 = percentile(sorted, 0.5), percentile(sorted, 0.99)
		i := slices.IndexFunc(*r, func(other Measure) bool { return other.Name == m.Baseline && other.Samples > 0 })
		if i >= 0 {
			m.Ratio, m.Met = m.P50/(*r)[i].P50, new(m.meets(m.P50, (*r)[i].P50))
		} else if m.Baseline == "" && m.meets != nil {
			m.Met = new(m.meets(m.P50, 0))
		}
	}
	*r = append(*r, m)
}

// Table returns the report as rows of text.
func (r Report) Table() [][]string {
	rows := [][]string{{"MEASURE", "P50", "P99", "N", "RATIO", "TARGET", "", ""}}
	for _, m := range r {
		row := []string{m.Name, "-", "-", fmt.Sprint(m.Samples), "", m.Target, "", m.Note}
		if m.Samples > 0 {
			row[1], row[2] = fmt.Sprintf("%.2f %s", m.P50, m.Unit), fmt.Sprintf("%.2f %s", m.P99, m.Unit)
		}
		if m.Ratio > 0 {
			row[4] = fmt.Sprintf("%.3f", m.Ratio)
		}
		if m.Met != nil {
			row[6] = map[bool]string{true: "met", false: "MISSED"}[*m.Met]
		}
		rows = append(rows, row)
	}
	return rows
}
