package bench

import "testing"

func TestTheGuardFindsNothingInTheLogsThatItIsTimedOn(t *testing.T) {
	r := &run{rounds: 1, samples: map[string][]float64{}}
	if err := r.measureGuard(t.Context()); err != nil || len(r.samples) != 3 {
		t.Errorf("got %v and %v", r.samples, err)
	}
}
