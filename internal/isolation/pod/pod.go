package pod

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	shortestPoll, longestPoll = 50 * time.Millisecond, 2 * time.Second
	dialTimeout               = 10 * time.Second
	// statusPatience is how long the kubelet may take to say why a pod has ended.
	statusPatience = 8 * time.Second
	deleteTimeout  = 5 * time.Second
)

// pod is one that a front has been asked for. It implements isolation.Remote.
type pod struct {
	driver *Driver
	id     isolation.PodID
	tls    *tls.Config
	// status is the last that a front gave as the pod started.
	status  isolation.PodStatus
	streams [protocol.Streams]*tls.Conn

	releasing sync.Once
}

// pause waits before another look, the longer the more time has passed. It reports whether ctx still runs.
func pause(ctx context.Context, since time.Time) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(min(max(time.Since(since)/10, shortestPoll), longestPoll)):
		return true
	}
}

func (d *Driver) order(ctx context.Context, shape isolation.Shape, imageSize int64) (*pod, error) {
	workerKey, own, _ := ed25519.GenerateKey(nil) // the system's source does not fail
	podKey, theirs, _ := ed25519.GenerateKey(nil)
	config, err := protocol.TLS(own, podKey)
	if err != nil {
		return nil, err
	}
	order := isolation.PodOrder{Seed: theirs.Seed(), MilliCPUs: shape.MilliCPUs, Memory: shape.Memory, Disk: shape.Disk, Image: imageSize}
	for began := time.Now(); ; {
		slot, found := d.slots.take()
		if !found {
			break
		}
		order.PodID = isolation.PodID{Slot: slot, WorkerKey: workerKey}
		p := &pod{driver: d, id: order.PodID, tls: config}
		if err = d.pods.Create(ctx, order); err == nil {
			return p, nil
		}
		if !fault.Is(err, fault.Conflict) {
			p.Release() // only the answer may have been lost
			return nil, err
		}
		if d.slots.give(slot); !pause(ctx, began) {
			break
		}
	}
	return nil, fault.New(fault.Busy, "this worker has all its %d pods: kill a sandbox, or raise tiers.pod.per_worker in the policy", d.settings.PerWorker())
}

// connect waits until the pod runs, and opens its streams.
func (p *pod) connect(ctx context.Context) error {
	// unknown is why the last look found no status, and obstacle why the last connection failed.
	var unknown, obstacle error
	for began := time.Now(); ; {
		status, err := p.driver.pods.Status(ctx, p.id)
		if ctx.Err() == nil { // else it was only cut short
			unknown = err
		}
		switch {
		case fault.Is(err, fault.NotFound):
			return fault.New(fault.Unavailable, "the sandbox's pod was deleted as it started")
		case err != nil:
		case status.Ended:
			return p.explain(status, fault.Unavailable, "ended as it started")
		case status.Address.IsValid():
			p.status = status
			if obstacle = p.openStreams(ctx); obstacle == nil {
				return nil
			}
		default:
			p.status = status
		}
		if !pause(ctx, began) {
			break
		}
	}
	within := policy.FormatDuration(p.driver.settings.StartTimeout())
	if _, told := fault.As(unknown); told {
		return unknown // the status that there is may be long out of date
	}
	if p.status.Address.IsValid() {
		return errors.Join(fault.New(fault.Unavailable, "the sandbox's pod runs, but its worker could not connect to it within %s", within), obstacle, unknown)
	}
	return errors.Join(p.explain(p.status, fault.Busy, "did not start within "+within), unknown)
}

// explain keeps the detail for the log, since it may name nodes and registries.
func (*pod) explain(status isolation.PodStatus, kind fault.Kind, what string) error {
	return fmt.Errorf("%w: %s", fault.New(kind, "the sandbox's pod %s: %s", what, cmp.Or(status.Reason, "Kubernetes gives no reason")), status.Detail)
}

// openStreams opens those that are not open yet.
func (p *pod) openStreams(ctx context.Context) error {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: protocol.KeepAlive}, Config: p.tls}
	for stream := range protocol.Streams {
		if p.streams[stream] != nil {
			continue
		}
		conn, err := dialer.DialContext(ctx, "tcp", p.status.Address.String())
		if err != nil {
			return err
		}
		if _, err := conn.Write([]byte{byte(stream)}); err != nil {
			conn.Close()
			return err
		}
		p.streams[stream] = conn.(*tls.Conn)
	}
	return nil
}

func (p *pod) workerAddress() netip.Addr {
	return p.streams[protocol.Control].LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// hangUp ends the launcher, and so the sandbox.
func (p *pod) hangUp() {
	for _, conn := range p.streams {
		if conn != nil {
			conn.NetConn().Close() // TLS would first wait to say goodbye
		}
	}
}

// Exceeded implements isolation.Remote.
func (p *pod) Exceeded() wire.Limit {
	p.hangUp()
	ctx, cancel := context.WithTimeout(context.Background(), statusPatience)
	defer cancel()
	for began := time.Now(); pause(ctx, began); {
		if status, err := p.driver.pods.Status(ctx, p.id); status.Ended || fault.Is(err, fault.NotFound) {
			return status.Limit
		}
	}
	return ""
}

// Release implements isolation.Remote.
func (p *pod) Release() {
	p.releasing.Do(func() {
		p.hangUp()
		ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
		defer cancel()
		_ = p.driver.pods.Delete(ctx, p.id) // it ends by itself, and a front sweeps up
		p.driver.slots.give(p.id.Slot)
	})
}
