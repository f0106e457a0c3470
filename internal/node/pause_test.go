package node

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestNoPacketLeavesBeforeAResumeIsConfirmed(t *testing.T) {
	for _, memory := range []bool{true, false} {
		n := newTestNode(t)
		m, _, link := n.startMachine(t, isolation.Origin{Memory: memory}, sending(message(wire.KindReply, "")))
		// The gateway reads one packet before it waits.
		sendTwo := func(patience time.Duration) error {
			must(t, link.SetWriteDeadline(time.Now().Add(patience)))
			_, first := link.Write(make([]byte, 64))
			_, second := link.Write(make([]byte, 64))
			return errors.Join(first, second)
		}
		var early error
		s := n.newSandbox(Spec{ID: "a", Profile: testProfile})
		s.unconfirmed, s.onKept = true, func(time.Time) error {
			early = sendTwo(50 * time.Millisecond)
			return nil
		}
		_, err := s.handOut(m, func(now time.Time) time.Time { return now.Add(testTimeout) }, nil)
		if must(t, errors.Join(err, sendTwo(testTimeout))); !errors.Is(early, os.ErrDeadlineExceeded) {
			t.Errorf("with memory: %t, got %v", memory, early)
		}
	}
}
