package control

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// maxTags is how many one template may have.
const maxTags = 1000

// Template is a named one.
type Template struct {
	store.Template
	// Builds has the newest first.
	Builds []store.Build
	Tags   []store.Tag
}

func (c *Control) describeTemplate(ctx context.Context, records *store.Store, t store.Template) (described Template, err error) {
	described.Template = t
	if described.Builds, err = records.Builds(ctx, t.ID); err != nil {
		return described, err
	}
	for i, b := range described.Builds {
		if described.Builds[i], err = c.settled(ctx, records, b); err != nil {
			return described, err
		}
	}
	described.Tags, err = records.Tags(ctx, t.ID)
	return described, err
}

// Templates lists those of the caller's team by name.
func (c *Control) Templates(ctx context.Context, by Principal) ([]Template, error) {
	if err := c.require(by, Agent, "listing templates"); err != nil {
		return nil, err
	}
	records, err := c.templates.records()
	if err != nil {
		return nil, err
	}
	stored, err := records.Templates(ctx, by.Team)
	all := make([]Template, len(stored))
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = c.describeTemplate(ctx, records, stored[i])
	}
	return all, err
}

// Template describes one of the caller's team.
func (c *Control) Template(ctx context.Context, by Principal, name string) (Template, error) {
	records, found, _, err := c.ownTemplate(ctx, by, name)
	if err != nil {
		return Template{}, err
	}
	return c.describeTemplate(ctx, records, found)
}

// FindTemplate returns the template of a name, if a build of it has succeeded.
func (c *Control) FindTemplate(ctx context.Context, by Principal, name string) (store.Template, error) {
	if err := c.require(by, Agent, "listing templates"); err != nil {
		return store.Template{}, err
	}
	if builtIn := builtInNamed(name); builtIn != "" {
		return store.Template{ID: builtIn, Name: builtIn, Public: true}, nil
	}
	records, found, tag, err := c.findTemplate(ctx, by, name)
	if err != nil {
		return found, err
	}
	tags, err := records.Tags(ctx, found.ID)
	if err == nil && !slices.ContainsFunc(tags, func(t store.Tag) bool { return tag == "" || t.Name == tag }) {
		err = errNoTemplate(name)
	}
	return found, err
}

// PublishTemplate lets other teams use a template as TEAM/NAME, or stops them.
func (c *Control) PublishTemplate(ctx context.Context, by Principal, name string, public bool) (store.Template, error) {
	records, found, _, err := c.changeableTemplate(ctx, by, name)
	if err == nil {
		err = c.record(by.event("template.publish", audit.Details{"template": found.Name, "public": public}))
	}
	if err == nil {
		err = records.PublishTemplate(ctx, found.ID, public)
	}
	return found, asNoTemplate(err, name)
}

func asNoTemplate(err error, name string) error {
	if errors.Is(err, store.ErrNotFound) {
		return errNoTemplate(name)
	}
	return err
}

// DeleteTemplate removes a template of the caller's team, or one tag if the name has one. Sandboxes
// that started from it go on.
func (c *Control) DeleteTemplate(ctx context.Context, by Principal, name string) error {
	records, found, tag, err := c.changeableTemplate(ctx, by, name)
	if err != nil {
		return err
	}
	if tag != "" {
		return c.DeleteTags(ctx, by, found.ID, []string{tag})
	}
	builds, err := records.Builds(ctx, found.ID)
	if err == nil {
		err = c.record(by.event("template.delete", audit.Details{"template": found.Name}))
	}
	if err == nil {
		err = c.changeTemplates(ctx, nil, func(records *store.Store) error { return records.DeleteTemplate(ctx, found.ID) })
	}
	if err != nil {
		return asNoTemplate(err, name)
	}
	for _, b := range builds {
		c.stopBuild(b.ID)
		os.Remove(c.templates.logPath(b.ID))
	}
	return nil
}

// checkTags returns tags in lower case, each once.
func checkTags(given []string) (tags []string, _ error) {
	if len(given) > maxTags {
		return nil, errTooManyTags
	}
	for _, text := range given {
		tag := strings.ToLower(text)
		if !tagName.MatchString(tag) {
			return nil, fault.New(fault.Invalid, "the tag %.200q is not up to 128 letters, digits, dots, dashes and underscores", text)
		}
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	if len(tags) == 0 {
		return nil, fault.New(fault.Invalid, "name at least one tag")
	}
	return tags, nil
}

var errTooManyTags = fault.New(fault.TooLarge, "a template has at most %d tags: remove some", maxTags)

func checkRoomForTags(ctx context.Context, records *store.Store, id string, tags []string) error {
	has, err := records.Tags(ctx, id)
	if others := slices.DeleteFunc(has, func(t store.Tag) bool { return slices.Contains(tags, t.Name) }); len(others)+len(tags) > maxTags {
		return errTooManyTags
	}
	return err
}

// AssignTags gives more tags to the build that NAME[:TAG] means, and returns its ID and them.
func (c *Control) AssignTags(ctx context.Context, by Principal, target string, tags []string) (build string, _ []string, err error) {
	records, found, _, err := c.changeableTemplate(ctx, by, target)
	if err != nil {
		return "", nil, err
	}
	if tags, err = checkTags(tags); err == nil {
		err = checkRoomForTags(ctx, records, found.ID, tags)
	}
	var b store.Build
	if err == nil {
		_, b, err = c.usableBuild(ctx, by, target)
	}
	if err == nil {
		err = c.record(by.event("template.tag", audit.Details{"template": found.Name, "build": b.ID, "tags": tags}))
	}
	if err == nil {
		err = c.changeTemplates(ctx, nil, func(records *store.Store) error { return records.PutTags(ctx, b, by.Name, tags) })
	}
	return b.ID, tags, asNoTemplate(err, target)
}

// DeleteTags removes tags. A build that is left with none is dropped.
func (c *Control) DeleteTags(ctx context.Context, by Principal, name string, tags []string) error {
	_, found, _, err := c.changeableTemplate(ctx, by, name)
	if err == nil {
		tags, err = checkTags(tags)
	}
	if err == nil {
		err = c.record(by.event("template.untag", audit.Details{"template": found.Name, "tags": tags}))
	}
	if err == nil {
		err = c.changeTemplates(ctx, nil, func(records *store.Store) error { return records.DeleteTags(ctx, found.ID, tags) })
	}
	if errors.Is(err, store.ErrNotFound) {
		return fault.New(fault.NotFound, "template %s lacks one of the tags %.200q, so none was removed", found.Name, tags)
	}
	return err
}
