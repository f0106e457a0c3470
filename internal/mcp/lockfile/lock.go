// Package lockfile is the file in which a person has accepted MCP servers and
// skills as they were: their configuration, their code and their tools.
package lockfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	// MaxSize is that of a lock file.
	MaxSize = 16 << 20

	formatVersion = 1
)

// Lock is the file.
type Lock struct {
	Version int               `json:"version"`
	Servers map[string]Server `json:"servers,omitempty"`
	Skills  map[string]Skill  `json:"skills,omitempty"`
}

// Server is all that is pinned of one.
type Server struct {
	Code
	// Info is what the server calls itself. It is not checked, since no model reads it.
	Info Info `json:"info,omitzero"`
	Offer
	// NpmLock has the packages of npm's own lock file, by which the same ones are installed again.
	NpmLock json.RawMessage `json:"npmLock,omitempty"`
}

// Code is what is checked before a server starts.
type Code struct {
	Config Config `json:"config"`
	// Program is the digest of its local files.
	Program  string    `json:"program,omitempty"`
	Packages []Package `json:"packages,omitempty"`
}

// Offer is what a running server puts before a model.
type Offer struct {
	Instructions string                     `json:"instructions,omitempty"`
	Tools        map[string]json.RawMessage `json:"tools,omitempty"`
}

// Config is a server's entry as it is written, with variables unexpanded and credentials left out.
type Config struct {
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Dir     string            `json:"cwd,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	EnvFile string            `json:"envFile,omitempty"`
	// IncludeTools, unless it is nil, has the only tools that may be used.
	DisabledTools []string `json:"disabledTools,omitempty"`
	IncludeTools  []string `json:"includeTools,omitzero"`
}

// Disables returns the key of the entry that leaves out a tool, or "".
func (c Config) Disables(tool string) string {
	switch {
	case slices.Contains(c.DisabledTools, tool):
		return "disabledTools"
	case c.IncludeTools != nil && !slices.Contains(c.IncludeTools, tool):
		return "includeTools"
	}
	return ""
}

// Info is a server's own name and version.
type Info struct {
	Name    string `json:"name,omitempty"`
	Version string `json:"version,omitempty"`
}

// The ecosystems, as package URLs name them.
const (
	Npm  = "npm"
	PyPI = "pypi"
)

// Package is one that was installed.
type Package struct {
	Ecosystem string `json:"ecosystem"`
	Name      string `json:"name"`
	Version   string `json:"version"`
	// Digest is that of its archive, as "sha512:" or "sha256:" and hex digits.
	Digest string `json:"digest,omitempty"`
	// Direct is set if the configuration names it.
	Direct bool `json:"direct,omitempty"`
}

// Skill is a pinned folder.
type Skill struct {
	Digest string            `json:"digest"`
	Files  map[string]string `json:"files,omitempty"`
}

// PathFor returns where the lock of a configuration file is kept.
func PathFor(config string) string {
	for _, extension := range []string{".json", ".jsonc"} {
		config = strings.TrimSuffix(config, extension)
	}
	return config + ".lock"
}

// Load reads a lock file.
func Load(path string) (*Lock, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the lock file: %w", err)
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the lock file: %w", err)
	}
	lock, err := Parse(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return lock, nil
}

// Parse reads the text of a lock file.
func Parse(source []byte) (*Lock, error) {
	if len(source) > MaxSize {
		return nil, errors.New("a lock file is at most 16MiB")
	}
	lock := new(Lock)
	if err := json.Unmarshal(bytes.TrimPrefix(source, []byte("\ufeff")), lock); err != nil {
		return nil, fmt.Errorf("it is not a lock file of Caisson's (%w): restore it, or remove it and pin again", err)
	}
	if lock.Version != formatVersion {
		return nil, fmt.Errorf("this Caisson reads lock files of version %d, and this one has the version %d", formatVersion, lock.Version)
	}
	return lock, nil
}

// Update changes a lock file, which it makes if there is none. No other Update comes between the read and the write.
func Update(path string, change func(*Lock) error) error {
	// The folder is locked, since the file is replaced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("writing the lock file: %w", err)
	}
	defer folder.Close()
	_ = unix.Flock(int(folder.Fd()), unix.LOCK_EX) // some network file systems cannot; the write is still whole
	lock, err := Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		lock, err = &Lock{Version: formatVersion}, nil
	}
	if err != nil {
		return err
	}
	if lock.Servers == nil {
		lock.Servers = map[string]Server{}
	}
	if lock.Skills == nil {
		lock.Skills = map[string]Skill{}
	}
	if err := change(lock); err != nil {
		return err
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(lock); err != nil {
		return err
	}
	if encoded.Len() > MaxSize {
		return errors.New("the lock file would be larger than 16MiB")
	}
	if err := renameio.WriteFile(path, encoded.Bytes(), 0o644); err != nil {
		return fmt.Errorf("writing the lock file: %w", err)
	}
	return nil
}
