package policy

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes.
type Size int64

// Binary multiples of a byte.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// ParseSize reads a size such as 512MiB or 2GB.
func ParseSize(text string) (Size, error) {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))
	// The library drops commas, and so would read 1,5GiB as 15.
	if err != nil || bytes > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size such as 512MiB or 2GiB", text)
	}
	return Size(bytes), nil
}

// String returns a form that ParseSize reads back exactly.
func (s Size) String() string {
	for _, unit := range []struct {
		size Size
		name string
	}{{TiB, "TiB"}, {GiB, "GiB"}, {MiB, "MiB"}, {1e9, "GB"}, {1e6, "MB"}, {KiB, "KiB"}} {
		if s != 0 && s%unit.size == 0 {
			return fmt.Sprintf("%d%s", s/unit.size, unit.name)
		}
	}
	return fmt.Sprintf("%dB", s)
}

// ParseDuration reads a duration such as 90s, 24h or 7d. A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if duration, err := time.ParseDuration(text); err == nil {
		return duration, nil
	}
	number, unit := text, time.Second
	if days, ok := strings.CutSuffix(text, "d"); ok {
		number, unit = days, 24*time.Hour
	}
	if count, err := strconv.ParseFloat(number, 64); err == nil && math.Abs(count*float64(unit)) < math.MaxInt64 {
		return time.Duration(count * float64(unit)), nil
	}
	return 0, fmt.Errorf("%q is not a duration such as 90s, 15m or 24h", text)
}

// FormatDuration leaves out the zero units that time.Duration prints.
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// ParseCPUs reads a number of cores, such as 2 or 0.5.
func ParseCPUs(text string) (float64, error) {
	cores, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(cores) {
		return 0, fmt.Errorf("%q is not a number of CPUs such as 2 or 0.5", text)
	}
	return cores, cpuRange.check(cores)
}

// ParseMemory reads a size that a sandbox can run in.
func ParseMemory(text string) (Size, error) { return memoryRange.parse(ParseSize)(text) }

// bounds are the values of a limit that a sandbox can work with.
type bounds[T ~int | ~int64 | ~float64] struct{ least, most T }

var (
	cpuRange      = bounds[float64]{0.05, 1024}
	memoryRange   = bounds[Size]{32 * MiB, 16 * TiB}
	diskRange     = bounds[Size]{MiB, 1024 * TiB}
	outputRange   = bounds[Size]{1, 1024 * TiB}
	processRange  = bounds[int]{8, 1_000_000}
	lifetimeRange = bounds[time.Duration]{time.Millisecond, 10 * 365 * 24 * time.Hour}
)

func (b bounds[T]) check(value T) error {
	if within := value >= b.least && value <= b.most; !within { // false for NaN
		return fmt.Errorf("%v is outside the range of %v to %v", value, b.least, b.most)
	}
	return nil
}

func (b bounds[T]) parse(parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err != nil {
			return value, err
		}
		return value, b.check(value)
	}
}
