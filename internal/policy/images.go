package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// DockerHub is the registry of a reference that names none.
const DockerHub = "docker.io"

// Images is the policy's images key. The zero value is the default.
type Images struct {
	allow, credentials []imagePattern
	private            []privateRegistry
	requireDigest      bool
	limits             ImageLimits
	buildProfile       string
}

// ImageLimits bound what images and builds take of the host.
type ImageLimits struct {
	// Size is that of one image's layers, uncompressed.
	Size  Size
	Files int
	// Cache is that of all layers and flattened images together.
	Cache Size
	// Templates is that of the layers of all named templates together.
	Templates Size
	Build     time.Duration
}

// ImageRef names an image. One that was imported from a file has only a digest.
type ImageRef struct {
	Registry, Repository string
	// Exactly one of these is set.
	Tag, Digest string
}

func (r ImageRef) String() string {
	switch {
	case r.Registry == "":
		return r.Digest
	case r.Digest != "":
		return r.Registry + "/" + r.Repository + "@" + r.Digest
	}
	return r.Registry + "/" + r.Repository + ":" + r.Tag
}

// Pinned returns the reference to one version of the image.
func (r ImageRef) Pinned(digest string) ImageRef {
	r.Tag, r.Digest = "", digest
	return r
}

// An imagePattern matches each part by itself, so that a star in one cannot stand for another.
type imagePattern struct{ registry, repository, version *regexp.Regexp }

type privateRegistry struct {
	host netaddr.Pattern
	port uint16 // zero is any
}

var patternForm = regexp.MustCompile(`^(?:([a-z0-9*.:\[\]-]+)/)?([a-z0-9*._/-]+)(:[\w*.-]+|@sha256:[0-9a-f*]+)?$`)

func starred(pattern string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
}

func parseImagePattern(text string) (imagePattern, error) {
	if strings.HasPrefix(text, "sha256:") {
		return imagePattern{starred(""), starred(""), starred("@" + text)}, nil
	}
	if text == "*" {
		text = "*/*"
	}
	parts := patternForm.FindStringSubmatch(text)
	if parts == nil {
		return imagePattern{}, fmt.Errorf("%q is not an image or a pattern such as python:3.*, or registry.example.com/evals/*", text)
	}
	registry, repository := parts[1], parts[2]
	if !strings.ContainsAny(registry, ".:*") && registry != "localhost" {
		registry, repository = DockerHub, strings.TrimPrefix(registry+"/"+repository, "/")
	}
	if registry == "index."+DockerHub {
		registry = DockerHub
	}
	if registry == DockerHub && !strings.Contains(repository, "/") && repository != "*" {
		repository = "library/" + repository
	}
	if registry == "*" { // any registry, but not an imported image
		return imagePattern{regexp.MustCompile("."), starred(repository), starred(cmp.Or(parts[3], "*"))}, nil
	}
	return imagePattern{starred(registry), starred(repository), starred(cmp.Or(parts[3], "*"))}, nil
}

func matchesAny(patterns []imagePattern, ref ImageRef) bool {
	version := ":" + ref.Tag
	if ref.Digest != "" {
		version = "@" + ref.Digest
	}
	return slices.ContainsFunc(patterns, func(p imagePattern) bool {
		return p.registry.MatchString(ref.Registry) && p.repository.MatchString(ref.Repository) && p.version.MatchString(version)
	})
}

func parsePrivateRegistry(text string) (r privateRegistry, err error) {
	var host string
	if host, r.port, err = netaddr.CutPort(text); err == nil {
		r.host, err = netaddr.ParsePattern(host)
	}
	return r, err
}

func (i *Images) reader() reader {
	return fields(map[string]reader{
		"allow":          list(&i.allow, parseImagePattern),
		"credentials":    list(&i.credentials, parseImagePattern),
		"private":        list(&i.private, parsePrivateRegistry),
		"require_digest": scalar(&i.requireDigest, boolean),
		"max_size":       scalar(&i.limits.Size, diskRange.parse(ParseSize)),
		"max_files":      scalar(&i.limits.Files, bounds[int]{100, 100_000_000}.parse(parseCount)),
		"cache_size":     scalar(&i.limits.Cache, diskRange.parse(ParseSize)),
		"templates_size": scalar(&i.limits.Templates, diskRange.parse(ParseSize)),
		"build_profile":  scalar(&i.buildProfile, text),
		"build_timeout":  scalar(&i.limits.Build, lifetimeRange.parse(ParseDuration)),
	})
}

// Limits returns them, with the defaults filled in.
func (i *Images) Limits() ImageLimits {
	l := i.limits
	return ImageLimits{cmp.Or(l.Size, 20*GiB), cmp.Or(l.Files, 2_000_000), cmp.Or(l.Cache, 50*GiB), cmp.Or(l.Templates, 200*GiB), cmp.Or(l.Build, time.Hour)}
}

// Check says whether an image may be used. An operator needs no permission, but is held to digests.
func (i *Images) Check(ref ImageRef, operator bool) error {
	if !operator && !matchesAny(i.allow, ref) {
		return fault.New(fault.Forbidden, "the image %s is not in images.allow; add it there in the policy", ref)
	}
	if i.requireDigest && ref.Digest == "" {
		return fault.New(fault.Forbidden, "images.require_digest in the policy takes %s/%s@sha256:DIGEST, and not a tag", ref.Registry, ref.Repository)
	}
	return nil
}

// LendsCredentials reports whether a caller's pull may use the server's own Docker credentials.
func (i *Images) LendsCredentials(ref ImageRef) bool { return matchesAny(i.credentials, ref) }

// IsPrivate reports whether a pull may reach an endpoint at a private address.
func (i *Images) IsPrivate(to netaddr.Endpoint) bool {
	return slices.ContainsFunc(i.private, func(r privateRegistry) bool { return r.host.Matches(to.Host) && (r.port == 0 || r.port == to.Port) })
}

// BuildProfile returns the profile that the steps of a build run under.
func (p *Policy) BuildProfile() string {
	return cmp.Or(p.Images.buildProfile, p.defaultProfile, Standard)
}

// checkImages refuses a build profile that the policy does not have.
func (p *Policy) checkImages() error {
	if _, known := p.profiles[p.BuildProfile()]; !known {
		return fmt.Errorf("images.build_profile: there is no profile %q: the policy has %s", p.BuildProfile(), p.names())
	}
	return nil
}
