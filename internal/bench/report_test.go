package bench

import (
	"slices"
	"strings"
	"testing"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var samples []float64
	for count := 1; count <= 400; count++ {
		samples = slices.Insert(samples, 0, float64(count))
		var r Report
		r.add(Measure{}, samples)
		if m := r[0]; m.Samples != count || m.P50 != float64((count+1)/2) || m.P99 != float64((99*count+99)/100) {
			t.Fatalf("the numbers 1 to %d gave %+v", count, m)
		}
		if samples[0] != float64(count) {
			t.Fatal("the caller's samples were sorted")
		}
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		measure Measure
		samples []float64
		want    string // the row after its name
	}{
		{Measure{Unit: "ms"}.atMostTimes(0.25, "cold"), []float64{1, 20, 900}, "20.00 ms|900.00 ms|3|0.250|0.25 x cold|met|"},
		{Measure{Unit: "ms"}.atMostTimes(0.25, "cold"), []float64{20.4}, "20.40 ms|20.40 ms|1|0.255|0.25 x cold|MISSED|"},
		{Measure{Unit: "MiB"}.atMost(25), []float64{25}, "25.00 MiB|25.00 MiB|1||25 MiB|met|"},
		{Measure{Unit: "MiB"}.atMost(25), []float64{26}, "26.00 MiB|26.00 MiB|1||25 MiB|MISSED|"},
		{Measure{Unit: "ms"}.addsAtMost(2, "cold"), []float64{82.4}, "82.40 ms|82.40 ms|1|1.030|cold + 2 ms|MISSED|"},
		{Measure{Unit: "MB/s"}.atLeast(200, 0.25, "cold"), []float64{20}, "20.00 MB/s|20.00 MB/s|1|0.250|200 MB/s or 0.25 x cold|met|"},
		{Measure{Unit: "MB/s"}.atLeast(30, 0.5, "cold"), []float64{28}, "28.00 MB/s|28.00 MB/s|1|0.350|30 MB/s or 0.5 x cold|MISSED|"},
		{Measure{Unit: "ms", tailOf: "x"}.atMostTimes(0.3, "cold"), []float64{1, 2, 40}, "2.00 ms|40.00 ms|3|0.500|0.3 x cold|MISSED|"},
		{Measure{Unit: "/s"}.atLeastTimes(0.8, "cold"), []float64{60}, "60.00 /s|60.00 /s|1|0.750|0.8 x cold|MISSED|"},
		{Measure{Unit: "/s"}.atLeastTimes(0.8, "cold"), []float64{72}, "72.00 /s|72.00 /s|1|0.900|0.8 x cold|met|"},
		{Measure{}.atMost(0), []float64{1}, "1.00 |1.00 |1||0|MISSED|"},
		// What was not measured has no verdict.
		{Measure{Unit: "ms"}.atMostTimes(0.5, "absent"), []float64{0.1}, "0.10 ms|0.10 ms|1||0.5 x absent||"},
		{Measure{Unit: "ms", Note: "why"}.atMostTimes(0.5, "cold"), nil, "-|-|0||0.5 x cold||why"},
	} {
		var r Report
		r.add(Measure{Name: "cold"}, []float64{70, 80, 500})
		r.add(Measure{Name: "absent"}, nil)
		r.add(c.measure, c.samples)
		if got := strings.Join(r.Table()[3][1:], "|"); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
