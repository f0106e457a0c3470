// Package policy reads the policy file and decides what a sandbox may have.
// It does no input or output beyond that file.
package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/fault"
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

// sdkDefaultTimeout is what E2B's clients send when their user names none, so
// it cannot be taken as a wish to outlive a shorter lifetime.
const sdkDefaultTimeout = 5 * time.Minute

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
	// Egress is not stored: a sandbox that resumes gets that of the policy of the day.
	Egress Egress `json:"-"`

	// Nor are Guard and Private, which says that its sandboxes hold private data.
	Guard   Guard `json:"-"`
	Private bool  `json:"-"`

	// HibernateAfter is how long a sandbox is idle before it is put on disk, or zero for never. Nor is it stored.
	HibernateAfter time.Duration `json:"-"`

	// Alerts are not stored either. alertsLine is where the file has them.
	Alerts     alert.Settings `json:"-"`
	alertsLine int

	// Precheck is not stored.
	Precheck Precheck `json:"-"`

	// What a caller may ask for.
	maxCPUs   float64
	maxMemory Size
	// otherTiers are those beside Tier.
	otherTiers []string
	// inFile is set once the policy file has changed or defined the profile.
	inFile bool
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

// Request is what a caller asks of a policy. A zero field asks for nothing.
type Request struct {
	Profile string
	Tier    string
	CPUs    float64
	Memory  Size
	Timeout time.Duration
	// UsualCPUs and UsualMemory are a template's. They yield to those above, and to the ceiling.
	UsualCPUs   float64
	UsualMemory Size
	// OneShot is a caisson run, whose default profile is strict.
	OneShot bool
	// Operator may exceed a built-in profile that the file leaves alone. One who
	// could write that file loses nothing by it.
	Operator bool
}

// Resolve returns the profile that a request gets, or says what forbids it.
func (p *Policy) Resolve(request Request) (Profile, error) {
	fallback := Standard
	if request.OneShot {
		fallback = Strict
	}
	name := cmp.Or(request.Profile, p.defaultProfile, fallback)
	profile, known := p.profiles[name]
	if !known {
		return Profile{}, fault.New(fault.Invalid, "there is no profile %q: the policy has %s", name, p.names())
	}
	if err := profile.chooseTier(request.Tier, request.Operator); err != nil {
		return Profile{}, err
	}
	if request.CPUs != 0 {
		if err := cpuRange.check(request.CPUs); err != nil {
			return Profile{}, fault.New(fault.Invalid, "CPUs: %v", err)
		}
	}
	if request.Memory != 0 {
		if err := memoryRange.check(request.Memory); err != nil {
			return Profile{}, fault.New(fault.Invalid, "memory: %v", err)
		}
	}

	limits := &profile.Limits
	if request.Operator && !profile.inFile {
		limits.Lifetime = max(limits.Lifetime, request.Timeout)
	} else if err := profile.checkCeiling(request); err != nil {
		return Profile{}, err
	}
	limits.CPUs = cmp.Or(request.CPUs, min(request.UsualCPUs, max(profile.maxCPUs, limits.CPUs)), limits.CPUs)
	limits.Memory = cmp.Or(request.Memory, min(request.UsualMemory, max(profile.maxMemory, limits.Memory)), limits.Memory)
	return profile, nil
}

// ResolveCopy is Resolve for a sandbox that starts from the state of one that had
// the original profile. It keeps what a restore cannot change, and by default the limits.
func (p *Policy) ResolveCopy(request Request, original Profile) (Profile, error) {
	request.Profile, request.UsualCPUs, request.UsualMemory = cmp.Or(request.Profile, original.Name), original.Limits.CPUs, original.Limits.Memory
	// One who names another profile gets no weaker tier than its own, except by naming that too.
	if request.Profile == original.Name || !isWeaker(original.Tier, p.profiles[request.Profile].Tier) {
		request.Tier = cmp.Or(request.Tier, original.Tier)
	}
	profile, err := p.Resolve(request)
	if err != nil {
		return Profile{}, err
	}
	kept := profile
	kept.Tier, kept.ReadOnlyRoot, kept.Sudo, kept.ExecTmp = original.Tier, original.ReadOnlyRoot, original.Sudo, original.ExecTmp
	kept.Limits.Disk, kept.ByOperator = original.Limits.Disk, original.ByOperator
	if kept.Tier != profile.Tier || profile.Name != original.Name && (kept.ReadOnlyRoot != profile.ReadOnlyRoot ||
		kept.Sudo != profile.Sudo || kept.ExecTmp != profile.ExecTmp || kept.Limits.Disk > profile.Limits.Disk) {
		return Profile{}, fault.New(fault.Invalid, "the snapshot was taken under profile %q on %s, and %q on %s differs from that in tier, root, sudo, "+
			"exec_tmp or disk, which a restore cannot change", original.Name, original.Tier, profile.Name, profile.Tier)
	}
	return kept, p.Permits(kept)
}

func (p *Policy) names() string {
	return strings.Join(slices.Sorted(maps.Keys(p.profiles)), ", ")
}

func (p Profile) allowsTier(tier string) bool {
	return tier == p.Tier || slices.Contains(p.otherTiers, tier)
}

func (p *Profile) chooseTier(tier string, operator bool) error {
	switch {
	case tier == "":
	case !slices.Contains(TierNames, tier):
		return fault.New(fault.Invalid, "there is no tier %.64q: Caisson has %s", tier, strings.Join(TierNames, ", "))
	case p.allowsTier(tier):
		p.Tier = tier
	case operator && !p.inFile && p.Name != Hostile:
		p.Tier, p.ByOperator = tier, true
	default:
		return fault.New(fault.Invalid, "profile %q runs on %s, and does not let callers pick the tier %s: add it to profiles.%[1]s.tiers in the policy",
			p.Name, p.Tier, tier)
	}
	return nil
}

func (p Profile) checkCeiling(request Request) error {
	if most := max(p.maxCPUs, p.Limits.CPUs); request.CPUs > most {
		return p.refuse("%v CPUs are more than the %v", request.CPUs, most, "max.cpus")
	}
	if most := max(p.maxMemory, p.Limits.Memory); request.Memory > most {
		return p.refuse("%v of memory is more than the %v", request.Memory, most, "max.memory")
	}
	if request.OneShot && request.Timeout > p.Limits.Lifetime {
		return p.refuseTimeout(request.Timeout)
	}
	return p.CheckTimeout(request.Timeout)
}

// CheckTimeout refuses a timeout that plainly asks for more than the lifetime.
// One that passes still ends with the lifetime.
func (p Profile) CheckTimeout(timeout time.Duration) error {
	if timeout > max(p.Limits.Lifetime, sdkDefaultTimeout) {
		return p.refuseTimeout(timeout)
	}
	return nil
}

func (p Profile) refuseTimeout(timeout time.Duration) error {
	return p.refuse("a timeout of %v is more than the %v", FormatDuration(timeout), FormatDuration(p.Limits.Lifetime), "limits.lifetime")
}

func (p Profile) refuse(excess string, asked, most any, key string) error {
	return fault.New(fault.Invalid, excess+" that profile %q allows: ask for less, or raise profiles.%[3]s.%s in the policy",
		asked, most, p.Name, key)
}

// Permits says whether a sandbox that was given a profile under an earlier
// policy may resume under this one. It looks at what a restore cannot change.
func (p *Policy) Permits(given Profile) error {
	now, known := p.profiles[given.Name]
	var lost string
	switch {
	case !known:
		return fault.New(fault.Forbidden, "the policy no longer has the profile %q", given.Name)
	case !now.allowsTier(given.Tier) && (now.inFile || !given.ByOperator):
		lost = "the tier " + given.Tier
	case given.Sudo && !now.Sudo:
		lost = "sudo"
	case !given.ReadOnlyRoot && now.ReadOnlyRoot:
		lost = "a writable root"
	case given.ExecTmp && !now.ExecTmp:
		lost = "programs in /tmp"
	case given.Limits.Disk > now.Limits.Disk:
		lost = "a disk of " + given.Limits.Disk.String()
	default:
		return nil
	}
	return fault.New(fault.Forbidden, "profile %q no longer allows %s", given.Name, lost)
}

// Current returns a stored profile under this policy: with the egress that its
// name has now, and its limits lowered to today's ceiling.
func (p *Policy) Current(stored Profile) Profile {
	now := p.profiles[stored.Name]
	stored.Alerts = now.Alerts
	stored.Guard, stored.Private = now.Guard, now.Private
	stored.Trace = now.Trace
	stored.AwaitSink = stored.AwaitSink || now.AwaitSink
	stored.Precheck = now.Precheck
	if stored.Egress, stored.HibernateAfter = now.Egress, now.HibernateAfter; now.inFile {
		limits := &stored.Limits
		limits.CPUs, limits.Memory = min(limits.CPUs, max(now.maxCPUs, now.Limits.CPUs)), min(limits.Memory, max(now.maxMemory, now.Limits.Memory))
		limits.Processes, limits.Output = min(limits.Processes, now.Limits.Processes), min(limits.Output, now.Limits.Output)
		limits.Lifetime = min(limits.Lifetime, now.Limits.Lifetime)
	}
	return stored
}
