package worker

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

func expectUpload(_ context.Context, c *control.Control, offer control.OfferedUpload) (link.None, error) {
	return link.None{}, c.ExpectUpload(offer)
}

// Template implements control.Fronts.
func (f *Fronts) Template(ctx context.Context, team, idOrName string) (store.Template, error) {
	return link.Template.Do(ctx, f, link.Named{Team: team, Name: idOrName})
}

// TaggedBuild implements control.Fronts.
func (f *Fronts) TaggedBuild(ctx context.Context, template, tag string) (store.Build, error) {
	return link.TaggedBuild.Do(ctx, f, link.Tagged{Template: template, Tag: tag})
}

// Build returns only one that has been placed on this worker.
func (f *Fronts) Build(ctx context.Context, template, id string) (store.Build, error) {
	b, err := link.Build.Do(ctx, f, id)
	if err == nil && b.Template != template {
		return store.Build{}, store.ErrNotFound
	}
	return b, err
}

// StartBuild implements control.Fronts.
func (f *Fronts) StartBuild(ctx context.Context, b store.Build) error {
	return link.StartBuild.Send(ctx, f, b.ID)
}

// ReportBuild implements control.Fronts.
func (f *Fronts) ReportBuild(ctx context.Context, report control.BuildReport) (bool, error) {
	return link.ReportBuild.Do(ctx, f, report)
}

// FailBuild implements control.Fronts.
func (f *Fronts) FailBuild(ctx context.Context, id, step, reason string) error {
	return link.FailBuild.Send(ctx, f, link.BuildEnd{Build: id, Step: step, Reason: reason})
}

// FinishBuild implements control.Fronts.
func (f *Fronts) FinishBuild(ctx context.Context, b store.Build) error {
	return link.FinishBuild.Send(ctx, f, link.BuildEnd{Build: b.ID, Result: b.Result, Size: b.Size})
}

// ImportedImage implements control.Fronts.
func (f *Fronts) ImportedImage(ctx context.Context, reference string) ([]byte, error) {
	return link.ImportedImage.Do(ctx, f, reference)
}
