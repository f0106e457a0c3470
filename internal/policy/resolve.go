package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// sdkDefaultTimeout is what E2B's clients send when their user names none, so
// it cannot be taken as a wish to outlive a shorter lifetime.
const sdkDefaultTimeout = 5 * time.Minute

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
	cpus, memory := profile.Ceiling()
	limits.CPUs = cmp.Or(request.CPUs, min(request.UsualCPUs, cpus), limits.CPUs)
	limits.Memory = cmp.Or(request.Memory, min(request.UsualMemory, memory), limits.Memory)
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
	cpus, memory := p.Ceiling()
	if request.CPUs > cpus {
		return p.refuse("%v CPUs are more than the %v", request.CPUs, cpus, "max.cpus")
	}
	if request.Memory > memory {
		return p.refuse("%v of memory is more than the %v", request.Memory, memory, "max.memory")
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

// Current returns a stored profile under this policy: with the rules that its
// name has now, and its limits lowered to today's ceiling.
func (p *Policy) Current(stored Profile) Profile {
	now := p.profiles[stored.Name]
	stored.Egress, stored.Guard, stored.Private, stored.Alerts = now.Egress, now.Guard, now.Private, now.Alerts
	stored.Precheck, stored.HibernateAfter, stored.Trace = now.Precheck, now.HibernateAfter, now.Trace
	stored.AwaitSink = stored.AwaitSink || now.AwaitSink
	if now.inFile {
		limits := &stored.Limits
		cpus, memory := now.Ceiling()
		limits.CPUs, limits.Memory = min(limits.CPUs, cpus), min(limits.Memory, memory)
		limits.Processes, limits.Output = min(limits.Processes, now.Limits.Processes), min(limits.Output, now.Limits.Output)
		limits.Lifetime = min(limits.Lifetime, now.Limits.Lifetime)
	}
	return stored
}
