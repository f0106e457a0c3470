package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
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
	// Used is the share of what the target allows; above 1 it is missed.
	Used float64 `json:"used,omitempty"`
	Note string  `json:"note,omitempty"`

	// tailOf names the measure whose 99th percentile this one judges.
	tailOf string
	// needs says why it has no samples, if it can have none.
	needs string
	// bound returns the most that is allowed, or with isRate the least.
	bound  func(baseline float64) float64
	isRate bool
}

func (m Measure) source() string { return cmp.Or(m.tailOf, m.Name) }

func (m Measure) atMostTimes(ratio float64, baseline string) Measure {
	m.Baseline, m.Target = baseline, fmt.Sprintf("%v x %s", ratio, baseline)
	m.bound = func(baseline float64) float64 { return ratio * baseline }
	return m
}

func (m Measure) atLeastTimes(ratio float64, baseline string) Measure {
	m.isRate = true
	return m.atMostTimes(ratio, baseline)
}

func (m Measure) atMost(value float64) Measure {
	m.Target, m.bound = strings.TrimSpace(fmt.Sprintf("%v %s", value, m.Unit)), func(float64) float64 { return value }
	return m
}

func (m Measure) atLeastRate(value float64) Measure {
	m.isRate = true
	return m.atMost(value)
}

func (m Measure) addsAtMost(value float64, baseline string) Measure {
	m.Baseline, m.Target = baseline, fmt.Sprintf("%s + %v %s", baseline, value, m.Unit)
	m.bound = func(baseline float64) float64 { return baseline + value }
	return m
}

// atLeast is for a rate, which must reach the value or the ratio, whichever is less.
func (m Measure) atLeast(value, ratio float64, baseline string) Measure {
	m.Baseline, m.Target, m.isRate = baseline, fmt.Sprintf("%v %s or %v x %s", value, m.Unit, ratio, baseline), true
	m.bound = func(baseline float64) float64 { return min(value, ratio*baseline) }
	return m
}

func (m *Measure) judge(baseline float64) {
	value := m.P50
	if m.tailOf != "" {
		value = m.P99
	}
	if baseline > 0 {
		m.Ratio = value / baseline
	}
	cost, allowed := value, m.bound(baseline)
	if m.isRate {
		cost, allowed = allowed, cost
	}
	if m.Met = new(cost <= allowed); allowed > 0 {
		m.Used = cost / allowed
	}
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
			m.judge((*r)[i].P50)
		} else if m.Baseline == "" && m.bound != nil {
			m.judge(0)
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
