package policy

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSizesReadBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]Size{1, KiB, 1e6, MiB, 1e9, GiB, TiB}).Draw(t, "unit")
		size := unit * Size(rapid.Int64Range(0, math.MaxInt64/int64(unit)).Draw(t, "count"))
		if got, err := ParseSize(size.String()); err != nil || got != size {
			t.Fatalf("%d is written %v, and read as %d, %v", size, size, got, err)
		}
	})
}

func TestDurationsReadBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]time.Duration{1, time.Millisecond, time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour}).Draw(t, "unit")
		duration := unit * time.Duration(rapid.Int64Range(0, math.MaxInt64/int64(unit)).Draw(t, "count"))
		if got, err := ParseDuration(FormatDuration(duration)); err != nil || got != duration {
			t.Fatalf("%v is written %s, and read as %v, %v", duration, FormatDuration(duration), got, err)
		}
	})
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"512MiB": 512 * MiB, "512Mi": 512 * MiB, " 2 gib ": 2 * GiB, "2GB": 2e9, "2g": 2e9, "0.5GiB": 512 * MiB, "4096": 4096,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%q is read as %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "GiB", "-1GiB", "1,5GiB", "1.2.3MB", "1 024MiB", "2 cows", "8EiB", "99999999999TiB", "NaN"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q is read as %d", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "0.5": time.Second / 2, " 1h30m ": 90 * time.Minute, "1.5d": 36 * time.Hour,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q is read as %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "d", "soon", "1,5h", "1:30", "NaN", "Inf", "1e10", "200000d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}
