package node

import (
	"math"
	"slices"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestAHistoryStaysBoundedAndKeepsItsStartAndItsLatest(t *testing.T) {
	var samples []Sample
	for i := range int64(20 * maxSamples) {
		samples = append(thin(samples), Sample{Unix: i})
		latest := samples[max(0, len(samples)-maxSamples/2):]
		if len(samples) > maxSamples || samples[0].Unix != 0 || latest[0].Unix != i-int64(len(latest))+1 ||
			!slices.IsSortedFunc(samples, func(a, b Sample) int { return int(a.Unix - b.Unix) }) {
			t.Fatalf("after %d samples the history is %v", i, samples)
		}
	}
}

func TestWithoutCgroupsAGuestIsAskedOnlyForAReaderAndHeldToItsLimits(t *testing.T) {
	n := newTestNode(t)
	n.add(t, "a", func(stream *wire.Stream, _ wire.Request) {
		_ = stream.SendJSON(wire.KindReply, wire.Resources{DiskUsed: math.MaxInt64, MemoryUsed: -1})
	})
	meter := &Meter{node: n.Node, histories: map[string]*history{}}
	if meter.sampleAll(); len(meter.historyOf("a").samples) != 0 {
		t.Error("the guest was asked while nobody read")
	}
	got := meter.Samples(t.Context(), "a")[0]
	if len(got) != 1 || got[0].Disk != int64(testProfile.Limits.Disk) || got[0].Memory != 0 {
		t.Errorf("got %v", got)
	}
}
