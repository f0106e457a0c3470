package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"time"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// warmTimeout bounds a template's start-up.
const warmTimeout = 5 * time.Minute

// poolKey is a template with a shape that still lacks its images.
type poolKey struct {
	template string
	shape    string
}

func keyOf(templateName string, profile policy.Profile) poolKey {
	encoded, _ := json.Marshal(shapeOf(profile))
	return poolKey{templateName, string(encoded)}
}

func shapeOf(profile policy.Profile) isolation.Shape {
	return isolation.Shape{
		Tier: profile.Tier, ReadOnlyRoot: profile.ReadOnlyRoot, Sudo: profile.Sudo, ExecTmp: profile.ExecTmp,
		Disk: int64(profile.Limits.Disk),
		// gVisor shows no fewer than two, so smaller limits share that shape.
		CPUs: max(2, min(int(math.Ceil(profile.Limits.CPUs)), runtime.NumCPU())),
	}
}

// source is what a pool's machines are restored from.
type source struct {
	shape    isolation.Shape
	snapshot string
	warm     wire.Warm
}

// Source returns a template's shape under a profile and its warm snapshot, so
// that a benchmark can give the bare runtime the same work.
func (n *Node) Source(ctx context.Context, templateName string, profile policy.Profile) (isolation.Shape, string, error) {
	s, err := n.prepare(ctx, keyOf(templateName, profile))
	if err != nil {
		return isolation.Shape{}, "", err
	}
	return s.shape, s.snapshot, nil
}

// prepare builds the image and takes the snapshot, unless the cache has them.
func (n *Node) prepare(ctx context.Context, key poolKey) (*source, error) {
	images := &template.Cache{Dir: n.config.CacheDir, Progress: n.config.Progress}
	built, err := images.Ensure(ctx, key.template)
	if err != nil {
		return nil, err
	}
	agent, err := images.Import(filepath.Join(n.config.BinDir, agentImage))
	if err != nil {
		return nil, err
	}
	s := &source{warm: wire.Warm{Env: built.Env, Languages: built.Warm}}
	_ = json.Unmarshal([]byte(key.shape), &s.shape)
	s.shape.Image, s.shape.Agent = built.Image.Path, agent.Path

	digest := sha256.Sum256(fmt.Append(nil, n.drivers[s.shape.Tier].Runtime(), s.shape, s.warm))
	snapshots := snapshot.Cache{Dir: filepath.Join(n.config.CacheDir, "snapshots")}
	s.snapshot, err = snapshots.Ensure(ctx, fmt.Sprintf("%x", digest[:16]), func(dir string) error { return n.bootAndSave(s, dir) })
	return s, err
}

func (n *Node) bootAndSave(s *source, dir string) error {
	place, err := n.newPlace(s.shape)
	if err != nil {
		return err
	}
	m, err := n.start(place, s.shape, "")
	if err != nil {
		return err
	}
	defer n.config.World.Attach(m.guest.Link, egress.Spec{}).Close() // what start-up tries must fail, not hang
	if err := m.call(warmTimeout, wire.Request{Warm: &s.warm}, nil); err != nil {
		m.finish(End{Cause: Crashed})
		return fmt.Errorf("warming up: %w", err)
	}
	m.mu.Lock()
	alive := m.state.become(suspending)
	m.mu.Unlock()
	if !alive {
		return errors.New("the guest ended before its snapshot")
	}
	// The session stays open, so that clones wake waiting on their socket
	// rather than asleep between tries of a dead one.
	defer m.release(false, nil)
	return n.drivers[s.shape.Tier].Snapshot(place, s.shape, dir, isolation.Save{End: true})
}
