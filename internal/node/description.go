package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const imageSuffix = ".erofs"

// description is all that must be known of a machine to start it again. Its
// JSON is stored in snapshots.
type description struct {
	Shape       isolation.Shape  `json:"shape"`
	Runtime     snapshot.Runtime `json:"runtime"`
	CPUFeatures []string         `json:"cpuFeatures"`

	// Warm, Start and Ready are the template's. They and Env are needed again by each boot.
	Warm  wire.Warm         `json:"warm"`
	Start string            `json:"start,omitempty"`
	Ready string            `json:"ready,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	// Trusts is set if the guest has been given certificates, whose variables a boot loses.
	Trusts bool `json:"trusts,omitempty"`
	// Spent is how much of its egress total the sandbox has used.
	Spent int64 `json:"spent,omitempty"`

	// These describe a snapshot.
	SavedAt    time.Time `json:"savedAt,omitzero"`
	FilesOnly  bool      `json:"filesOnly,omitempty"`
	Paused     bool      `json:"paused,omitempty"`
	Hibernated bool      `json:"hibernated,omitempty"`
	// Dropped says why it has only files, if none asked for that.
	Dropped string `json:"dropped,omitempty"`
	// Untraced is set if it ran for a moment with no server to read its trace.
	Untraced bool `json:"untraced,omitempty"`

	// programs says where in the cache the runtime's are, by digest.
	programs map[string]string
}

// describe returns a machine of a template, which it builds first if need be.
func (n *Node) describe(ctx context.Context, t template.Template, profile policy.Profile) (about description, err error) {
	if err := n.prepareTier(ctx, profile.Tier); err != nil {
		return about, err
	}
	if t.Image.Path == "" && n.Abilities(profile.Tier).Linux {
		images := &template.Cache{Dir: n.config.CacheDir, Progress: n.config.Progress, Chosen: n.config.BuiltIn}
		if t, err = images.Ensure(ctx, t.Name); err != nil {
			return about, err
		}
	}
	about = description{
		Shape: n.shapeOf(profile), Start: t.Start, Ready: t.Ready,
		Warm: wire.Warm{Env: t.Env, Languages: t.Warm, User: t.User, Dir: t.Dir},
	}
	about.Shape.Image = t.Image.Path
	return about, n.useInstalled(&about)
}

// useInstalled has a description name the runtime and the guest agent that this node has.
func (n *Node) useInstalled(about *description) (err error) {
	driver := n.drivers[about.Shape.Tier]
	if about.CPUFeatures = driver.CPUFeatures(); driver.Abilities().Linux {
		agent, err := (&template.Cache{Dir: n.config.CacheDir}).Import(filepath.Join(n.config.BinDir, agentImage))
		if err != nil {
			return err
		}
		about.Shape.Agent = agent.Path
	}
	about.Runtime, about.programs, err = n.installedRuntime(about.Shape.Tier)
	return err
}

func warmSnapshots(cacheDir string) snapshot.Cache {
	return snapshot.Cache{Dir: filepath.Join(cacheDir, "snapshots")}
}

func imageDigest(path string) string { return strings.TrimSuffix(filepath.Base(path), imageSuffix) }

// imagePath returns where this node's cache has an image that a snapshot names.
func (n *Node) imagePath(saved string) string {
	return filepath.Join(n.config.CacheDir, "images", filepath.Base(saved))
}

func holdImages(shape isolation.Shape) (images []*os.File, _ error) {
	for _, path := range []string{shape.Image, shape.Agent} {
		if path == "" {
			continue
		}
		image, err := os.Open(path)
		if err != nil {
			closeAll(images)
			return nil, err
		}
		_ = unix.Flock(int(image.Fd()), unix.LOCK_SH|unix.LOCK_NB) // at worst it is copied from this descriptor
		images = append(images, image)
	}
	return images, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// store puts a driver's folder in the snapshot store, with all that restoring it will need.
func (n *Node) store(dir string, about description, images []*os.File, from *ancestor) (*snapshot.Snapshot, error) {
	contents := snapshot.Contents{Dir: dir, Parent: from.stored(n), About: about}
	for _, image := range images {
		contents.Shared = append(contents.Shared, snapshot.Shared{Digest: imageDigest(image.Name()), File: image})
	}
	if !about.FilesOnly {
		for digest, path := range about.programs {
			program, err := os.Open(path)
			if errors.Is(err, os.ErrNotExist) { // the cache has been emptied
				_, installed, _ := n.installedRuntime(about.Shape.Tier)
				program, err = os.Open(installed[digest])
			}
			if err != nil {
				return nil, fmt.Errorf("the runtime's program %s is no longer in the cache: %w", path, err)
			}
			defer program.Close()
			contents.Shared = append(contents.Shared, snapshot.Shared{Digest: digest, File: program})
		}
	}
	return n.snapshots.Write(context.Background(), contents)
}
