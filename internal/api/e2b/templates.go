package e2b

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

func (d door) registerTemplates(mux *http.ServeMux) {
	for _, version := range []string{"", "/v2"} {
		mux.Handle("GET "+version+"/templates", d.Keyed(http.StatusOK, d.listTemplates))
		mux.Handle("GET "+version+"/templates/{id}", d.Keyed(http.StatusOK, d.getTemplate))
		mux.Handle("PATCH "+version+"/templates/{id}", d.Keyed(http.StatusOK, d.publishTemplate))
		mux.Handle("POST "+version+"/templates", d.Keyed(0, olderBuild))
	}
	mux.Handle("POST /templates/{id}", d.Keyed(0, olderBuild))
	mux.Handle("POST /templates/tags", d.Keyed(http.StatusCreated, d.assignTags))
	mux.Handle("DELETE /templates/tags", d.Keyed(http.StatusNoContent, d.deleteTags))
	// One pattern, since the mux cannot rank /templates/aliases/{name} against /templates/{id}/tags.
	mux.Handle("GET /templates/{id}/{part}", d.Keyed(http.StatusOK, d.templatePart))
	d.registerBuilds(mux)
}

func olderBuild(http.ResponseWriter, *http.Request, control.Principal) (any, error) {
	return nil, fault.New(fault.Unsupported, "Caisson has no registry to push an image to: use Template.build, \"e2b template create\" or \"caisson template build\"")
}

// Template is a named one, with the build that its bare name means or else its latest.
type Template struct {
	TemplateID string   `json:"templateID"`
	Public     bool     `json:"public"`
	Aliases    []string `json:"aliases"`
	Names      []string `json:"names"`
	Build
	BuildStatus store.BuildStatus `json:"buildStatus"`
	BuildCount  int               `json:"buildCount"`
	// Builds is given only for a single template.
	Builds []Build `json:"builds,omitzero"`

	// Caisson keeps none of these, and Python's client fails without them.
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

// Build is one of a template. Its CPUs and memory are zero where it leaves them to the profile.
type Build struct {
	BuildID     string            `json:"buildID"`
	Status      store.BuildStatus `json:"status"`
	Tags        []string          `json:"tags"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	EnvdVersion string            `json:"envdVersion"`
	CreatedAt   time.Time         `json:"createdAt"`
	UpdatedAt   time.Time         `json:"updatedAt"`
}

func namesOf(t store.Template) []string { return []string{t.Team + "/" + t.Name} }

func shownTemplate(t control.Template) Template {
	shown := Template{
		TemplateID: t.ID, Public: t.Public, Aliases: []string{t.Name}, Names: namesOf(t.Template), BuildCount: len(t.Builds), Builds: []Build{},
	}
	for i, b := range t.Builds {
		one := Build{
			BuildID: b.ID, Status: b.Status, Tags: []string{}, CPUCount: int(math.Ceil(b.CPUs)), MemoryMB: b.Memory / int64(policy.MiB),
			DiskSizeMB: (b.Size + int64(policy.MiB) - 1) / int64(policy.MiB), EnvdVersion: envdVersion, CreatedAt: b.CreatedAt.UTC(), UpdatedAt: b.UpdatedAt.UTC(),
		}
		for _, tag := range t.Tags {
			if tag.Build == b.ID {
				one.Tags = append(one.Tags, tag.Name)
			}
		}
		if shown.Builds = append(shown.Builds, one); i == 0 || slices.Contains(one.Tags, control.DefaultTag) {
			shown.Build = one
		}
	}
	shown.BuildStatus, shown.CreatedAt, shown.Tags = cmp.Or(shown.Status, store.BuildWaiting), t.CreatedAt.UTC(), []string{}
	for _, tag := range t.Tags {
		shown.Tags = append(shown.Tags, tag.Name)
	}
	return shown
}

func (d door) listTemplates(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	all, err := d.Control.Templates(r.Context(), by)
	shown := make([]Template, len(all))
	for i, t := range all {
		shown[i] = shownTemplate(t)
		shown[i].Builds = nil
	}
	return shown, err
}

func (d door) getTemplate(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	t, err := d.Control.Template(r.Context(), by, r.PathValue("id"))
	return shownTemplate(t), err
}

func (d door) publishTemplate(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Public *bool `json:"public"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	if body.Public == nil {
		return nil, fault.New(fault.Invalid, "the body must give public, which is all that can be changed")
	}
	t, err := d.Control.PublishTemplate(r.Context(), by, r.PathValue("id"), *body.Public)
	return map[string]any{"names": namesOf(t)}, err
}

func (d door) templatePart(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	id, part := r.PathValue("id"), r.PathValue("part")
	if id == "aliases" {
		t, err := d.Control.FindTemplate(r.Context(), by, part)
		return map[string]any{"templateID": t.ID, "public": t.Public}, err
	}
	t, err := d.Control.Template(r.Context(), by, id)
	switch part {
	case "builds":
		return shownTemplate(t).Builds, err
	case "tags":
		tags := make([]map[string]any, len(t.Tags))
		for i, tag := range t.Tags {
			tags[i] = map[string]any{"tag": tag.Name, "buildID": tag.Build, "createdAt": tag.CreatedAt.UTC()}
		}
		return tags, err
	}
	return unsupported(w, r, by)
}

type tagsRequest struct {
	Target string   `json:"target"`
	Name   string   `json:"name"`
	Tags   []string `json:"tags"`
}

func (d door) assignTags(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body tagsRequest
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	id, tags, err := d.Control.AssignTags(r.Context(), by, body.Target, body.Tags)
	return map[string]any{"buildID": id, "tags": tags}, err
}

func (d door) deleteTags(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body tagsRequest
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	return nil, d.Control.DeleteTags(r.Context(), by, body.Name, body.Tags)
}
