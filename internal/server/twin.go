package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
	"github.com/caisson-sandbox/caisson/internal/verify"
)

// Deployment describes these options to package verify.
func (o Options) Deployment() verify.Deployment {
	return verify.Deployment{Policy: o.Policy, Dirs: o.Dirs, Version: o.Version, StartTwin: o.startTwin}
}

func (o Options) verifyServer(ctx context.Context, inForce *policy.Policy, running *control.Running, request score.Request) (score.Report, error) {
	deployment := o.Deployment()
	deployment.Policy, deployment.Running = inForce, running
	return verify.Run(ctx, deployment, request)
}

// twin is a server in all but its listener: it has keys, a database and snapshots, and only this process reaches it.
type twin struct {
	core  *core
	doors *http.Server
	pipes *pipeListener
}

func (o Options) startTwin(ctx context.Context, setup verify.Setup) (_ verify.Twin, err error) {
	own := Options{Dirs: o.Dirs, Policy: setup.Policy, Cgroups: o.Cgroups, Waive: o.Waive, Version: o.Version, Progress: o.Progress, Log: setup.Log}
	own.Dirs.Data = setup.Data
	t := &twin{pipes: newPipeListener()}
	t.core, err = openCore(ctx, own, own.Dirs.Database(), control.Config{
		OwnPorts: func() []uint16 { return setup.OwnPorts }, World: setup.World, Node: &node.Config{SnapshotDir: own.Dirs.Snapshots()},
	})
	if err != nil {
		return nil, err
	}
	if err := t.core.installKeys(ctx, ""); err != nil {
		return nil, errors.Join(err, t.core.close())
	}
	t.doors = t.core.httpServer(t.core.api(t.core.door(t.core.control.Authenticate)))
	go func() { _ = t.doors.Serve(t.pipes) }() // it ends with Close
	return t, nil
}

func (t *twin) Client(secret string) *apiclient.Client {
	return t.pipes.client("twin", secret)
}

func (t *twin) Inspect(id string) (node.Inspection, error) { return t.core.control.Inspect(id) }
func (t *twin) Abilities(tier string) isolation.Abilities  { return t.core.control.Abilities(tier) }
func (t *twin) Close() error                               { return t.core.close(t.doors) }
