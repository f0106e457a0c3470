package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// TemplatePrefix marks a named template where an image is expected, as in a FROM.
const TemplatePrefix = "template/"

// e2bImages are the images of E2B's that the built-in templates stand in for.
var e2bImages = map[string]string{"e2bdev/base": template.Base, "e2bdev/code-interpreter": template.CodeInterpreter}

// A buildRun is a build that this process carries out.
type buildRun struct {
	control *Control
	by      Principal
	name    string
	record  store.Build
	spec    BuildSpec
	log     *buildLog
	session *image.Session
	// reporter is set on a worker.
	reporter *buildReporter
}

// claim opens its log and lists it as running, unless another call has.
func (r *buildRun) claim(stop context.CancelCauseFunc) (err error) {
	c, t, id := r.control, &r.control.templates, r.record.ID
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.running[id] != nil:
		return ErrBuildStarted
	case c.isWorker():
		r.reporter = &buildReporter{fronts: c.worker.Fronts, build: id}
		r.log = &buildLog{out: r.reporter}
	default:
		if r.log, err = t.openLog(id); err != nil {
			return err
		}
	}
	t.running[id] = stop
	return nil
}

// inTurn waits for a place, and builds.
func (r *buildRun) inTurn(ctx context.Context) error {
	t := &r.control.templates
	if len(t.building) == cap(t.building) {
		r.log.info("waiting for other builds to finish")
	}
	select {
	case t.building <- struct{}{}:
		defer func() { <-t.building }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	limit := t.images.Limits.Build
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fault.New(fault.Invalid, "the build took more than %s, the limit of images.build_timeout in the policy", policy.FormatDuration(limit)))
	defer cancel()
	session, err := t.images.Begin(r.log.info)
	if err != nil {
		return err
	}
	defer session.Close()
	r.session = session
	if err = r.build(ctx); err != nil && ctx.Err() != nil {
		return &build.StepError{Step: stepOf(err), Err: context.Cause(ctx)}
	}
	return err
}

func stepOf(err error) string {
	if failed, ok := errors.AsType[*build.StepError](err); ok {
		return failed.Step
	}
	return build.StepFinalize
}

// conclude records how the build ended.
func (r *buildRun) conclude(records *store.Store, err error) {
	c, details := r.control, audit.Details{"template": r.name, "build": r.record.ID}
	if err == nil {
		c.note(r.by.event("template.built", details))
		return
	}
	reason := "Caisson failed, through no fault of the build; the server's log has the cause under " + r.record.ID
	if known, ok := fault.As(image.Explain(err)); ok {
		reason = known.Message
	} else {
		c.log.Error("a build failed", "build", r.record.ID, "error", err)
	}
	details["reason"] = audit.Text(reason)
	c.note(r.by.event("template.failed", details))
	r.log.write("error", reason)
	if c.isWorker() {
		r.failOnWorker(stepOf(err), reason)
		return
	}
	// If this fails too, the next look at the build finds that nothing runs it.
	_ = records.FailBuild(context.Background(), r.record.ID, stepOf(err), reason)
}

func (r *buildRun) build(ctx context.Context) (err error) {
	began := time.Now()
	builder := &build.Builder{
		// An admin's steps can reach more than a caller's, and a caller can enter a sandbox that builds for it.
		Scope: r.by.Team + "/" + string(r.by.Role), Session: r.session, Force: r.spec.Force, Run: r.runJob, Log: r.log.info,
		Upload: func(hash string) (image.Layer, error) {
			if r.control.isWorker() {
				return r.control.receiveUpload(ctx, r.session, r.by, hash)
			}
			return uploaded(r.session, r.by, hash)
		},
		From: func(ctx context.Context, name string) (image.Manifest, error) {
			from, err := r.from(ctx, name)
			return from.Manifest, err
		},
	}
	var result buildResult
	if r.spec.Dockerfile != nil {
		result.Manifest, err = builder.Dockerfile(ctx, *r.spec.Dockerfile)
	} else {
		name := cmp.Or(r.spec.FromImage, TemplatePrefix+r.spec.FromTemplate)
		r.log.info(fmt.Sprintf("FROM %.500s", name))
		if result, err = r.from(ctx, name); err != nil {
			return &build.StepError{Step: build.StepBase, Err: err}
		}
		result.Manifest, err = builder.Steps(ctx, result.Manifest, r.spec.Steps)
	}
	if err != nil {
		return err
	}
	flat, err := r.complete(ctx, &result)
	if err != nil {
		return err
	}
	r.log.info(fmt.Sprintf("built in %s", time.Since(began).Round(100*time.Millisecond)))
	r.record.Size = flat.Size
	if r.control.isWorker() {
		return asNoTemplate(r.finishOnWorker(ctx, result.Layers), r.name)
	}
	return asNoTemplate(r.control.changeTemplates(ctx, result.Layers, func(records *store.Store) error {
		// An admin may have built it meanwhile.
		named, err := records.Template(ctx, r.by.Team, r.record.Template)
		if err = cmp.Or(err, r.control.checkUnprotected(r.by, named)); err != nil {
			return err
		}
		return records.FinishBuild(ctx, r.record)
	}), r.name)
}

// from returns what a build starts from. Only a named template has more than a manifest.
func (r *buildRun) from(ctx context.Context, name string) (from buildResult, _ error) {
	c := r.control
	name, isTemplate := strings.CutPrefix(name, TemplatePrefix)
	if builtIn := cmp.Or(builtInNamed(name), e2bImages[strings.TrimSuffix(strings.TrimPrefix(name, policy.DockerHub+"/"), ":latest")]); builtIn != "" {
		t, err := c.templates.builtIn.Ensure(ctx, builtIn)
		from.Layers, from.Config.Env = []image.Layer{{Digest: t.Image.Digest, EROFS: true}}, t.Env
		return from, err
	}
	if isTemplate {
		_, b, err := c.usableBuild(ctx, r.by, name)
		if err != nil {
			return from, err
		}
		if from, err = decodeResult(b.Result); err != nil {
			return from, err
		}
		return from, c.receiveLayers(ctx, r.session, BuildPrefix+b.ID, from.Layers...)
	}
	ref, err := image.ParseReference(name)
	if err != nil {
		return from, err
	}
	pulled, err := c.pull(ctx, r.session, r.by, ref, r.spec.Login, true)
	if from.Manifest = pulled.Manifest; err == nil {
		r.log.info("it is " + ref.Pinned(pulled.Digest).String())
	}
	return from, err
}

// complete fills in a result, and starts a sandbox from it: that takes its snapshot, and shows that
// its start and ready commands work.
func (r *buildRun) complete(ctx context.Context, result *buildResult) (image.Flat, error) {
	tree, err := r.session.Tree(ctx, result.Layers)
	if err != nil {
		return image.Flat{}, err
	}
	result.Version, result.Warm = resultVersion, build.Warm(tree)
	if r.spec.Start != "" {
		result.Start, result.Ready = r.spec.Start, ""
		if tree.Stat("/bin/sleep").IsFile() {
			result.Ready = "/bin/sleep 1" // time for it to fail
		}
	}
	result.Ready = cmp.Or(build.PortableReady(r.spec.Ready), result.Ready)
	encoded, err := json.Marshal(result)
	if err != nil {
		return image.Flat{}, err
	}
	r.record.Result = string(encoded)
	flat, err := r.session.Flatten(ctx, result.Manifest)
	if err != nil {
		return flat, err
	}
	r.log.info("starting a sandbox from it")
	e, err := r.createSandbox(ctx, result.template(r.name, flat, r.record), policy.OperatorGrants{})
	if err == nil {
		_ = r.control.node.Kill(e.read().ID) // it may have ended by itself
	}
	return flat, err
}
