// Package policy reads the policy file and decides what a sandbox may have.
// It does no input or output beyond that file.
package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// The built-in profiles.
const (
	Standard = "standard"
	Strict   = "strict"
	Hostile  = "hostile"
)

// DefaultTier is that of the standard and strict profiles.
const DefaultTier = GVisor

const defaultHibernation = 2 * time.Minute

// Limits cap one sandbox. The JSON form is stored with its record.
type Limits struct {
	CPUs      float64       `json:"cpus"`
	Memory    Size          `json:"memory"`
	Disk      Size          `json:"disk"`
	Processes int           `json:"processes"`
	Lifetime  time.Duration `json:"lifetime"`
	// Output caps each command and each cell.
	Output Size `json:"output"`
}

// Profile is a ceiling. Once resolved for a request, it is what a sandbox gets.
type Profile struct {
	Name   string `json:"name"`
	Tier   string `json:"tier"`
	Limits Limits `json:"limits"`

	ReadOnlyRoot bool `json:"readOnlyRoot"`
	Sudo         bool `json:"sudo"`
	ExecTmp      bool `json:"execTmp"`
	// OOMKillsSandbox ends the sandbox, not its largest process, when memory runs out.
	OOMKillsSandbox bool `json:"oomKillsSandbox"`

	Trace Trace `json:"trace,omitempty"`

	// AwaitSink keeps the news of a sandbox's end until the audit sinks have its record.
	AwaitSink bool `json:"awaitSink,omitempty"`

	// ByOperator marks a sandbox that may have more than a caller could ask for.
	ByOperator bool `json:"byOperator,omitempty"`

	// These are not stored: a sandbox that resumes gets those of the policy of the day.
	Egress   Egress         `json:"-"`
	Guard    Guard          `json:"-"`
	Alerts   alert.Settings `json:"-"`
	Precheck Precheck       `json:"-"`
	// Private says that its sandboxes hold private data.
	Private bool `json:"-"`
	// HibernateAfter is how long a sandbox is idle before it is put on disk, or zero for never.
	HibernateAfter time.Duration `json:"-"`

	// alertsLine is where the file has Alerts.
	alertsLine int
	// What a caller may ask for.
	maxCPUs   float64
	maxMemory Size
	// otherTiers are those beside Tier.
	otherTiers []string
	// inFile is set once the policy file has changed or defined the profile.
	inFile bool
}

// Ceiling returns the most that a caller may ask for.
func (p Profile) Ceiling() (cpus float64, memory Size) {
	return max(p.maxCPUs, p.Limits.CPUs), max(p.maxMemory, p.Limits.Memory)
}

// Policy is a parsed policy file. It is never changed.
type Policy struct {
	Outside    Outside
	Approvals  Approvals
	Alerts     Alerts
	Images     Images
	Workspaces Workspaces
	Volumes    Volumes
	Runtimes   Runtimes
	Tiers      Tiers
	MCP        MCP

	Classifier Classifier
	Console    Console

	Audit Audit
	// File is where it was read from, and Digest that of its text. The built-in one has an empty text.
	File, Digest string

	// defaultProfile is empty unless the file names one.
	defaultProfile string
	profiles       map[string]Profile
}

// Default returns the policy that holds without a file.
func Default() *Policy {
	p := &Policy{Approvals: Approvals{Timeout: 5 * time.Minute}, profiles: map[string]Profile{
		Standard: {
			Name: Standard, Tier: DefaultTier, otherTiers: []string{Wasm, MicroVM}, Sudo: true, ExecTmp: true, maxCPUs: 8, maxMemory: 8 * GiB, HibernateAfter: defaultHibernation,
			Limits: Limits{CPUs: 2, Memory: GiB, Disk: 10 * GiB, Processes: 1024, Lifetime: 24 * time.Hour, Output: 256 * MiB},
			Egress: Egress{CallersMayAllow: []netaddr.Pattern{netaddr.Anything}, Caps: Caps{Rate: GiB, Total: 100 * GiB, Connections: 256}},
			Guard:  builtInGuard(GuardRecord),
		},
		Strict: {
			Name: Strict, Tier: DefaultTier, otherTiers: []string{Wasm, MicroVM}, ReadOnlyRoot: true, OOMKillsSandbox: true, HibernateAfter: defaultHibernation,
			Limits: Limits{CPUs: 2, Memory: 512 * MiB, Disk: GiB, Processes: 256, Lifetime: time.Minute, Output: 64 * MiB},
			Egress: Egress{AskWrites: true, Caps: Caps{Rate: GiB, Total: 10 * GiB, Connections: 128}},
			Guard:  builtInGuard(GuardMask),
		},
	}}
	p.Digest = digestOf(nil)
	p.Console = Console{Session: defaultSession, Output: defaultOutput}
	hostile := p.profiles[Strict]
	hostile.Name, hostile.Tier, hostile.otherTiers = Hostile, MicroVM, nil
	p.profiles[Hostile] = hostile
	return p
}

// Profiles returns the profiles by name.
func (p *Policy) Profiles() []Profile {
	var all []Profile
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		all = append(all, p.profiles[name])
	}
	return all
}

func (p *Policy) names() string {
	return strings.Join(slices.Sorted(maps.Keys(p.profiles)), ", ")
}

// WithProfiles returns a copy of the policy that has only these profiles. The first is its default.
func (p *Policy) WithProfiles(profiles ...Profile) *Policy {
	derived := *p
	derived.defaultProfile, derived.profiles = profiles[0].Name, map[string]Profile{}
	for _, profile := range profiles {
		derived.profiles[profile.Name] = profile
	}
	return &derived
}

// Largest returns the most CPUs, memory and disk that any profile gives a sandbox.
func (p *Policy) Largest() (most Limits) {
	for _, profile := range p.profiles {
		cpus, memory := profile.Ceiling()
		most.CPUs, most.Memory, most.Disk = max(most.CPUs, cpus), max(most.Memory, memory), max(most.Disk, profile.Limits.Disk)
	}
	return most
}
