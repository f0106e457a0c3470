package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	testTier    = "fake"
	testTimeout = time.Hour
)

var testProfile = policy.Profile{Name: "test", Tier: testTier, Limits: policy.Limits{Memory: policy.GiB, Disk: policy.GiB, Processes: 64, Output: 10}}

// agent plays a guest's part in every call but Setup.
type agent func(stream *wire.Stream, request wire.Request)

func silent(stream *wire.Stream, _ wire.Request) { <-stream.Context().Done() }

func sending(messages ...wire.Message) agent {
	return func(stream *wire.Stream, _ wire.Request) {
		for _, message := range messages {
			_ = stream.Send(message.Kind, message.Payload)
		}
	}
}

func message(kind wire.Kind, payload string) wire.Message {
	return wire.Message{Kind: kind, Payload: []byte(payload)}
}

// pipeDriver starts the one machine that it has been given.
type pipeDriver struct {
	isolation.Driver
	machine *isolation.Machine
}

func (d pipeDriver) Start(*footprint.Footprint, isolation.Shape, isolation.Origin) (*isolation.Machine, error) {
	return d.machine, nil
}

func (pipeDriver) Abilities() isolation.Abilities { return isolation.Abilities{} }

// testNode has no cgroups, no shim and no pools, and its guests are goroutines.
type testNode struct {
	*Node
	endsMu sync.Mutex
	ends   map[string][]Cause
	// onSetup, if set, answers a guest's settings.
	onSetup func(*wire.Stream)
}

func newTestNode(t *testing.T) *testNode {
	dir, err := os.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { dir.Close() })
	n := &testNode{ends: map[string][]Cause{}}
	n.Node = &Node{
		config: Config{CacheDir: t.TempDir(), Cgroups: &cgroup.Parent{}, Log: slog.New(slog.DiscardHandler)},
		dir:    dir, room: newFairQueue(8), sandboxes: map[string]*sandbox{}, closing: context.Background(),
		hooks: Hooks{Ended: func(id string, end End) {
			n.endsMu.Lock()
			defer n.endsMu.Unlock()
			n.ends[id] = append(n.ends[id], end.Cause)
		}},
	}
	return n
}

// startMachine also returns the guest's ends of its control socket and its link.
func (n *testNode) startMachine(t *testing.T, origin isolation.Origin, play agent) (_ *machine, control, packets net.Conn) {
	hostEnd, guestEnd := net.Pipe()
	go func() {
		_ = wire.NewListener(guestEnd).Serve(func(stream *wire.Stream) {
			defer stream.Close()
			var request wire.Request
			if first, err := stream.Receive(); err != nil || first.Decode(&request) != nil {
				return
			}
			switch {
			case request.Setup == nil:
				play(stream, request)
			case n.onSetup != nil:
				n.onSetup(stream)
			default:
				_ = stream.Send(wire.KindReply, nil)
			}
		})
	}()
	link, packets := net.Pipe()
	console, consoleWriter, err := os.Pipe()
	must(t, errors.Join(err, consoleWriter.Close()))
	n.drivers = map[string]isolation.Driver{testTier: pipeDriver{machine: &isolation.Machine{Control: hostEnd, Link: link, Console: console}}}

	shape := isolation.Shape{Tier: testTier, Image: os.DevNull, Agent: os.DevNull}
	place, err := n.newPlace(shape, nil)
	must(t, err)
	m, err := n.start(place, launch{about: description{Shape: shape}, origin: origin})
	must(t, err)
	t.Cleanup(func() { m.finish(End{Cause: Shutdown}) })
	return m, guestEnd, packets
}

// add hands out a sandbox, and returns the guest's end of its control socket.
func (n *testNode) add(t *testing.T, id string, play agent) net.Conn {
	m, guestEnd, _ := n.startMachine(t, isolation.Origin{Memory: true}, play)
	n.room.force()
	s := n.newSandbox(Spec{ID: id, Profile: testProfile})
	s.hasSlot = true
	_, err := s.handOut(m, func(now time.Time) time.Time { return now.Add(testTimeout) }, nil)
	must(t, err)
	return guestEnd
}

func (n *testNode) causes(id string) []Cause {
	n.endsMu.Lock()
	defer n.endsMu.Unlock()
	return n.ends[id]
}

func (n *testNode) expectEmpty(t *testing.T) {
	t.Helper()
	if left := footprint.List(n.dir.Name()); len(left) > 0 || len(n.sandboxes) > 0 || !n.room.idle() {
		t.Errorf("the node has %d footprints, %d sandboxes and %d slots taken", len(left), len(n.sandboxes), n.room.held)
	}
}

func expectEnded(t *testing.T, err error, cause Cause) {
	t.Helper()
	if ended, ok := errors.AsType[*EndedError](err); !ok || ended.Cause != cause {
		t.Errorf("got %v, want an end by %s", err, cause)
	}
}
