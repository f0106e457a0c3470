package control

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	packagesVersion = 1
	installTimeout  = 10 * time.Minute
	// Packages that are not pinned are installed anew after freshFor.
	freshFor = 24 * time.Hour
	// The cache keeps the archives that were used last, up to these bounds.
	maxCachedArchives, maxCachedBytes = 128, 8 * policy.GiB
)

// cachedPackages is a file of the cache: one line of this, and then a tar archive.
type cachedPackages struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`
	launch.Installed

	file        *os.File
	start, size int64
}

func (p *cachedPackages) archive() io.Reader { return io.NewSectionReader(p.file, p.start, p.size) }

func (p *cachedPackages) main() string {
	if p == nil {
		return ""
	}
	return p.Main
}

func (p *cachedPackages) close() {
	if p != nil {
		p.file.Close()
	}
}

// openPackages returns nil for a file that is missing or is not understood.
func openPackages(path string) *cachedPackages {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	p := &cachedPackages{file: file}
	head, err := bufio.NewReader(io.LimitReader(file, 4*lockfile.MaxSize)).ReadBytes('\n')
	info, statErr := file.Stat()
	if err != nil || statErr != nil || json.Unmarshal(head, p) != nil || p.Version != packagesVersion {
		file.Close()
		return nil
	}
	p.start, p.size = int64(len(head)), info.Size()-int64(len(head))
	_ = os.Chtimes(path, time.Now(), time.Now()) // at worst it is evicted sooner
	return p
}

// cachePath keeps apart what an agent has installed from what the operator has, since a package's scripts can change any of it.
func (h *mcpHost) cachePath(pinned []lockfile.Package) string {
	owner := h.by.Name
	if h.trusted {
		owner = ""
	}
	key, _ := json.Marshal([]any{h.by.Team, owner, h.rules.Template, h.plan.Ecosystem, h.plan.Packages, pinned}) // it has only strings
	return filepath.Join(h.control.mcpCache(), fmt.Sprintf("%x.packages", sha256.Sum256(key)))
}

// Install implements gateway.Host.
func (h *mcpHost) Install(ctx context.Context, pin *lockfile.Server) (found lockfile.Server, err error) {
	if len(h.plan.Packages) == 0 || h.plan.URL != "" {
		return found, nil
	}
	if pin != nil && len(pin.Packages) == 0 {
		pin = nil
	}
	h.Close() // its sandbox has the earlier ones
	if h.packages, err = h.fetchPackages(ctx, pin); err != nil {
		return found, h.public(err)
	}
	found.Packages, found.NpmLock = h.packages.Packages, h.packages.NpmLock
	return found, nil
}

func (h *mcpHost) fetchPackages(ctx context.Context, pin *lockfile.Server) (*cachedPackages, error) {
	switch {
	case !h.rules.Install:
		return nil, fault.New(fault.Forbidden, "it needs packages, which %s forbids: put them in a template", h.rules.Key("install"))
	case !h.trusted && !h.profile.Egress.Packages:
		return nil, fault.New(fault.Forbidden, "it needs packages, which take an admin key, or profiles.%s.egress.packages in the policy", h.profile.Name)
	}
	path := h.cachePath(nil)
	if pin != nil {
		path = h.cachePath(pin.Packages)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// One of 256 files, so that none need ever be removed.
	turn := flock.New(filepath.Join(filepath.Dir(path), filepath.Base(path)[:2]+".lock"))
	defer turn.Close()
	if _, err := turn.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	cached := openPackages(path)
	// A scan is also of what the packages do while they are installed.
	if cached != nil && !h.request.Scan && (pin != nil || !h.request.Update && time.Since(cached.At) < freshFor) {
		return cached, nil
	}
	h.tell("installing " + strings.Join(h.plan.Packages, " "))
	err := h.install(ctx, pin, path)
	if err != nil && cached != nil && !h.request.Update && !h.request.Scan && ctx.Err() == nil {
		h.tell("keeping the packages that it had, since " + outcomeOf(err))
		return cached, nil
	}
	if cached.close(); err != nil {
		return nil, err
	}
	if cached = openPackages(path); cached == nil {
		return nil, fmt.Errorf("%s cannot be read back", path)
	}
	if pin == nil {
		_ = os.Link(path, h.cachePath(cached.Packages)) // so that pinning them costs no second installation
	}
	evictPackages(filepath.Dir(path))
	return cached, nil
}

// install uses a sandbox that reaches the mirrors and nothing else, and has none of the server's variables, files or secrets.
func (h *mcpHost) install(ctx context.Context, pin *lockfile.Server, path string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, installTimeout, fault.New(fault.Invalid, "installing its packages took more than 10 minutes"))
	defer cancel()
	g, err := h.newSandbox(ctx, policy.Egress{Packages: true, TrustPackages: true, Caps: h.profile.Egress.Caps, Place: h.rules.Key("install")}, nil)
	if err != nil {
		return err
	}
	defer h.control.node.Kill(g.record.ID) //nolint:errcheck // it may have ended by itself
	h.installedIn = g.record.ID
	if err := g.audit("mcp.install", audit.Details{"server": h.plan.Name, "packages": h.plan.Packages, "pinned": pin != nil}); err != nil {
		return err
	}
	recipe := h.plan.Recipe(pin)
	for name, content := range recipe.Files {
		if _, err := g.WriteFile(ctx, wire.WriteFile{Path: wire.Path{Path: name}}, strings.NewReader(content)); err != nil {
			return err
		}
	}
	var report bytes.Buffer
	if err := g.setUp(ctx, "installing its packages", wire.Command{Argv: recipe.Fetch}); err != nil {
		return err
	}
	if err := g.fetch(ctx, recipe.Report, &report, lockfile.MaxSize); err != nil {
		return err
	}
	head := cachedPackages{Version: packagesVersion, At: time.Now()}
	if head.Installed, err = h.plan.ReadReport(report.Bytes()); err != nil {
		return fault.New(fault.Guest, "%v", err)
	}
	// Under a pin's name only what the pin says is kept, and no other package's script is run.
	if difference := (lockfile.Code{Packages: cmp.Or(pin, new(lockfile.Server)).Packages}).Diff(lockfile.Code{Packages: head.Packages}); pin != nil && difference != "" {
		return fault.New(fault.Invalid, "its packages are not those of the lock file, and \"caisson mcp pin --update\" would accept that:\n%.2000s", difference)
	}
	if err := g.setUp(ctx, "running its packages' scripts", wire.Command{Argv: recipe.Finish}); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // the cache is swept
	if err := json.NewEncoder(file).Encode(head); err != nil {
		return err
	}
	if err := g.fetch(ctx, launch.Archive, file, 2*launch.MaxArchive); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// fetch reads a file for Caisson's own use, so past the guard.
func (g *Guest) fetch(ctx context.Context, path string, to io.Writer, most policy.Size) (err error) {
	left, moved := most, int64(0)
	defer func() { g.noteTransfer("out", wire.Path{Path: path}, moved, err) }()
	return g.control.node.Do(ctx, g.record.ID, wire.Call{
		Request: wire.Request{ReadFile: &wire.Path{Path: path}},
		OnMessage: func(message wire.Message) (err error) {
			if left -= policy.Size(max(len(message.Payload), 1)); left < 0 {
				return fault.New(fault.TooLarge, "its %s is larger than %v", path, most)
			}
			if message.Kind == wire.KindData {
				moved += int64(len(message.Payload))
				_, err = to.Write(message.Payload)
			}
			return err
		},
	})
}

func evictPackages(folder string) {
	entries, _ := os.ReadDir(folder) // it is tried again after the next installation
	var files []os.FileInfo
	for _, entry := range entries {
		info, err := entry.Info()
		switch {
		case err != nil || strings.HasSuffix(entry.Name(), ".lock"):
		case strings.HasSuffix(entry.Name(), ".packages"):
			files = append(files, info)
		case time.Since(info.ModTime()) > freshFor: // left by a crash
			os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size policy.Size
	for i, info := range files {
		if size += policy.Size(info.Size()); i >= maxCachedArchives || i > 1 && size > maxCachedBytes {
			os.Remove(filepath.Join(folder, info.Name()))
		}
	}
}
