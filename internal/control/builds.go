package control

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	parallelBuilds = 4
	// maxTemplates is how many one team may have.
	maxTemplates = 10_000
)

var (
	errBuildCut       = fault.New(fault.Unavailable, "Caisson stopped while the build was running: build again, and the steps that were done are reused")
	errBuildCancelled = fault.New(fault.Conflict, "the build was cancelled")
)

// BuildRequest asks for a build of a template, which is made if there is none of that name.
type BuildRequest struct {
	// Name may end in :TAG.
	Name string
	Tags []string
	// CPUs and Memory are those of the build's steps and of the template's sandboxes. Zero is the profile's.
	CPUs   float64
	Memory policy.Size
}

// RequestBuild makes a build that waits for its steps.
func (c *Control) RequestBuild(ctx context.Context, by Principal, request BuildRequest) (t store.Template, b store.Build, _ error) {
	if err := c.require(by, Agent, "building a template"); err != nil {
		return t, b, err
	}
	name, tags, err := c.admitBuild(by, request)
	if err != nil {
		return t, b, err
	}
	records, err := c.templates.records()
	if err != nil {
		return t, b, err
	}
	if t, err = records.Template(ctx, by.Team, name); errors.Is(err, store.ErrNotFound) {
		var count int
		if count, err = records.CountTemplates(ctx, by.Team); count >= maxTemplates {
			err = fault.New(fault.TooLarge, "a team has at most %d templates: remove some, or use images as templates", maxTemplates)
		}
	} else if err == nil {
		name, err = t.Name, cmp.Or(c.checkUnprotected(by, t), checkRoomForTags(ctx, records, t.ID, tags))
	}
	b = store.Build{
		ID: uuid.NewString(), Team: by.Team, Principal: by.Name, Tags: tags, CPUs: request.CPUs, Memory: int64(request.Memory), CreatedAt: time.Now(),
	}
	if err == nil {
		err = c.record(by.event("template.request", audit.Details{"template": name, "build": b.ID, "tags": tags}))
	}
	if err == nil {
		t, err = records.EnsureTemplate(ctx, store.Template{
			ID: "t" + randomHex(10)[1:], Team: by.Team, Principal: by.Name, Name: name, Protected: by.Role == Admin, CreatedAt: b.CreatedAt,
		})
	}
	if b.Template = t.ID; err == nil {
		err = records.AddBuild(ctx, b)
	}
	if err != nil {
		return t, b, asNoTemplate(c.overQuota(by, err), name)
	}
	forgotten, err := records.ForgetOldBuilds(ctx, t.ID)
	for _, id := range forgotten {
		os.Remove(c.templates.logPath(id))
	}
	return t, b, err
}

func (c *Control) admitBuild(by Principal, request BuildRequest) (name string, tags []string, _ error) {
	full, err := parseFullName(by, request.Name)
	switch {
	case c.IsDraining():
		return "", nil, errDraining
	case err != nil:
		return "", nil, err
	case full.team != by.Team:
		return "", nil, fault.New(fault.Invalid, "a template's name has no slash, unless it starts with your team's: %s/", by.Team)
	case builtInNamed(full.name) != "":
		return "", nil, fault.New(fault.Conflict, "%s is a built-in template: choose another name", full.name)
	}
	if tags = request.Tags; full.tag != "" || len(tags) == 0 {
		tags = append([]string{cmp.Or(full.tag, DefaultTag)}, tags...)
	}
	if tags, err = checkTags(tags); err == nil {
		_, err = c.resolveFor(by, policy.Request{Profile: c.policy().BuildProfile(), CPUs: request.CPUs, Memory: request.Memory, Operator: by.IsOperator()})
	}
	return full.name, tags, err
}

func (c *Control) ownBuild(ctx context.Context, by Principal, templateID, id string) (*store.Store, store.Template, store.Build, error) {
	records, t, _, err := c.ownTemplate(ctx, by, templateID)
	if err != nil {
		return nil, t, store.Build{}, err
	}
	b, err := c.buildRecords(records).Build(ctx, t.ID, id)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.NotFound, "template %s has no build %.64q", t.Name, id)
	}
	return records, t, b, err
}

// BuildSpec says how to make a template: from a Dockerfile, or by steps from an image or a template.
type BuildSpec struct {
	Dockerfile              *build.DockerfileRequest
	FromImage, FromTemplate string
	// Login is for FromImage.
	Login image.Login
	Steps []build.Step

	Start, Ready string
	Force        bool
	Grants       policy.OperatorGrants
}

func (s BuildSpec) check() (err error) {
	switch {
	case strings.Contains(s.Start+s.Ready, "\x00") || policy.Size(max(len(s.Start), len(s.Ready))) > maxVariable:
		return fault.New(fault.Invalid, "a start or ready command has at most 128KiB, and no NUL")
	case s.Dockerfile != nil && s.FromImage+s.FromTemplate == "" && len(s.Steps) == 0:
		_, err = build.ParseDockerfile(s.Dockerfile.Text)
		return err
	case s.Dockerfile != nil || (s.FromImage == "") == (s.FromTemplate == ""):
		return fault.New(fault.Invalid, "a build takes exactly one of fromImage, fromTemplate and a Dockerfile")
	}
	return build.CheckSteps(s.Steps)
}

func (c *Control) startableBuild(ctx context.Context, by Principal, templateID, id string) (*store.Store, store.Template, store.Build, error) {
	records, named, b, err := c.ownBuild(ctx, by, templateID, id)
	if err = cmp.Or(err, c.checkUnprotected(by, named)); err == nil && b.Status != store.BuildWaiting {
		err = ErrBuildStarted
	}
	return records, named, b, err
}

// StartBuild runs a build in the background.
func (c *Control) StartBuild(ctx context.Context, by Principal, templateID, id string, spec BuildSpec) error {
	if err := c.checkNotDraining(); err != nil {
		return err
	}
	records, named, b, err := c.startableBuild(ctx, by, templateID, id)
	if err != nil {
		return err
	}
	t := &c.templates
	done, err := t.begin(maxUnderway)
	if err != nil {
		return err
	}
	run := &buildRun{control: c, by: by, name: named.Name, record: b, spec: spec}
	buildCtx, stop := context.WithCancelCause(context.Background())
	if err := run.claim(stop); err != nil {
		stop(nil)
		done()
		return err
	}
	end := func() {
		t.mu.Lock()
		delete(t.running, b.ID)
		t.mu.Unlock()
		stop(nil)
		run.log.out.Close()
		done()
	}

	details := audit.Details{"template": named.Name, "build": b.ID, "from": audit.Text(spec.FromImage + spec.FromTemplate), "operator": spec.Grants}
	if err = c.record(by.event("template.build", details)); err == nil {
		err = c.markStarted(ctx, records, by, b)
	}
	if err == nil {
		if err = spec.check(); err != nil {
			run.conclude(records, err)
		}
	}
	if err != nil {
		end()
		c.withdrawStart(b.ID, err)
		return err
	}
	if run.reporter != nil {
		go run.reporter.follow(buildCtx, stop)
	}
	go func() {
		defer end()
		defer context.AfterFunc(t.closing, func() { stop(errBuildCut) })()
		defer context.AfterFunc(by.Until(), func() { stop(context.Cause(by.Until())) })()
		run.conclude(records, run.inTurn(buildCtx))
	}()
	return nil
}

// markStarted counts a build against its team's quota.
func (c *Control) markStarted(ctx context.Context, records *store.Store, by Principal, b store.Build) error {
	err := c.buildRecords(records).StartBuild(ctx, b)
	if _, over := errors.AsType[*store.QuotaError](err); over && !c.isWorker() {
		// A crash leaves builds that count as running until they are looked at.
		if _, err = c.Templates(ctx, by); err == nil {
			err = records.StartBuild(ctx, b)
		}
	}
	if errors.Is(err, store.ErrNotFound) {
		return ErrBuildStarted
	}
	return c.overQuota(by, err)
}

// CancelBuild stops a build that is running.
func (c *Control) CancelBuild(ctx context.Context, by Principal, templateID, id string) error {
	_, named, b, err := c.ownBuild(ctx, by, templateID, id)
	if err = cmp.Or(err, c.checkUnprotected(by, named)); err != nil {
		return err
	}
	c.note(by.event("template.cancel", audit.Details{"template": named.Name, "build": b.ID}))
	if c.isFront() {
		if err = c.store.CancelBuild(ctx, b.ID); errors.Is(err, store.ErrNotFound) {
			err = fault.New(fault.Conflict, "the build is not running")
		}
		return err
	}
	if !c.stopBuild(b.ID) {
		return fault.New(fault.Conflict, "the build is not running on this server")
	}
	return nil
}

func (c *Control) stopBuild(id string) bool {
	c.templates.mu.Lock()
	defer c.templates.mu.Unlock()
	stop, ok := c.templates.running[id]
	if ok {
		stop(errBuildCancelled)
	}
	return ok
}

// Builds returns how many run or wait here.
func (c *Control) Builds() int {
	c.templates.mu.Lock()
	defer c.templates.mu.Unlock()
	return len(c.templates.running)
}
