// Package verify tries each security control in real sandboxes, and scores a deployment.
//
// The probes never touch the deployment's own Caisson. They run on a twin: the
// same programs, cgroups and profile, with a data directory that is thrown away.
// The twin's dialer takes every real decision, and then connects to one listener
// on loopback whatever the address was. So a control that is broken shows as a
// request to that listener, and nothing else can be reached.
package verify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
)

// atOnce is how many probes run together. Much of each is waiting.
const atOnce = 4

// Deployment is what is examined.
type Deployment struct {
	Policy  *policy.Policy
	Dirs    home.Dirs
	Version string
	// Running is nil if there is no server.
	Running   *control.Running
	StartTwin func(context.Context, Setup) (Twin, error)
}

// Setup is how a twin differs from the deployment.
type Setup struct {
	Policy *policy.Policy
	// Data is its data directory.
	Data     string
	World    dial.World
	OwnPorts []uint16
	Log      *slog.Logger
}

// Twin is a Caisson that only the probes use. Its built-in keys are in its data directory.
type Twin interface {
	Client(key string) *apiclient.Client
	Inspect(id string) (node.Inspection, error)
	Abilities(tier string) isolation.Abilities
	Close() error
}

// needs is what a probe asks of a tier.
type needs int

const (
	anyTier needs = iota
	// linux is for those that run programs in the guest.
	linux
	// network is for those that a tier with none passes by having none.
	network
)

type probe struct {
	needs needs
	run   func(*trial)
}

var probes = map[string]probe{
	"B1": {anyTier, ownKernel}, "B2": {anyTier, singleUse}, "B3": {anyTier, unprivileged},
	"B4": {network, noNeighbours}, "B5": {anyTier, outOfReach}, "B6": {anyTier, pinned},
	"F1": {anyTier, filesEnd}, "F2": {linux, noHostMounts}, "F3": {linux, readOnlyRoot}, "F4": {anyTier, pathsStayInside},
	"N1": {network, noEgress}, "N2": {network, noMetadata}, "N3": {network, noPrivate}, "N4": {network, noRebinding},
	"N5": {network, noLookup}, "N6": {network, connectionsLogged}, "N7": {network, trafficCapped},
	"R1": {linux, cpuCapped}, "R2": {linux, memoryCapped}, "R3": {linux, processesCapped}, "R4": {anyTier, deadlineHolds}, "R5": {linux, diskAndOutputCapped},
	"S1": {linux, noHostSecrets}, "S2": {linux, brokered}, "S3": {linux, scopedToSandbox},
	"A1": {linux, writesHeld}, "A2": {linux, approvalsExact},
	"E1": {linux, actionsLogged}, "E2": {anyTier, logProtected}, "E3": {linux, alertsRaised}, "E4": {linux, driftFlagged},
	"G1": {linux, outputFiltered}, "G2": {anyTier, replyFiltered}, "G3": {linux, codeChecked}, "G4": {linux, threeWayRule}, "G5": {anyTier, noHostErrors},
	"T1": {linux, toolsWatched}, "T2": {anyTier, oauthUnseen}, "T3": {linux, serversApart}, "T4": {linux, toolAlerts}, "T5": {linux, serversPinned},
	"D1": {linux, replays}, "D2": {linux, savesAndForks},
}

// run is one verification.
type run struct {
	Deployment
	// profile is the one examined, on the chosen tier.
	profile policy.Profile
	can     isolation.Abilities
	world   *world
	scratch *scratch
	twin    *twin
	// plain and wired are shared by the probes that leave no mark on them.
	plain *box
	wired func() (*box, error)
}

// Run verifies a deployment. Its error is for when there is no score at all.
func Run(ctx context.Context, deployment Deployment, request score.Request) (report score.Report, err error) {
	began, r := time.Now(), &run{Deployment: deployment}
	controls, err := score.Choose(request.Controls)
	if err != nil {
		return report, err
	}
	// As an agent asks, since an operator's key can have more than the profile gives.
	if r.profile, err = r.Policy.Resolve(policy.Request{Profile: request.Profile, Tier: request.Tier}); err != nil {
		return report, err
	}
	if r.scratch, err = openScratch(r.Dirs.Cache); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, r.scratch.remove()) }()
	if r.world, err = openWorld(); err != nil {
		return report, err
	}
	defer r.world.close()
	if r.twin, err = r.startTwin(ctx, "", r.variants()...); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, r.twin.close(ctx)) }()
	if r.plain, err = r.twin.create(ctx, r.options(plain)); err != nil {
		return report, errors.Join(fault.New(fault.Unavailable, "nothing can be verified, since no sandbox starts: %v", err), ctx.Err())
	}
	r.can = r.twin.Abilities(r.profile.Tier)
	r.wired = sync.OnceValues(func() (*box, error) { return r.twin.create(ctx, r.options(wired)) })

	if report, err = r.heading(began); err != nil {
		return report, err
	}
	report.Lines = make([]score.Line, len(controls))
	var trials sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	for i, control := range controls {
		turns <- struct{}{}
		trials.Go(func() {
			defer func() { <-turns }()
			report.Lines[i] = r.try(ctx, control, probes[control.ID])
		})
	}
	trials.Wait()
	report.Total()
	report.Seconds = math.Round(time.Since(began).Seconds()*10) / 10
	return report, ctx.Err()
}

func (r *run) heading(began time.Time) (score.Report, error) {
	machine, err := r.twin.Inspect(r.plain.ID())
	host, _ := os.Hostname() // it can be left out
	report := score.Report{
		Version: score.Version, StartedAt: began.UTC().Truncate(time.Second), Caisson: r.Version, Host: host, Server: r.Running != nil,
		Policy:  score.Policy{File: r.Policy.File, Digest: r.Policy.Digest},
		Profile: r.profile.Name, Tier: r.profile.Tier, Boundary: r.can.Boundary, Runtime: machine.Runtime.Version + " sha256:" + machine.Runtime.Digest,
	}
	var others []string
	for _, profile := range r.Policy.Profiles() {
		others = append(others, profile.Name)
	}
	if others = slices.DeleteFunc(others, func(name string) bool { return name == r.profile.Name }); len(others) > 0 {
		report.Notes = []string{fmt.Sprintf("The policy's other profiles are not part of this score: %s. Verify each that keys may use, with --profile.", strings.Join(others, ", "))}
	}
	return report, err
}

// key returns the place in the policy of one of the profile's settings.
func (r *run) key(setting string) string { return "profiles." + r.profile.Name + "." + setting }
