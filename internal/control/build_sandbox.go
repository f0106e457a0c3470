package control

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// buildLabel is the metadata by which a build's sandboxes can be told from others.
const buildLabel = "template-build"

// quotaPatience bounds a build's wait for its own team's quotas, during which it holds a place that other teams wait for.
const quotaPatience = 90 * time.Second

// createSandbox makes one under the ordinary policy and audit. It outwaits a server that is full.
func (r *buildRun) createSandbox(ctx context.Context, t template.Template, grants policy.OperatorGrants) (*entry, error) {
	c := r.control
	if c.node == nil {
		return nil, fault.New(fault.Unavailable, "this process runs no sandboxes")
	}
	if profile, err := c.policy().Resolve(policy.Request{Profile: c.policy().BuildProfile(), OneShot: true}); err == nil && profile.Tier == policy.MicroVM {
		return nil, fault.New(fault.Unsupported, "the tier %s cannot build templates: name a profile of another tier in images.build_profile", profile.Tier)
	}
	for began := time.Now(); ; {
		sandbox, err := c.create(ctx, r.by, CreateRequest{
			Template: r.name, CPUs: r.record.CPUs, Memory: policy.Size(r.record.Memory), Network: policy.NetworkRequest{Operator: grants},
			Metadata: map[string]string{ChoiceOneShot: "true", ChoiceProfile: c.policy().BuildProfile(), buildLabel: r.record.ID},
			forBuild: true,
		}, t)
		if err == nil {
			return c.liveEntry(ctx, r.by, sandbox.ID)
		}
		if !fault.Is(err, fault.Busy) || isOverQuota(err) && time.Since(began) > quotaPatience {
			return nil, err
		}
		r.log.info(outcomeOf(err) + "; still waiting")
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *buildRun) runJob(ctx context.Context, job build.Job) error {
	c := r.control
	if profile, err := c.policy().Resolve(policy.Request{Profile: c.policy().BuildProfile()}); err == nil && (profile.ReadOnlyRoot || !profile.Sudo) {
		return fault.New(fault.Invalid, "a build's commands need sudo and a writable root, which profile %q lacks: set images.build_profile in the policy", profile.Name)
	}
	t := templateOf(r.name, job.Image, image.Config{User: "root"})
	t.OneOff = true
	e, err := r.createSandbox(ctx, t, r.spec.Grants)
	if err != nil {
		return err
	}
	id := e.read().ID
	defer c.node.Kill(id) //nolint:errcheck // it may have ended by itself
	guest, err := c.enter(ctx, e)
	if err != nil {
		return err
	}
	given, err := r.settingsOf(ctx, guest, t)
	if err != nil {
		return err
	}
	exit, err := guest.Start(ctx, job.Command, node.Watcher{
		Started: func(int) error { return nil },
		Output: func(message wire.Message) error {
			_, err := job.Output.Write(message.Payload)
			return err
		},
	})
	if err != nil {
		return err
	}
	if exit.Code != 0 || exit.Signal != 0 {
		return explainExit(guest, exit)
	}
	for _, denial := range guest.Denials() {
		r.log.info("network: " + denial.Error())
	}

	upper, exported := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		exported.CloseWithError(c.node.ExportFiles(ctx, id, exported))
	}()
	err = job.Export(upper, given)
	upper.Close()
	<-ended
	return err
}

func explainExit(guest *Guest, exit wire.Exit) error {
	reason := fmt.Sprint("exit status ", exit.Code)
	if exit.Signal != 0 {
		reason = fmt.Sprint("killed by signal ", exit.Signal)
	}
	if exit.Limit != "" {
		reason += ": " + guest.Explain(exit.Limit)
	}
	if denials := guest.Denials(); len(denials) > 0 {
		reason += fmt.Sprintf("; %s (\"caisson template build\" takes --allow HOST and --allow-packages, and other builds have the egress of profile %q)",
			denials[0].Error(), guest.record.Profile.Name)
	}
	return fault.New(fault.Invalid, "%s", reason)
}

// settingsOf returns what was written into a sandbox that has run nothing yet.
func (r *buildRun) settingsOf(ctx context.Context, guest *Guest, t template.Template) (given build.Settings, _ error) {
	c := r.control
	given.Files = c.mirrorsFor(guest.record.Profile, policy.NetworkRequest{Operator: r.spec.Grants}).FilesFor(t.Suite)
	added := &cappedBuffer{left: build.MaxSetting}
	err := guest.ReadFile(ctx, wire.Path{Path: build.AddedBundle}, func(wire.Entry) io.Writer { return added })
	if fault.Is(err, fault.NotFound) { // it has no network
		return given, nil
	}
	if err != nil {
		return given, err
	}
	issuer, err := c.authority()
	if err != nil {
		return given, err
	}
	given.Added, given.Authority = added.text.String(), string(issuer.Certificate())
	return given, nil
}

type cappedBuffer struct {
	text bytes.Buffer
	left int
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.left -= len(p); b.left < 0 {
		return 0, fault.New(fault.TooLarge, "the image's %s is larger than 4MiB", build.AddedBundle)
	}
	return b.text.Write(p)
}
