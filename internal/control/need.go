package control

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Need is what a sandbox asks of a worker.
type Need struct {
	Template, Profile, Tier string
	// Snapshot is the ID of the one that it starts from, if any.
	Snapshot string
	Secrets  []string
	// Version is that of a named template's build. Sources are the templates, images and uploads that its worker must be granted.
	Version string
	Sources []string
	// Affinity is the same for work that gains from one worker's cache.
	Affinity string
	// Volumes is set if it mounts any.
	Volumes bool
}

// NeedOf decides nothing: the worker refuses a request that is wrong, and records that.
func (c *Control) NeedOf(ctx context.Context, by Principal, request CreateRequest) (Need, error) {
	name := cmp.Or(request.Template, template.Base)
	need, from := Need{Template: cmp.Or(builtInNamed(name), name)}, origin{}
	need.Volumes = len(request.Mounts) > 0
	if template.Check(name) != nil {
		snapshot, found, err := c.snapshotNamed(ctx, by, name)
		if err != nil {
			return need, err
		}
		if found && mayUse(by, snapshot) == nil {
			need.Snapshot, from.profile, from.capture = snapshot.ID, snapshot.Profile, new(node.Capture)
			need.Volumes = len(snapshot.Mounts) > 0
		}
		if !found {
			if err := c.findSource(ctx, by, name, &need); err != nil {
				return need, err
			}
		}
	}
	if profile, err := c.admit(by, request, from); err == nil {
		need.Profile, need.Tier = profile.Name, profile.Tier
		need.Secrets = c.secretsNamed(profile.Name, asked{Network: request.Network, MCP: mcpOption{Servers: request.MCP}})
	}
	return need, nil
}

// Referenced comes before the name of a secret that only a caller asks for, and which must therefore not be an operator's.
const Referenced = "$"

// SecretsReferenced returns the names of those that a caller's headers have, each after Referenced.
func SecretsReferenced(request policy.NetworkRequest) (names []string) {
	for _, headers := range request.Headers {
		for _, value := range headers {
			for _, reference := range secret.References.FindAllStringSubmatch(value, -1) {
				names = append(names, Referenced+strings.ToLower(reference[2]))
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxSecrets)] // no team has more, so the worker refuses the request
}

// secretsNamed takes the profile's rules from the policy, since a worker can write anything into a row.
func (c *Control) secretsNamed(profile string, a asked) []string {
	if a.ServesMCP {
		return nil // its session has been given those of its server
	}
	var rules []policy.Rule
	for _, known := range c.policy().Profiles() {
		if known.Name == profile {
			rules = known.Egress.Allow
		}
	}
	names := SecretsReferenced(a.Network)
	for _, server := range a.MCP.Servers {
		names = append(names, c.secretsOfServer(Principal{}, server, true)...)
	}
	for _, rule := range rules {
		if rule.Secret != "" {
			names = append(names, rule.Secret)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SecretsOf returns the names of the secrets that a stored sandbox's rules can use.
func (c *Control) SecretsOf(record store.Sandbox) ([]string, error) {
	a, err := c.openAsked(record)
	return c.secretsNamed(record.Profile.Name, a), err
}

// findSource adds what a name means to a need. One that means nothing is the worker's to refuse.
func (c *Control) findSource(ctx context.Context, by Principal, name string, need *Need) error {
	if builtInNamed(name) != "" {
		return nil
	}
	named, b, err := c.usableBuild(ctx, by, name)
	switch {
	case err != nil && !fault.Is(err, fault.NotFound):
		return err
	case named.ID != "":
		need.Template, need.Version, need.Sources = named.Name, versionOf(b), append(need.Sources, ATemplate+named.ID)
		need.Affinity = named.ID // as its builds have, so that a first sandbox finds the layers
	case strings.ContainsAny(name, "/:@"):
		return c.findImage(ctx, by, name, need)
	}
	return nil
}

func (c *Control) findImage(ctx context.Context, by Principal, name string, need *Need) error {
	ref, err := image.ParseReference(name)
	if err != nil || c.policy().Images.Check(ref, by.IsOperator()) != nil {
		return nil //nolint:nilerr // the worker refuses it, and records that
	}
	if ref.Registry != "" {
		need.Affinity = ref.Registry + "/" + ref.Repository // a prefetch names a tag, and answers with a digest
		return nil
	}
	need.Affinity, need.Sources = ref.Digest, append(need.Sources, AnImage+ref.Digest)
	return c.store.UseImportedImage(ctx, ref.Digest)
}

// SourcesOf returns what a worker must be granted in order to resolve some templates' names.
func (c *Control) SourcesOf(ctx context.Context, by Principal, names ...string) ([]string, error) {
	var need Need
	for _, name := range names {
		if err := c.findSource(ctx, by, name, &need); err != nil {
			return nil, err
		}
	}
	return need.Sources, nil
}

// NeedOfImage is NeedOf for a prefetch.
func (c *Control) NeedOfImage(ctx context.Context, by Principal, reference string) (need Need, err error) {
	err = c.findImage(ctx, by, reference, &need)
	return need, err
}

// NeedOfBuild is NeedOf for a build, which it refuses unless the caller may start it.
func (c *Control) NeedOfBuild(ctx context.Context, by Principal, templateID, id string, spec BuildSpec) (Need, error) {
	_, named, _, err := c.startableBuild(ctx, by, templateID, id)
	if err != nil {
		return Need{}, err
	}
	names := []string{cmp.Or(spec.FromImage, TemplatePrefix+spec.FromTemplate)}
	if spec.Dockerfile != nil {
		names = spec.Dockerfile.Sources()
	}
	var from Need
	for _, text := range names {
		if name, isTemplate := strings.CutPrefix(text, TemplatePrefix); isTemplate {
			err = c.findSource(ctx, by, name, &from)
		} else {
			err = c.findImage(ctx, by, name, &from)
		}
		if err != nil {
			return Need{}, err
		}
	}
	// The worker that built it last has its steps' results.
	return Need{
		Affinity: named.ID, Sources: append(from.Sources, OnesUploads+uploadOwner(by)), Secrets: c.secretsNamed(c.policy().BuildProfile(), asked{}),
	}, nil
}
