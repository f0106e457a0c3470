package node

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func TestOnAWorkerCallsWaitForTheGuestsSettings(t *testing.T) {
	for name, refusal := range map[string]error{"accepted": nil, "refused": wire.Errorf(wire.CodeNoSpace, "no room")} {
		t.Run(name, func(t *testing.T) {
			n, answer := newTestNode(t), make(chan struct{})
			n.config.Archive = new(archive.Client)
			n.onSetup = func(stream *wire.Stream) {
				<-answer
				if refusal != nil {
					_ = stream.Finish(wire.KindError, refusal)
				} else {
					_ = stream.Send(wire.KindReply, nil)
				}
			}
			m, _, _ := n.startMachine(t, isolation.Origin{Memory: true}, func(stream *wire.Stream, _ wire.Request) { _ = stream.Send(wire.KindReply, nil) })
			m.inert = true
			s := n.newSandbox(Spec{ID: "a", Profile: testProfile})
			started, err := s.handOut(m, func(now time.Time) time.Time { return now.Add(testTimeout) }, nil)
			must(t, err)

			call := wire.Call{Request: wire.Request{Contexts: &struct{}{}}}
			brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			if err := n.Do(brief, "a", call); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a call that came before the guest's answer gave %v", err)
			}
			close(answer)
			if settings, later := started.AwaitGuest(), n.Do(t.Context(), "a", call); (settings == nil) != (refusal == nil) || (later == nil) != (refusal == nil) {
				t.Errorf("the settings gave %v, and a later call %v", settings, later)
			}
		})
	}
}
