// Package image gets OCI images from registries and files, keeps their layers, and flattens them
// into the EROFS files that sandboxes start from.
//
// A layer is kept once, uncompressed and under the digest of that form, however it was packed and
// however many images have it.
package image

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// MaxLayers is twice what Docker can run.
	MaxLayers = 256
	// maxDocument bounds a manifest and a configuration.
	maxDocument  = 4 << 20
	digestPrefix = "sha256:"
)

var (
	digestForm     = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	repositoryForm = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*$`)
)

// Manifest is an image: its layers, lowest first, and its settings.
type Manifest struct {
	Layers []Layer `json:"layers"`
	Config Config  `json:"config"`
}

// Layer is a tar file, or the whole image of a built-in template.
type Layer struct {
	// Digest is the SHA-256 of the uncompressed file, in hex.
	Digest string `json:"digest"`
	EROFS  bool   `json:"erofs,omitempty"`
}

// FileName returns the one that it has in the cache.
func (l Layer) FileName() string {
	if l.EROFS {
		return l.Digest + ".erofs"
	}
	return l.Digest + ".tar"
}

// Config is what an image says of its processes.
type Config struct {
	Env        map[string]string `json:"env,omitempty"`
	User       string            `json:"user,omitempty"`
	Dir        string            `json:"dir,omitempty"`
	Shell      []string          `json:"shell,omitempty"`
	Entrypoint []string          `json:"entrypoint,omitempty"`
	Cmd        []string          `json:"cmd,omitempty"`
	// OnBuild is set if it has instructions for a Dockerfile that builds on it.
	OnBuild bool `json:"onBuild,omitempty"`
}

// Command returns what Docker would run if given no command.
func (c Config) Command() []string { return slices.Concat(c.Entrypoint, c.Cmd) }

// DefaultPath is that of an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// ParseReference reads a reference as Docker does. A bare digest is an imported image.
func ParseReference(text string) (policy.ImageRef, error) {
	if digestForm.MatchString(text) {
		return policy.ImageRef{Digest: text}, nil
	}
	invalid := fault.New(fault.Invalid, "%.200q is not an image reference such as python:3.13, or registry.example.com/app@sha256:DIGEST", text)
	parsed, err := name.ParseReference(text)
	if err != nil || len(text) > 512 || strings.HasPrefix(text, digestPrefix) || strings.IndexAny(text, "./") == 0 {
		return policy.ImageRef{}, invalid
	}
	ref := policy.ImageRef{Registry: strings.ToLower(parsed.Context().RegistryStr()), Repository: parsed.Context().RepositoryStr()}
	if ref.Registry == name.DefaultRegistry {
		ref.Registry = policy.DockerHub
	}
	if _, pinned := parsed.(name.Digest); pinned {
		ref.Digest = parsed.Identifier()
	} else {
		ref.Tag = parsed.Identifier()
	}
	// The library lets through dot segments, by which a name could leave what a policy allows.
	if !repositoryForm.MatchString(ref.Repository) || ref.Digest != "" && !digestForm.MatchString(ref.Digest) {
		return policy.ImageRef{}, invalid
	}
	return ref, nil
}

// ParseConfig reads an OCI configuration.
func ParseConfig(encoded []byte) (m Manifest, _ error) {
	var file struct {
		OS, Architecture string
		RootFS           struct {
			DiffIDs []string `json:"diff_ids"`
		}
		Config struct {
			Env, Shell, Entrypoint, Cmd, OnBuild []string
			User, WorkingDir                     string
		}
	}
	if err := json.Unmarshal(encoded, &file); err != nil {
		return m, fault.New(fault.Invalid, "its configuration is not valid: %.200v", err)
	}
	if file.OS != "" && file.OS != "linux" || file.Architecture != "" && file.Architecture != runtime.GOARCH {
		return m, fault.New(fault.Invalid, "it is for %.32s/%.32s, and this host is linux/%s", file.OS, file.Architecture, runtime.GOARCH)
	}
	if len(file.RootFS.DiffIDs) > MaxLayers {
		return m, fault.New(fault.TooLarge, "it has more than %d layers", MaxLayers)
	}
	for _, digest := range file.RootFS.DiffIDs {
		if !digestForm.MatchString(digest) {
			return m, fault.New(fault.Invalid, "%.100q is not the SHA-256 of a layer", digest)
		}
		m.Layers = append(m.Layers, Layer{Digest: strings.TrimPrefix(digest, digestPrefix)})
	}
	c := file.Config
	m.Config = Config{Env: map[string]string{"PATH": DefaultPath}, User: c.User, Dir: c.WorkingDir, Shell: c.Shell, Entrypoint: c.Entrypoint, Cmd: c.Cmd}
	m.Config.OnBuild = len(c.OnBuild) > 0
	for _, pair := range c.Env {
		if variable, value, ok := strings.Cut(pair, "="); ok && variable != "" {
			m.Config.Env[variable] = value
		}
	}
	return m, nil
}

// document is an index or a manifest.
type document struct {
	Manifests []v1.Descriptor
	Config    v1.Descriptor
	Layers    []v1.Descriptor
}

// descend returns the manifest for this host that a document is or leads to.
func descend(encoded []byte, child func(v1.Descriptor) ([]byte, error)) (document, error) {
	for range 4 {
		var d document
		if len(encoded) > maxDocument || json.Unmarshal(encoded, &d) != nil {
			return d, fault.New(fault.Invalid, "its manifest is not valid, or is larger than 4MiB")
		}
		if d.Config.Digest.Hex != "" {
			return d, nil
		}
		chosen, err := forThisHost(d.Manifests)
		if err == nil {
			encoded, err = child(chosen)
		}
		if err != nil {
			return d, err
		}
	}
	return document{}, fault.New(fault.Invalid, "its indexes are nested too deeply")
}

func forThisHost(manifests []v1.Descriptor) (v1.Descriptor, error) {
	var others []string
	for _, m := range manifests {
		if m.Platform == nil || m.Platform.OS == "linux" && m.Platform.Architecture == runtime.GOARCH {
			return m, nil
		}
		others = append(others, m.Platform.String())
	}
	if others == nil {
		return v1.Descriptor{}, fault.New(fault.Invalid, "it is not an OCI or Docker (schema 2) image")
	}
	return v1.Descriptor{}, fault.New(fault.Invalid, "it has no linux/%s version, only %.300s", runtime.GOARCH, strings.Join(others, ", "))
}

// Key returns a digest of some values, for use as a name.
func Key(parts ...any) string {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(parts); err != nil {
		panic(err) // no caller passes what JSON cannot hold
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// DigestOf returns that of a manifest or a configuration.
func DigestOf(data []byte) string { return fmt.Sprintf("%s%x", digestPrefix, sha256.Sum256(data)) }

// About puts what was being read before a fault's message.
func About(subject string, err error) error {
	if known, ok := fault.As(err); ok {
		return fault.New(known.Kind, "%s: %s", subject, known.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	return nil
}
